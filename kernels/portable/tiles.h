// What the tiled matrix products share. A group makes TILE_M x TILE_N outputs, walking the sum in
// slices of TILE_K that it stages in the shared arrays `left[k][m]` and `right[k][n]`.
// A thread keeps THREAD_ROWS x THREAD_COLS of the outputs in `sums`.

#define THREADS_ACROSS (TILE_N / THREAD_COLS)
#define THREAD_ROW (DIVIDE(LID, THREADS_ACROSS) * THREAD_ROWS)
#define THREAD_COL (MODULO(LID, THREADS_ACROSS) * THREAD_COLS)

// When staging, a thread keeps to one k and visits every STAGED_LINES-th row or column.
#define STAGED_K MODULO(LID, TILE_K)
#define STAGED_LINES (WG / TILE_K)
#define STAGED_LINE(pass) (DIVIDE(LID, TILE_K) + (pass) * STAGED_LINES)
#define LEFT_PASSES (TILE_M / STAGED_LINES)
#define RIGHT_PASSES (TILE_N / STAGED_LINES)
#define TILE_PADDING 4  // keeps staging stores out of each other's banks

#define EACH_SUM                                        \
    UNROLL for (int i = 0; i < THREAD_ROWS; ++i)        \
    UNROLL for (int j = 0; j < THREAD_COLS; ++j)

#define ACCUMULATE_SLICE() {                                                        \
    BARRIER();                                                                      \
    UNROLL for (int kk = 0; kk < TILE_K; ++kk)                                      \
        EACH_SUM sums[i][j] += left[kk][THREAD_ROW + i] * right[kk][THREAD_COL + j]; \
    BARRIER();                                                                      \
}

// Stores the sums that lie within `rows` x `cols`, moved by (row_shift, col_shift).
#define FINISH_TILE(type, first_row, rows, row_shift, first_col, cols, col_shift)   \
    UNROLL for (int i = 0; i < THREAD_ROWS; ++i)                                    \
    UNROLL for (int j = 0; j < THREAD_COLS; j += VEC) {                             \
        int row = first_row + THREAD_ROW + i, col = first_col + THREAD_COL + j;     \
        type values[VEC];                                                           \
        EACH_LANE values[lane] = sums[i][j + lane];                                 \
        if (row < rows && col < cols) y_finish(values, row_shift + row, col_shift + col); \
    }
