// Multiplies cooperative matrices as fast as the device can, for the profiler's roofline.
// A subgroup keeps ROWS x COLS independent sums, and loads its fragments only once.

#include "fragments.h"

#define CHUNKS ((ROWS * FRAGMENT_M + COLS * FRAGMENT_N) * FRAGMENT_CHUNKS)
#define SUM_CHUNKS (FRAGMENT_M * FRAGMENT_N / 4)
#define EACH_ROW EACH(i, ROWS)
#define EACH_COL EACH(j, COLS)

KERNEL peak_matrices(OUTPUT y, int rounds, int bits) {
    SHARED Chunk staged[CHUNKS];
    SHARED Chunk leaving[SUBGROUPS * SUM_CHUNKS];
    uint word = to_uint(bits);
    for (int at = LID; at < CHUNKS; at += WG) staged[at] = CHUNK_OF(word, word, word, word);
    BARRIER();
    Left left[ROWS];
    Right right[COLS];
    Sums sums[ROWS][COLS];
    EACH_ROW LOAD_LEFT(left[i], staged, i * FRAGMENT_M * FRAGMENT_CHUNKS, FRAGMENT_CHUNKS);
    EACH_COL LOAD_RIGHT(right[j], staged, (ROWS * FRAGMENT_M + j * FRAGMENT_N) * FRAGMENT_CHUNKS, FRAGMENT_CHUNKS);
    EACH_ROW EACH_COL sums[i][j] = NO_SUMS;
    NO_UNROLL for (int done = 0; done < rounds; ++done)
        EACH_ROW EACH_COL sums[i][j] = multiply_add(left[i], right[j], sums[i][j]);
    float share[4];
    EACH(n, 4) share[n] = 0.0f;
    EACH_ROW EACH_COL {
        STORE_SUMS(sums[i][j], leaving, SUBGROUP * SUM_CHUNKS, FRAGMENT_N / 4);
        BARRIER();
        for (int at = LID; at < SUBGROUPS * SUM_CHUNKS; at += WG) GET_SUMS(share, 0, +=, leaving[at])
        BARRIER();
    }
    y_store(GLOBAL_ID, share[0] + share[1] + share[2] + share[3]);
}
