// Any elementwise expression, or a plain copy. The expression and its inputs are y's epilogue.
// A thread makes VEC neighbours of one row. ONE_ROW says that all the tensors are one row.

KERNEL elementwise(RESULT y, int vectors, int vectors_per_row) {
    int vector = GLOBAL_ID;
    if (vector >= vectors) return;
#if ONE_ROW
    int row = 0, col = vector * VEC;
#else
    int row = DIVIDE(vector, vectors_per_row), col = MODULO(vector, vectors_per_row) * VEC;
#endif
    y_finish(no_values, row, col);
}
