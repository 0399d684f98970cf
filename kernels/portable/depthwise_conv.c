// Depthwise convolution: output channel c sees input channel c / MULTIPLIER, through w[kd, kh, kw, c].
// A thread makes VEC channels of PIXELS neighbours along W, and loads each input they share once.

#include "window.h"

KERNEL depthwise_conv(INPUT x, INPUT w, RESULT y, int threads, int pad_d, int pad_h, int pad_w,
                      int x_zero, int w_zero) {
    if (GLOBAL_ID >= threads) return;
    int channel = MODULO(GLOBAL_ID, y_size4 / VEC) * VEC, run = DIVIDE(GLOBAL_ID, y_size4 / VEC);
    int runs_per_line = CEIL_DIVIDE(y_size3, PIXELS);
    int first_w = MODULO(run, runs_per_line) * PIXELS;
    int first_pixel = DIVIDE(run, runs_per_line) * y_size3 + first_w;
    LOCATE_WINDOW(first_pixel);

    x_type sums[PIXELS][VEC];
    UNROLL for (int p = 0; p < PIXELS; ++p) EACH_LANE sums[p][lane] = x_convert(0);
    for (int kd = 0; kd < KERNEL_D; ++kd)
    UNROLL for (int kh = 0; kh < KERNEL_H; ++kh) {
        int id = d0 + kd * DILATION_D, ih = h0 + kh * DILATION_H;
        UNROLL for (int kw = 0; kw < KERNEL_W; ++kw) {
            x_type weights[VEC];
            w_read(weights, w_at(kd, kh, kw, channel));
            UNROLL for (int p = 0; p < PIXELS; ++p) {
                // The compiler merges the loads that neighbours have in common.
                int iw = w0 + p * STRIDE_W + kw * DILATION_W;
                bool inside = INSIDE_X(id, ih, iw);
                x_type values[VEC];
                x_read(values, x_at(n, 0, 0, 0, DIVIDE(channel, MULTIPLIER)) + (inside ? x_at(0, id, ih, iw, 0) : 0));
                EACH_LANE sums[p][lane] += (inside ? x_centered(values[lane]) : x_convert(0)) * w_centered(weights[lane]);
            }
        }
    }
    UNROLL for (int p = 0; p < PIXELS; ++p)
        if (first_w + p < y_size3) y_finish(sums[p], first_pixel + p, channel);
}
