// How tensor-core sums lie in registers, and how they are stored.
//
// A warp's sums are M_BLOCKS blocks of 16 rows, BLOCK_SPACING rows apart, by WARP_N columns. Of each
// 8 columns a thread has two, in two rows. The weights' columns are dealt out so that a thread's
// columns are in truth runs of RUN neighbours, which it stores as vectors with no exchange:
//   true column = 4 * RUN * (c / (4 * RUN)) + RUN * (c % 8 / 2) + 2 * (c % (4 * RUN) / 8) + c % 2

#define SUMS_PER_BLOCK (WARP_N / 2)
#define RUNS (M_BLOCKS * SUMS_PER_BLOCK / RUN)
#define PIECES_PER_RUN (RUN / VEC)
#define PIECES (RUNS * PIECES_PER_RUN)

FUNCTION int true_column(int c) {
    return c / (4 * RUN) * (4 * RUN) + c % 8 / 2 * RUN + c % (4 * RUN) / 8 * 2 + c % 2;
}

// Where the run number `run` of a warp's thread `lane` starts within the warp's sums.
FUNCTION int run_row(int run, int lane) { return run / 2 % M_BLOCKS * BLOCK_SPACING + run % 2 * 8 + lane / 4; }
FUNCTION int run_col(int run, int lane) { return run / (2 * M_BLOCKS) * (4 * RUN) + lane % 4 * RUN; }

#define RUN_SUM(run, i) \
    sums[(run) / 2 % M_BLOCKS][((run) / (2 * M_BLOCKS) * (RUN / 2) + (i) / 2) * 4 + (run) % 2 * 2 + (i) % 2]

// A piece is VEC values of a run. The kernel defines PIECE_ROW(piece), PIECE_COL(piece), and
// ROW_SHIFT and COL_SHIFT from there to y. Clamping lets the loads be issued without a branch.
// A launch whose tiles all lie within M or N may say so, and its pieces then need no checks.
#ifndef WHOLE_M
#define WHOLE_M false
#define WHOLE_N false
#endif

#define FETCH_PIECE(piece)                                                                  \
    y_fetch(piece, ROW_SHIFT + (WHOLE_M ? PIECE_ROW(piece) : min(PIECE_ROW(piece), M - 1)), \
            COL_SHIFT + (WHOLE_N ? PIECE_COL(piece) : min(PIECE_COL(piece), N - VEC)))

#define EMIT_PIECE(piece, values)                                               \
    if ((WHOLE_M || PIECE_ROW(piece) < M) && (WHOLE_N || PIECE_COL(piece) < N)) \
        y_emit(values, piece, ROW_SHIFT + PIECE_ROW(piece), COL_SHIFT + PIECE_COL(piece))

// The epilogue's inputs are loaded AHEAD pieces before they are needed.
#define FETCH_FIRST_PIECES() UNROLL for (int piece = 0; piece < AHEAD && piece < PIECES; ++piece) FETCH_PIECE(piece)

#define EMIT_ALL_PIECES()                                                                              \
    UNROLL for (int piece = 0; piece < PIECES; ++piece) {                                              \
        if (piece + AHEAD < PIECES) FETCH_PIECE(piece + AHEAD)                                         \
        SUM values[VEC];                                                                               \
        EACH_LANE values[lane] = RUN_SUM(piece / PIECES_PER_RUN, piece % PIECES_PER_RUN * VEC + lane); \
        EMIT_PIECE(piece, values)                                                                      \
    }

#include "../portable/zero_points.h"

#define LOAD_STARTS(wanted)                                                                      \
    UNROLL for (int run = 0; run < RUNS; ++run) {                                                \
        const int edge = START_ROW(PIECE_ROW(run * PIECES_PER_RUN));                             \
        const int col = min(PIECE_COL(run * PIECES_PER_RUN), starts_size1 - RUN);                \
        SUM values[RUN];                                                                         \
        load_vector<RUN>(starts + edge * starts_size1 + col, values);                            \
        UNROLL for (int i = 0; i < RUN; ++i) RUN_SUM(run, i) = (wanted) * values[i];             \
    }

// `x_sums` are the products of x with eight columns of ones.
#define SUBTRACT_W_ZERO()                                 \
    UNROLL for (int block = 0; block < M_BLOCKS; ++block) \
        UNROLL for (int i = 0; i < SUMS_PER_BLOCK; ++i) sums[block][i] -= w_zero * x_sums[block][i & 2];
