// Copies x[row, pixel, channel] into a larger y that has zeros before and after its pixels and after
// its channels, so that a later kernel can load whole vectors from, say, a three-channel image.

KERNEL widen(INPUT x, OUTPUT y, MAP x_start, int x_pixel, int vectors, int width, int padded_width, int before) {
    if (GLOBAL_ID >= vectors) return;
    int place = DIVIDE(GLOBAL_ID, PADDED_DEPTH / VEC), channel = MODULO(GLOBAL_ID, PADDED_DEPTH / VEC) * VEC;
    int pixel = MODULO(place, padded_width) - before;
    int from = x_start(DIVIDE(place, padded_width)) + pixel * x_pixel;
    x_type values[VEC];
    EACH_LANE values[lane] = INSIDE(pixel, width) && channel + lane < DEPTH
        ? x_load(from + (channel + lane) * x_step) : x_convert(0);
    y_write(y_row(place) + channel * y_step, values);
}
