// Convolution as an implicit GEMM, for any strides and conv groups:
//   row = an output pixel,  col = an output channel of the conv group,  k = tap * channels + channel

#include "tiles.h"
#include "window.h"

KERNEL conv(INPUT x, INPUT w, RESULT y, int M, int channels, int N,
            int pad_d, int pad_h, int pad_w, int x_zero, int w_zero) {
    SHARED x_type left[TILE_K][TILE_M + TILE_PADDING];
    SHARED x_type right[TILE_K][TILE_N + TILE_PADDING];
    int tiles_n = CEIL_DIVIDE(N, TILE_N), tiles_m = CEIL_DIVIDE(M, TILE_M);
    int first_col = MODULO(GROUP_ID, tiles_n) * TILE_N;
    int first_row = MODULO(DIVIDE(GROUP_ID, tiles_n), tiles_m) * TILE_M;
    int conv_group = DIVIDE(GROUP_ID, tiles_n * tiles_m);

    int image[LEFT_PASSES], front[LEFT_PASSES], top[LEFT_PASSES], side[LEFT_PASSES];
    UNROLL for (int pass = 0; pass < LEFT_PASSES; ++pass) {
        LOCATE_WINDOW(min(first_row + STAGED_ROW(pass), M - 1));
        image[pass] = n;
        front[pass] = d0;
        top[pass] = h0;
        side[pass] = w0;
    }

    x_type sums[THREAD_M][THREAD_N];
    EACH_SUM sums[i][j] = x_convert(0);
    for (int first_k = 0; first_k < TAPS * channels; first_k += TILE_K) {
        int tap = DIVIDE(first_k + STAGED_K, channels), channel = MODULO(first_k + STAGED_K, channels);
        int kw = MODULO(tap, KERNEL_W), kh = MODULO(DIVIDE(tap, KERNEL_W), KERNEL_H);
        int kd = DIVIDE(tap, KERNEL_W * KERNEL_H);
        UNROLL for (int pass = 0; pass < LEFT_PASSES; ++pass) {
            int id = front[pass] + kd * DILATION_D, ih = top[pass] + kh * DILATION_H;
            int iw = side[pass] + kw * DILATION_W;
            left[STAGED_K][STAGED_ROW(pass)] = tap < TAPS && INSIDE_X(id, ih, iw)
                ? x_centered(x_load(x_at(image[pass], id, ih, iw, conv_group * channels + channel))) : x_convert(0);
        }
        UNROLL for (int pass = 0; pass < RIGHT_PASSES; ++pass) {
            int col = first_col + STAGED_ROW(pass);
            right[STAGED_K][STAGED_ROW(pass)] = tap < TAPS && col < N
                ? w_centered(w_load(w_at(conv_group * N + col, kd, kh, kw, channel))) : x_convert(0);
        }
        ACCUMULATE_K_TILE();
    }
    FINISH_TILE(x_type, first_row, M, 0, first_col, N, conv_group * N)
}
