// Issues mma.sync as fast as the device can, for the profiler's roofline. Nothing is loaded.
// A warp keeps CHAINS independent sums, so that none waits for its own last result.

#if __CUDA_ARCH__ >= 800
#include "mma.cuh"
#else
// Turing has only the instruction of half the depth, and only for fp16.
FUNCTION void multiply(float* sums, const uint (&a)[4], const uint* b) {
    UNROLL for (int part = 0; part < 2; ++part)
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[2 * part]), "r"(a[2 * part + 1]), "r"(b[part]));
}
#endif

KERNEL peak_mma(OUTPUT y, int rounds, int bits) {
    const uint word = bits, a[4] = {word, word, word, word}, b[2] = {word, word};
    SUM sums[CHAINS * 4];
    UNROLL for (int i = 0; i < CHAINS * 4; ++i) sums[i] = i;  // unequal, or the chains could be merged
    NO_UNROLL for (int done = 0; done < rounds; ++done)
        UNROLL for (int i = 0; i < CHAINS; ++i) multiply(sums + 4 * i, a, b);
    float total = 0.0f;
    UNROLL for (int i = 0; i < CHAINS * 4; ++i) total += sums[i];
    y_store(GLOBAL_ID, total);
}
