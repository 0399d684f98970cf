// Softmax of 8-bit rows in fixed point: see gpurt/ops/fixed_softmax.py. A team makes one row.

#include "team.h"

#define POWER_AT(col) powers_load((largest - x_load(from + (col) * x_step)) * powers_step)

FUNCTION int saturating_add(int a, int b) { return a + min(b, 2147483647 - a); }

KERNEL fixed_softmax(INPUT x, INPUT powers, RESULT y, int rows, int cols) {
    SHARED int scratch[WG];
    int row = min(TEAM_ID, rows - 1);  // spare teams repeat the last row, to reach the barriers
    int from = x_row(row);

    int largest = x_lowest;
    for (int col = MEMBER; col < cols; col += TEAM) largest = max(largest, x_load(from + col * x_step));
    COMBINE_TEAM(largest, int_max, scratch)

    int total = 0;
    for (int col = MEMBER; col < cols; col += TEAM)
        total = saturating_add(total, int_rounding_shift(POWER_AT(col), 12));
    COMBINE_TEAM(total, saturating_add, scratch)

    int zeros = int_leading_zeros(total), shift = 43 - BITS - zeros;
    int inverse = int_fixed_reciprocal(total << (zeros - 1));
    if (TEAM_ID < rows)
        for (int col = MEMBER; col < cols; col += TEAM) {
            int share[VEC];
            share[0] = shift > 31 ? 0 : int_rounding_shift(int_fixed_mul(inverse, POWER_AT(col)), shift);
            y_finish(share, row, col);
        }
}
