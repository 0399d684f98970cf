// Asynchronous copies and the barriers that they complete on. Shared memory is addressed by uint.

FUNCTION uint shared_address(const void* pointer) { return (uint)__cvta_generic_to_shared(pointer); }

// Copies `bytes` (0 to 16) of a 16-byte chunk, and fills the rest with zeros.
FUNCTION void copy_chunk(uint to, const void* from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}
// The same with a predicate, which unlike a branch leaves the compiler free to schedule it.
#define COPY_IF(cache)                                                                                     \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async." cache ".shared.global [%0], [%1], 16, %2; }" \
                 ::"r"(to), "l"(from), "r"(bytes), "r"((int)wanted) : "memory")
template <bool THROUGH_L1> FUNCTION void copy_chunk_if(bool wanted, uint to, const void* from, int bytes) {
    if (THROUGH_L1) COPY_IF("ca");
    else COPY_IF("cg");
}
FUNCTION void prefetch_l2(const void* from) { asm volatile("prefetch.global.L2 [%0];" ::"l"(from)); }
FUNCTION void commit_chunks() { asm volatile("cp.async.commit_group;"); }
template <int PENDING> FUNCTION void wait_for_chunks() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

#if __CUDA_ARCH__ >= 900

// A phase of a barrier ends when it has had its arrivals, and all the bytes that they announced.
FUNCTION void barrier_init(uint barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}
FUNCTION void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
FUNCTION void barrier_arrive(uint barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
FUNCTION void barrier_expect(uint barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
FUNCTION void barrier_wait(uint barrier, int parity) {
    asm volatile(
        "{ .reg .pred over; again: mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1; @!over bra again; }"
        ::"r"(barrier), "r"(parity) : "memory");
}

FUNCTION void copy_bulk(uint to, const void* from, int bytes, uint barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(to), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}
FUNCTION void prefetch_bulk(const void* from, int bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}
FUNCTION void prefetch_map(const TensorMap& map) {
#ifdef HAS_RUN_MAPS
    asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(&map) : "memory");
#endif
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// The map's box of a matrix. Whatever lies outside the tensor arrives as zeros.
FUNCTION void tma_load(uint to, const TensorMap& map, int row, int col, uint barrier) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
        ::"r"(to), "l"(&map), "r"(barrier), "r"(col), "r"(row) : "memory");
}

// The same, of the matrix [i, j] among many.
FUNCTION void tma_load(uint to, const TensorMap& map, int i, int j, int row, int col, uint barrier) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2];"
        ::"r"(to), "l"(&map), "r"(barrier), "r"(col), "r"(row), "r"(j), "r"(i) : "memory");
}

// One tap (tap_h, tap_w) of the successive windows from the one whose corner is at (n, h, w).
FUNCTION void tma_load_im2col(uint to, const TensorMap& map, int n, int h, int w, int channel,
                        ushort tap_h, ushort tap_w, uint barrier) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
        ::"r"(to), "l"(&map), "r"(barrier), "r"(channel), "r"(w), "r"(h), "r"(n), "h"(tap_w), "h"(tap_h)
        : "memory");
}

FUNCTION void tma_load_im2col(uint to, const TensorMap& map, int n, int d, int h, int w, int channel,
                              ushort tap_d, ushort tap_h, ushort tap_w, uint barrier) {
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};"
        ::"r"(to), "l"(&map), "r"(barrier), "r"(channel), "r"(w), "r"(h), "r"(d), "r"(n), "h"(tap_w), "h"(tap_h), "h"(tap_d)
        : "memory");
}

FUNCTION void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed.aligned;"); }
FUNCTION void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

FUNCTION void barrier_arrive_at(int rank, uint barrier) {
    asm volatile("{ .reg .b32 bell; mapa.shared::cluster.u32 bell, %1, %0; mbarrier.arrive.shared::cluster.b64 _, [bell]; }"
                 ::"r"(rank), "r"(barrier) : "memory");
}

// One read of memory, which arrives at the same place and barrier in both workgroups of a cluster of two.
FUNCTION void copy_bulk_multicast(uint to, const void* from, int bytes, uint barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, [%3], %4;"
                 ::"r"(to), "l"(from), "r"(bytes), "r"(barrier), "h"((ushort)3) : "memory");
}

// Stores four words in the shared memory of the cluster's workgroup `rank`, and tells its barrier.
FUNCTION void send_words(int rank, uint to, uint barrier, const uint* words) {
    asm volatile(
        "{ .reg .b32 place, bell;"
        " mapa.shared::cluster.u32 place, %1, %0; mapa.shared::cluster.u32 bell, %2, %0;"
        " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [place], {%3, %4, %5, %6}, [bell]; }"
        ::"r"(rank), "r"(to), "r"(barrier), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
        : "memory");
}

#endif
