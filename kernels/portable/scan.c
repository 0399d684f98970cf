// Running totals along rows. Each member of a team totals one stretch of its row, then goes over it
// again, starting from the totals of the stretches before.

#include "team.h"

#define SUM 0
#define PROD 1
#define LOG_SUM_EXP 2

#if KIND == LOG_SUM_EXP
FUNCTION float log_add_exp(float a, float b) {
    float largest = float_max(a, b);
    return fabs(largest) == INFINITY ? largest : largest + log1p(exp(-fabs(a - b)));
}
#define COMBINE log_add_exp
#define NEUTRAL (-INFINITY)
#elif KIND == PROD
#define COMBINE x_function(mul)
#define NEUTRAL x_convert(1)
#else
#define COMBINE x_function(add)
#define NEUTRAL x_convert(0)
#endif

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
