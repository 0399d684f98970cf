// Copies rows of DEPTH elements into rows of PADDED_DEPTH that end in zeros, so that a later
// kernel can load whole vectors from, say, an image of three channels.

KERNEL widen(INPUT x, OUTPUT y, int vectors) {
    if (GLOBAL_ID >= vectors) return;
    int row = DIVIDE(GLOBAL_ID, PADDED_DEPTH / VEC), col = MODULO(GLOBAL_ID, PADDED_DEPTH / VEC) * VEC;
    x_type values[VEC];
    EACH_LANE values[lane] = col + lane < DEPTH ? x_load(x_row(row) + (col + lane) * x_step) : x_convert(0);
    y_write(y_row(row) + col * y_step, values);
}
