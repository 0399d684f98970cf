// Reduces over any axes: output o combines x[kept(o) + reduced(i)] for i < length.
// A team makes VEC neighbouring outputs. With several `parts`, each takes its share of the terms into
// y[part, ...], for a second launch to finish. A mean divides by `count`.
// With a `centre`, the terms are measured from centre[centre_of(o)], and then perhaps SQUARED.

#include "combine.h"
#include "team.h"

KERNEL reduce(INPUT x, OPTIONAL centre, RESULT y, MAP kept, MAP reduced, MAP centre_of,
              int outputs, int cols, int length, int parts, int count) {
    SHARED x_type scratch[WG][VEC];
    int team = min(TEAM_ID, parts * outputs - 1);  // spare teams repeat the last, to reach the barriers
    int first = MODULO(team, outputs) * VEC;
    x_type totals[VEC];
    EACH_LANE totals[lane] = NEUTRAL;
#if centre_present
    x_type centres[VEC];
    centre_read(centres, centre_of(first));
#endif
    for (int i = DIVIDE(team, outputs) * TEAM + MEMBER; i < length; i += parts * TEAM) {
        x_type values[VEC];
        x_read(values, kept(first) + reduced(i));
#if centre_present
        EACH_LANE values[lane] -= centres[lane];
#endif
#if SQUARED
        EACH_LANE values[lane] *= values[lane];
#endif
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
