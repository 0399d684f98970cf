// Multiplies cooperative matrices as fast as the device can, for the profiler's roofline.
// A subgroup keeps ROWS x COLS independent sums, and loads its fragments only once.

#ifdef __OPENCL_VERSION__
#include "opencl_ptx.h"
#else
#include "vulkan.h"
#endif

#define PITCH (FRAGMENT_K / 8)
#define CHUNKS ((ROWS * FRAGMENT_M + COLS * FRAGMENT_N) * PITCH)
#define EACH_ROW UNROLL for (int i = 0; i < ROWS; ++i)
#define EACH_COL UNROLL for (int j = 0; j < COLS; ++j)

KERNEL peak_matrices(OUTPUT y, int rounds, int bits) {
    SHARED Chunk staged[CHUNKS];
    SHARED float leaving[SUBGROUPS * FRAGMENT_M * FRAGMENT_N];
    for (int at = LID; at < CHUNKS; at += WG) staged[at] = NO_CHUNK + to_uint(bits);
    BARRIER();
    Left left[ROWS];
    Right right[COLS];
    Sums sums[ROWS][COLS];
    EACH_ROW LOAD_LEFT(left[i], staged, i * FRAGMENT_M * PITCH, PITCH);
    EACH_COL LOAD_RIGHT(right[j], staged, (ROWS * FRAGMENT_M + j * FRAGMENT_N) * PITCH, PITCH);
    EACH_ROW EACH_COL sums[i][j] = NO_SUMS;
    NO_UNROLL for (int done = 0; done < rounds; ++done)
        EACH_ROW EACH_COL sums[i][j] = multiply_add(left[i], right[j], sums[i][j]);
    Sums total = NO_SUMS;
    EACH_ROW EACH_COL total = total + sums[i][j];
    STORE_SUMS(total, leaving, SUBGROUP * FRAGMENT_M * FRAGMENT_N, FRAGMENT_N);
    BARRIER();
    float share = 0.0f;
    for (int at = LID; at < SUBGROUPS * FRAGMENT_M * FRAGMENT_N; at += WG) share += leaving[at];
    y_store(GLOBAL_ID, share);
}
