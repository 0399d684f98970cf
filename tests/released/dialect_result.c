// The accessors of a RESULT: even elements go through y_finish, and odd ones through its parts.

KERNEL dialect_result(INPUT x, RESULT y, int count, int cols) {
    if (GLOBAL_ID >= count) return;
    int row = DIVIDE(GLOBAL_ID, cols), col = MODULO(GLOBAL_ID, cols);
    y_type values[VEC];
    values[0] = 2.0f * x_load(x_flat(GLOBAL_ID));
    if (MODULO(GLOBAL_ID, 2) == 0) {
        y_finish(values, row, col);
    } else {
        y_declare(2)
        y_fetch(1, row, col);
        y_emit(values, 1, row, col);
    }
}
