// Pooling. A thread makes VEC channels of one pixel. An average divides by the taps that fall on
// the input or, with COUNT_PADS, on the input and its declared pads.

#include "window.h"

#define MAX 0
#define AVERAGE 1
#define SUM 2

KERNEL pool(INPUT x, RESULT y, int threads, int pad_d, int pad_h, int pad_w,
            int end_pad_d, int end_pad_h, int end_pad_w) {
    if (GLOBAL_ID >= threads) return;
    int channel = MODULO(GLOBAL_ID, y_size4 / VEC) * VEC, pixel = DIVIDE(GLOBAL_ID, y_size4 / VEC);
    LOCATE_WINDOW(pixel);

    x_type neutral = KIND == MAX ? x_lowest : x_convert(0);
    x_type pooled[VEC];
    EACH_LANE pooled[lane] = neutral;
    int counted = 0;
    for (int kd = 0; kd < KERNEL_D; ++kd)
    for (int kh = 0; kh < KERNEL_H; ++kh)
    for (int kw = 0; kw < KERNEL_W; ++kw) {
        int id = d0 + kd * DILATION_D, ih = h0 + kh * DILATION_H, iw = w0 + kw * DILATION_W;
        bool inside = INSIDE_X(id, ih, iw);
        bool within_pads = id < x_size1 + end_pad_d && ih < x_size2 + end_pad_h && iw < x_size3 + end_pad_w;
        counted += to_int(COUNT_PADS != 0 ? within_pads : inside);
        // Loading regardless, from a safe place, lets all the loads be in flight together.
        x_type values[VEC];
        x_read(values, x_at(n, 0, 0, 0, channel) + (inside ? x_at(0, id, ih, iw, 0) : 0));
        EACH_LANE {
            x_type value = inside ? values[lane] : neutral;
            pooled[lane] = KIND == MAX ? x_function(max)(pooled[lane], value) : pooled[lane] + value;
        }
    }
#if KIND == AVERAGE
    EACH_LANE pooled[lane] *= 1.0f / to_float(counted);
#endif
    y_finish(pooled, pixel, channel);
}
