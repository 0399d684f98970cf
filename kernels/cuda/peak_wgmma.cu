// Issues Hopper's wgmma as fast as the device can, for the profiler's roofline.
// Every warpgroup multiplies the same K-tile in shared memory, again and again.

#include "async.cuh"
#include "wgmma.cuh"

#define WORDS ((64 + TILE_N) * K_TILE_BYTES / 4)

KERNEL peak_wgmma(OUTPUT y, int rounds, int bits) {
    __shared__ __align__(1024) uint tile[WORDS];
    for (int i = LID; i < WORDS; i += WG) tile[i] = bits;
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    BARRIER();
    const uint64 a = describe_rows(shared_address(tile));
    const uint64 b = describe_rows(shared_address(tile) + 64 * K_TILE_BYTES);
    SUM sums[TILE_N / 2];
    NO_UNROLL for (int done = 0; done < rounds; ++done) {
        wgmma_fence();
        // A descriptor counts in 16 bytes, and an instruction takes 32 of each row.
        UNROLL for (int at = 0; at < K_TILE_BYTES / 16; at += 2) multiply(sums, a + at, b + at, done + at);
        wgmma_commit();
        wgmma_wait<1>();
    }
    wgmma_wait<0>();
    pin(sums);
    float total = 0.0f;
    UNROLL for (int i = 0; i < TILE_N / 2; ++i) total += sums[i];
    y_store(GLOBAL_ID, total);
}
