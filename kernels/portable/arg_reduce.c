// The position of each row's LARGEST element, or else its smallest. A NaN beats every number, and
// of equals the first wins, or the LAST. A team shares one of a row's `parts`, which take turns along
// it. Where there are several, a second launch gets their `y_values` as x, and their y as `x_places`.

#include "team.h"

#define BEATS(a, b) ((LARGEST != 0 ? (a) > (b) : (a) < (b)) || ((a) != (a) && (b) == (b)))
#define OFFER(value, position)                                                          \
    if (BEATS(value, best) || (!BEATS(best, value) && (position > found) == (LAST != 0))) { \
        best = value;                                                                   \
        found = position;                                                               \
    }
#if x_places_present
#define PLACE(col) to_int(x_places_load(x_places_row(row) + (col) * x_places_step))
#else
#define PLACE(col) (col)
#endif

KERNEL arg_reduce(INPUT x, OPTIONAL x_places, OUTPUT y, OPTIONAL_OUTPUT y_values, int rows, int cols, int parts) {
    SHARED x_type bests[WG];
    SHARED int positions[WG];
    int team = min(TEAM_ID, rows * parts - 1);  // spare teams repeat the last, to reach the barriers
    int row = team / parts, part = team % parts, start = x_row(row), found = PLACE(0);
    x_type best = x_load(start);
    for (int col = part * TEAM + MEMBER; col < cols; col += parts * TEAM) {
        x_type value = x_load(start + col * x_step);
        int place = PLACE(col);
        OFFER(value, place)
    }
#if TEAM > 1
    for (int apart = TEAM / 2; apart > 0; apart /= 2) {
        if (MEMBER >= apart && MEMBER < 2 * apart) {
            bests[LID] = best;
            positions[LID] = found;
        }
        BARRIER();
        int partner = LID + apart * MEMBER_SPACING;
        if (MEMBER < apart) OFFER(bests[partner], positions[partner])
    }
#endif
    if (MEMBER == 0 && TEAM_ID < rows * parts) {
        y_store(y_row(row) + part * y_step, to_int64(found));
#if y_values_present
        y_values_store(y_values_row(row) + part * y_values_step, best);
#endif
    }
}
