// Copies up to four inputs of a concat, each fromN into its sub-tensor toN of the output.
// A thread moves one vector. Piece N owns the vectors below endN, in rows of widthN.

#define COPY(first, width, read_from, x_row_at, x_col_step, write_to, y_row_at, y_col_step) {  \
    int row = DIVIDE(vector - first, width), col = MODULO(vector - first, width) * VEC;        \
    read_from(values, x_row_at(row) + col * x_col_step);                                       \
    write_to(y_row_at(row) + col * y_col_step, values);                                        \
    return;                                                                                    \
}

KERNEL concat(INPUT from0, OUTPUT to0, int end0, int width0,
              OPTIONAL from1, OPTIONAL_OUTPUT to1, int end1, int width1,
              OPTIONAL from2, OPTIONAL_OUTPUT to2, int end2, int width2,
              OPTIONAL from3, OPTIONAL_OUTPUT to3, int end3, int width3) {
    int vector = GLOBAL_ID;
    from0_type values[VEC];
    if (vector < end0) COPY(0, width0, from0_read, from0_row, from0_step, to0_write, to0_row, to0_step)
#if from1_present
    if (vector < end1) COPY(end0, width1, from1_read, from1_row, from1_step, to1_write, to1_row, to1_step)
#endif
#if from2_present
    if (vector < end2) COPY(end1, width2, from2_read, from2_row, from2_step, to2_write, to2_row, to2_step)
#endif
#if from3_present
    if (vector < end3) COPY(end2, width3, from3_read, from3_row, from3_step, to3_write, to3_row, to3_step)
#endif
}
