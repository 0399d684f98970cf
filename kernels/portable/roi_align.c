// A thread makes one channel of one bin of a region (see gpurt/ops/sampling.py).
// A sample more than a pixel outside the image counts as zero.

#include "indices.h"

FUNCTION int samples_in(float bin) {
    return SAMPLES > 0 ? SAMPLES : to_int(fmin(fmax(ceil(bin), 0.0f), to_float(MOST_SAMPLES)));
}

KERNEL roi_align(INPUT x, INPUT regions, INPUT indices, INPUT sizes, OUTPUT fault, OUTPUT y, int count) {
    if (GLOBAL_ID >= count) return;
    int channel = MODULO(GLOBAL_ID, y_size3), bin = DIVIDE(GLOBAL_ID, y_size3);
    int col = MODULO(bin, y_size2), row = MODULO(DIVIDE(bin, y_size2), y_size1);
    int region = DIVIDE(bin, y_size1 * y_size2);
    READ_INDEX(picture, region * indices_step)
    float left = regions_load(regions_at(region, 0)), top = regions_load(regions_at(region, 1));
    float width = regions_load(regions_at(region, 2)) / to_float(y_size2);
    float height = regions_load(regions_at(region, 3)) / to_float(y_size1);
    int across = samples_in(width), down = samples_in(height);

    float pooled = TAKES_MAX != 0 && across * down > 0 ? -INFINITY : 0.0f;
    for (int i = 0; i < down; ++i)
    for (int j = 0; j < across; ++j) {
        float v = top + (to_float(row) + (to_float(i) + 0.5f) / to_float(down)) * height;
        float u = left + (to_float(col) + (to_float(j) + 0.5f) / to_float(across)) * width;
        bool near = v >= -1.0f && v <= to_float(x_size1) && u >= -1.0f && u <= to_float(x_size2);
        v = near ? fmin(fmax(v, 0.0f), to_float(x_size1 - 1)) : 0.0f;
        u = near ? fmin(fmax(u, 0.0f), to_float(x_size2 - 1)) : 0.0f;
        UNROLL for (int dv = 0; dv < 2; ++dv)
        UNROLL for (int du = 0; du < 2; ++du) {
            float weight = fabs(to_float(1 - dv) - (v - floor(v))) * fabs(to_float(1 - du) - (u - floor(u)));
            int at = x_at(picture, min(to_int(v) + dv, x_size1 - 1), min(to_int(u) + du, x_size2 - 1), channel);
            float term = near ? weight * x_load(at) : 0.0f;
            pooled = TAKES_MAX != 0 ? float_max(pooled, term) : pooled + term;
        }
    }
    y_store(y_flat(GLOBAL_ID), TAKES_MAX != 0 ? pooled : pooled / to_float(max(across * down, 1)));
}
