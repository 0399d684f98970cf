// Convolution as an implicit matrix product, for any strides and groups:
//   row = an output pixel,  col = an output channel of the group,  k = tap * depth_in + channel

#include "tiles.h"
#include "window.h"

KERNEL conv(INPUT x, INPUT w, RESULT y, int pixels, int depth_in, int depth_out,
            int pad_d, int pad_h, int pad_w, int x_zero, int w_zero) {
    SHARED x_type left[TILE_K][TILE_M + TILE_PADDING];
    SHARED x_type right[TILE_K][TILE_N + TILE_PADDING];
    int tiles_n = CEIL_DIVIDE(depth_out, TILE_N), tiles_m = CEIL_DIVIDE(pixels, TILE_M);
    int first_col = MODULO(GROUP_ID, tiles_n) * TILE_N;
    int first_row = MODULO(DIVIDE(GROUP_ID, tiles_n), tiles_m) * TILE_M;
    int group = DIVIDE(GROUP_ID, tiles_n * tiles_m);

    int image[LEFT_PASSES], front[LEFT_PASSES], top[LEFT_PASSES], side[LEFT_PASSES];
    UNROLL for (int pass = 0; pass < LEFT_PASSES; ++pass) {
        LOCATE_WINDOW(min(first_row + STAGED_LINE(pass), pixels - 1));
        image[pass] = n;
        front[pass] = d0;
        top[pass] = h0;
        side[pass] = w0;
    }

    x_type sums[THREAD_ROWS][THREAD_COLS];
    EACH_SUM sums[i][j] = x_convert(0);
    for (int first_k = 0; first_k < TAPS * depth_in; first_k += TILE_K) {
        int tap = DIVIDE(first_k + STAGED_K, depth_in), channel = MODULO(first_k + STAGED_K, depth_in);
        int kw = MODULO(tap, KERNEL_W), kh = MODULO(DIVIDE(tap, KERNEL_W), KERNEL_H);
        int kd = DIVIDE(tap, KERNEL_W * KERNEL_H);
        UNROLL for (int pass = 0; pass < LEFT_PASSES; ++pass) {
            int id = front[pass] + kd * DILATION_D, ih = top[pass] + kh * DILATION_H;
            int iw = side[pass] + kw * DILATION_W;
            left[STAGED_K][STAGED_LINE(pass)] = tap < TAPS && INSIDE_X(id, ih, iw)
                ? x_centered(x_load(x_at(image[pass], id, ih, iw, group * depth_in + channel))) : x_convert(0);
        }
        UNROLL for (int pass = 0; pass < RIGHT_PASSES; ++pass) {
            int col = first_col + STAGED_LINE(pass);
            right[STAGED_K][STAGED_LINE(pass)] = tap < TAPS && col < depth_out
                ? w_centered(w_load(w_at(group * depth_out + col, kd, kh, kw, channel))) : x_convert(0);
        }
        ACCUMULATE_SLICE();
    }
    FINISH_TILE(x_type, first_row, pixels, 0, first_col, depth_out, group * depth_out)
}
