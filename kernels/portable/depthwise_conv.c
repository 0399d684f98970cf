// Depthwise convolution: output channel c sees input channel c / MULTIPLIER, through w[kd, kh, kw, c].
// A thread makes VEC channels of ROWS x PIXELS neighbours, and loads each input they share once.

#include "window.h"

// Taps outside x load the nearest element and mask it, so that all loads can be in flight together.
// Comparisons would need more flags than a GPU has, and each load would wait for the one before.
#define CLAMPED(index, size) max(min(index, (size) - 1), 0)
#define BITS_IF_INSIDE(index, size) (~(((index) | ((size) - 1 - (index))) >> 31))

#define EACH_PIXEL UNROLL for (int l = 0; l < ROWS; ++l) UNROLL for (int p = 0; p < PIXELS; ++p)

KERNEL depthwise_conv(INPUT x, INPUT w, RESULT y, int threads, int pad_d, int pad_h, int pad_w,
                      int x_zero, int w_zero) {
    if (GLOBAL_ID >= threads) return;
    int channel = MODULO(GLOBAL_ID, y_size4 / VEC) * VEC, block = DIVIDE(GLOBAL_ID, y_size4 / VEC);
    int across = CEIL_DIVIDE(y_size3, PIXELS), down = CEIL_DIVIDE(y_size2, ROWS);
    int first_w = MODULO(block, across) * PIXELS, first_h = MODULO(DIVIDE(block, across), down) * ROWS;
    int first_pixel = (DIVIDE(block, across * down) * y_size2 + first_h) * y_size3 + first_w;
    LOCATE_WINDOW(first_pixel);

    x_type sums[ROWS][PIXELS][VEC];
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
            int inside = BITS_IF_INSIDE(id, x_size1) & BITS_IF_INSIDE(ih, x_size2) & BITS_IF_INSIDE(iw, x_size3);
            x_type values[VEC];
            x_read(values, x_at(n, CLAMPED(id, x_size1), CLAMPED(ih, x_size2), CLAMPED(iw, x_size3), DIVIDE(channel, MULTIPLIER)));
            EACH_LANE sums[l][p][lane] += x_function(masked)(x_centered(values[lane]), inside) * w_centered(weights[lane]);
        }
    }
    EACH_PIXEL if (first_h + l < y_size2 && first_w + p < y_size3)
        y_finish(sums[l][p], first_pixel + l * y_size3 + p, channel);
}
