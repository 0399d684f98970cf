// Reduces over any axes: output o combines x[kept(o) + reduced(i)] for i < length.
// A team makes VEC neighbouring outputs. With several `parts`, each takes its share of the terms into
// y[part, ...], for a second launch to finish. A mean divides by `count`.

#include "team.h"

#define SUM 0
#define MEAN 1
#define PROD 2
#define MAX 3
#define MIN 4

#if KIND == MAX
#define COMBINE x_function(max)
#define NEUTRAL x_lowest
#elif KIND == MIN
#define COMBINE x_function(min)
#define NEUTRAL x_highest
#elif KIND == PROD
#define COMBINE x_function(mul)
#define NEUTRAL x_convert(1)
#else
#define COMBINE x_function(add)
#define NEUTRAL x_convert(0)
#endif

KERNEL reduce(INPUT x, RESULT y, MAP kept, MAP reduced, int outputs, int cols, int length,
              int parts, int count) {
    SHARED x_type scratch[WG][VEC];
    int team = min(TEAM_ID, parts * outputs - 1);  // spare teams repeat the last, to reach the barriers
    int first = MODULO(team, outputs) * VEC;
    x_type totals[VEC];
    EACH_LANE totals[lane] = NEUTRAL;
    for (int i = DIVIDE(team, outputs) * TEAM + MEMBER; i < length; i += parts * TEAM) {
        x_type values[VEC];
        x_read(values, kept(first) + reduced(i));
        EACH_LANE totals[lane] = COMBINE(totals[lane], values[lane]);
    }
#if TEAM > 1
    EACH_LANE scratch[LID][lane] = totals[lane];
    for (int apart = TEAM / 2; apart > 0; apart /= 2) {
        BARRIER();
        if (MEMBER < apart) EACH_LANE {
            totals[lane] = COMBINE(totals[lane], scratch[LID + apart * MEMBER_SPACING][lane]);
            scratch[LID][lane] = totals[lane];
        }
    }
#endif
#if KIND == MEAN
    EACH_LANE totals[lane] = x_function(div)(totals[lane], x_convert(count));
#endif
    if (MEMBER == 0 && TEAM_ID == team) y_finish(totals, DIVIDE(team * VEC, cols), MODULO(team * VEC, cols));
}
