// Pads six axes. MODE says what lies beyond an edge: FILL, or some element of the input.

#define CONSTANT 0
#define EDGE 1
#define REFLECT 2    // mirrored about the edge element
#define SYMMETRIC 3  // mirrored, with the edge element twice
#define WRAP 4

FUNCTION int cycled(int index, int period) {
    return index >= 0 ? MODULO(index, period) : period - 1 - MODULO(-index - 1, period);
}

// The input's index for `index`, or -1 for FILL.
FUNCTION int source_index(int index, int size) {
    if (INSIDE(index, size)) return index;
    if (MODE == EDGE) return index < 0 ? 0 : size - 1;
    if (MODE == WRAP) return cycled(index, size);
    if (MODE == CONSTANT) return -1;
    int twice_edge = MODE == SYMMETRIC ? 1 : 0;
    int period = max(2 * (size - 1 + twice_edge), 1), phase = cycled(index, period);
    return phase < size ? phase : period - twice_edge - phase;
}

#define TAKE(size) MODULO(rest, size); rest = DIVIDE(rest, size)

KERNEL pad(INPUT x, OUTPUT y, int vectors,
           int before0, int before1, int before2, int before3, int before4, int before5) {
    if (GLOBAL_ID >= vectors) return;
    int rest = GLOBAL_ID * VEC;
    int i5 = TAKE(y_size5);
    int i4 = TAKE(y_size4);
    int i3 = TAKE(y_size3);
    int i2 = TAKE(y_size2);
    int i1 = TAKE(y_size1);
    int i0 = rest;
    int j0 = source_index(i0 - before0, x_size0), j1 = source_index(i1 - before1, x_size1);
    int j2 = source_index(i2 - before2, x_size2), j3 = source_index(i3 - before3, x_size3);
    int j4 = source_index(i4 - before4, x_size4), j5 = source_index(i5 - before5, x_size5);
    x_type values[VEC];
    if ((j0 | j1 | j2 | j3 | j4 | j5) < 0) {
        EACH_LANE values[lane] = FILL;
    } else {
        x_read(values, x_at(j0, j1, j2, j3, j4, j5));
    }
    y_write(y_at(i0, i1, i2, i3, i4, i5), values);
}
