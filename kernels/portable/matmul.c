// y[batch, row, col] = sum over k < K of a[batch, row, k] * b[batch, k, col], for any strides.

#include "tiles.h"

KERNEL matmul(INPUT a, INPUT b, RESULT y, MAP b_matrix, int b_pitch, int M, int N, int K,
              int a_zero, int b_zero) {
    SHARED a_type left[TILE_K][TILE_M + TILE_PADDING];
    SHARED a_type right[TILE_K][TILE_N + TILE_PADDING];
    int tiles_n = CEIL_DIVIDE(N, TILE_N), tiles_m = CEIL_DIVIDE(M, TILE_M);
    int first_col = MODULO(GROUP_ID, tiles_n) * TILE_N;
    int first_row = MODULO(DIVIDE(GROUP_ID, tiles_n), tiles_m) * TILE_M;
    int batch = DIVIDE(GROUP_ID, tiles_n * tiles_m);

    a_type sums[THREAD_M][THREAD_N];
    EACH_SUM sums[i][j] = a_convert(0);
    for (int first_k = 0; first_k < K; first_k += TILE_K) {
        int k = first_k + STAGED_K;
        UNROLL for (int pass = 0; pass < LEFT_PASSES; ++pass) {
            int row = first_row + STAGED_ROW(pass);
            left[STAGED_K][STAGED_ROW(pass)] =
                row < M && k < K ? a_centered(a_load(a_row(batch * M + row) + k * a_step)) : a_convert(0);
        }
        UNROLL for (int pass = 0; pass < RIGHT_PASSES; ++pass) {
            int col = first_col + STAGED_ROW(pass);
            right[STAGED_K][STAGED_ROW(pass)] =
                col < N && k < K ? b_centered(b_load(b_matrix(batch) + k * b_pitch + col * b_step)) : a_convert(0);
        }
        ACCUMULATE_K_TILE();
    }
    FINISH_TILE(a_type, first_row, M, batch * M, first_col, N, 0)
}
