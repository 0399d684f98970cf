// Softmax along the last axis, or its logarithm with LOG. A team makes one row.

#include "team.h"

KERNEL softmax(INPUT x, OUTPUT y, int rows, int cols) {
    SHARED float scratch[WG];
    int row = min(TEAM_ID, rows - 1);  // spare teams repeat the last row, to reach the barriers
    int from = x_row(row), to = y_row(row);

    float largest = -INFINITY;
    for (int col = MEMBER; col < cols; col += TEAM) largest = fmax(largest, x_load(from + col * x_step));
    COMBINE_TEAM(largest, fmax, scratch)

    // The logarithm counts the largest terms apart, since adding a 1 would round the small ones away.
    float total = 0.0f, ones = 0.0f;
    for (int col = MEMBER; col < cols; col += TEAM) {
        float shifted = x_load(from + col * x_step) - largest;
        if (LOG != 0 && shifted == 0.0f) ones += 1.0f;
        else total += exp(shifted);
    }
    COMBINE_TEAM(total, float_add, scratch)
#if LOG
    COMBINE_TEAM(ones, float_add, scratch)
    total = float_log1p(total + (ones - 1.0f));
#endif

    if (TEAM_ID < rows)
        for (int col = MEMBER; col < cols; col += TEAM) {
            float shifted = x_load(from + col * x_step) - largest;
            y_store(to + col * y_step, LOG != 0 ? shifted - total : exp(shifted) / total);
        }
}
