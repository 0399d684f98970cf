// Running totals along rows. Each member of a team totals one stretch of its row, then goes over it
// again, starting from the totals of the stretches before.

#include "combine.h"
#include "team.h"

KERNEL scan(INPUT x, OUTPUT y, int rows, int cols) {
    SHARED x_type totals[WG];
    int row = min(TEAM_ID, rows - 1);  // spare teams repeat the last, to reach the barrier
    int from = x_row(row), to = y_row(row);
    int first = MEMBER * CEIL_DIVIDE(cols, TEAM), end = min(first + CEIL_DIVIDE(cols, TEAM), cols);
    x_type running = NEUTRAL;
#if TEAM > 1
    x_type total = NEUTRAL;
    for (int col = first; col < end; ++col) total = COMBINE(total, x_load(from + col * x_step));
    totals[LID] = total;
    BARRIER();
    for (int back = MEMBER; back > 0; --back) running = COMBINE(running, totals[LID - back * MEMBER_SPACING]);
#endif
    if (TEAM_ID < rows)
        for (int col = first; col < end; ++col) {
            running = COMBINE(running, x_load(from + col * x_step));
            y_store(to + col * y_step, running);
        }
}
