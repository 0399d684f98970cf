// What the strided GEMMs share. A workgroup makes TILE_M x TILE_N outputs, and walks K in
// K-tiles of TILE_K that it stages in the shared arrays `left[k][m]` and `right[k][n]`.
// A thread keeps THREAD_M x THREAD_N of the outputs in `sums`.

#define THREADS_N (TILE_N / THREAD_N)
#define THREAD_ROW (DIVIDE(LID, THREADS_N) * THREAD_M)
#define THREAD_COL (MODULO(LID, THREADS_N) * THREAD_N)

// When staging, a thread keeps to one k and visits every STAGED_ROWS-th row or column.
#define STAGED_K MODULO(LID, TILE_K)
#define STAGED_ROWS (WG / TILE_K)
#define STAGED_ROW(pass) (DIVIDE(LID, TILE_K) + (pass) * STAGED_ROWS)
#define LEFT_PASSES (TILE_M / STAGED_ROWS)
#define RIGHT_PASSES (TILE_N / STAGED_ROWS)
#define TILE_PADDING 4  // keeps staging stores out of each other's banks

#define EACH_SUM                              \
    UNROLL for (int i = 0; i < THREAD_M; ++i) \
    UNROLL for (int j = 0; j < THREAD_N; ++j)

#define ACCUMULATE_K_TILE() {                                                        \
    BARRIER();                                                                       \
    UNROLL for (int kk = 0; kk < TILE_K; ++kk)                                       \
        EACH_SUM sums[i][j] += left[kk][THREAD_ROW + i] * right[kk][THREAD_COL + j]; \
    BARRIER();                                                                       \
}

// Stores the sums that lie within `rows` x `cols`, moved by (row_shift, col_shift).
#define FINISH_TILE(type, first_row, rows, row_shift, first_col, cols, col_shift)         \
    UNROLL for (int i = 0; i < THREAD_M; ++i)                                             \
    UNROLL for (int j = 0; j < THREAD_N; j += VEC) {                                      \
        int row = first_row + THREAD_ROW + i, col = first_col + THREAD_COL + j;           \
        type values[VEC];                                                                 \
        EACH_LANE values[lane] = sums[i][j + lane];                                       \
        if (row < rows && col < cols) y_finish(values, row_shift + row, col_shift + col); \
    }
