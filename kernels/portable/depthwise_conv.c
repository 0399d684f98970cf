// Depthwise convolution: output channel c sees input channel c / MULTIPLIER, through w[kd, kh, kw, c].
// A thread makes VEC channels of LINES x PIXELS neighbours, and loads each input they share once.

#include "window.h"

#define EACH_PIXEL UNROLL for (int l = 0; l < LINES; ++l) UNROLL for (int p = 0; p < PIXELS; ++p)

KERNEL depthwise_conv(INPUT x, INPUT w, RESULT y, int threads, int pad_d, int pad_h, int pad_w,
                      int x_zero, int w_zero) {
    if (GLOBAL_ID >= threads) return;
    int channel = MODULO(GLOBAL_ID, y_size4 / VEC) * VEC, block = DIVIDE(GLOBAL_ID, y_size4 / VEC);
    int across = CEIL_DIVIDE(y_size3, PIXELS), down = CEIL_DIVIDE(y_size2, LINES);
    int first_w = MODULO(block, across) * PIXELS, first_h = MODULO(DIVIDE(block, across), down) * LINES;
    int first_pixel = (DIVIDE(block, across * down) * y_size2 + first_h) * y_size3 + first_w;
    LOCATE_WINDOW(first_pixel);

    x_type sums[LINES][PIXELS][VEC];
    EACH_PIXEL EACH_LANE sums[l][p][lane] = x_convert(0);
    for (int kd = 0; kd < KERNEL_D; ++kd)
    UNROLL for (int kh = 0; kh < KERNEL_H; ++kh)
    UNROLL for (int kw = 0; kw < KERNEL_W; ++kw) {
        x_type weights[VEC];
        w_read(weights, w_at(kd, kh, kw, channel));
        EACH_PIXEL {
            // The compiler merges the loads that neighbours have in common.
            int id = d0 + kd * DILATION_D, ih = h0 + (l * STRIDE_H + kh * DILATION_H);
            int iw = w0 + (p * STRIDE_W + kw * DILATION_W);
            bool inside = INSIDE_X(id, ih, iw);
            x_type values[VEC];
            x_read(values, x_at(n, 0, 0, 0, DIVIDE(channel, MULTIPLIER)) + (inside ? x_at(0, id, ih, iw, 0) : 0));
            EACH_LANE sums[l][p][lane] += (inside ? x_centered(values[lane]) : x_convert(0)) * w_centered(weights[lane]);
        }
    }
    EACH_PIXEL if (first_h + l < y_size2 && first_w + p < y_size3)
        y_finish(sums[l][p], first_pixel + l * y_size3 + p, channel);
}
