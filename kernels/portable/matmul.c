// y[batch, row, col] = sum over k < depth of a[batch, row, k] * b[batch, k, col], for any strides.

#include "tiles.h"

KERNEL matmul(INPUT a, INPUT b, RESULT y, MAP b_matrix, int b_line, int rows, int cols, int depth,
              int a_zero, int b_zero) {
    SHARED a_type left[TILE_K][TILE_M + TILE_PADDING];
    SHARED a_type right[TILE_K][TILE_N + TILE_PADDING];
    int tiles_n = CEIL_DIVIDE(cols, TILE_N), tiles_m = CEIL_DIVIDE(rows, TILE_M);
    int first_col = MODULO(GROUP_ID, tiles_n) * TILE_N;
    int first_row = MODULO(DIVIDE(GROUP_ID, tiles_n), tiles_m) * TILE_M;
    int batch = DIVIDE(GROUP_ID, tiles_n * tiles_m);

    a_type sums[THREAD_ROWS][THREAD_COLS];
    EACH_SUM sums[i][j] = a_convert(0);
    for (int first_k = 0; first_k < depth; first_k += TILE_K) {
        int k = first_k + STAGED_K;
        UNROLL for (int pass = 0; pass < LEFT_PASSES; ++pass) {
            int row = first_row + STAGED_LINE(pass);
            left[STAGED_K][STAGED_LINE(pass)] =
                row < rows && k < depth ? a_centered(a_load(a_row(batch * rows + row) + k * a_step)) : a_convert(0);
        }
        UNROLL for (int pass = 0; pass < RIGHT_PASSES; ++pass) {
            int col = first_col + STAGED_LINE(pass);
            right[STAGED_K][STAGED_LINE(pass)] =
                col < cols && k < depth ? b_centered(b_load(b_matrix(batch) + k * b_line + col * b_step)) : a_convert(0);
        }
        ACCUMULATE_SLICE();
    }
    FINISH_TILE(a_type, first_row, rows, batch * rows, first_col, cols, 0)
}
