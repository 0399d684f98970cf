// y[row, col] = gain[col] * x[row, col] / sqrt(sum of the row's squares + epsilon)
// A group makes one row. Because y is a RESULT, elementwise ops after it are fused into the kernel.

KERNEL unit_length(INPUT x, INPUT gain, RESULT y, int cols, float epsilon) {
    SHARED float partial[WG];
    int row = GROUP_ID;

    float sum = 0.0f;
    for (int col = LID; col < cols; col += WG) {
        float value = x_load(x_row(row) + col * x_step);
        sum += value * value;
    }
    partial[LID] = sum;
    for (int apart = WG / 2; apart > 0; apart /= 2) {
        BARRIER();
        if (LID < apart) partial[LID] += partial[LID + apart];
    }
    BARRIER();

    float scale = 1.0f / sqrt(partial[0] + epsilon);
    for (int col = LID; col < cols; col += WG) {
        float values[VEC];
        values[0] = gain_load(gain_flat(col)) * x_load(x_row(row) + col * x_step) * scale;
        y_finish(values, row, col);
    }
}
