// The position of each row's LARGEST element, or else its smallest. A NaN beats every number, and
// of equals the first wins, or the LAST. A team shares a row.

#include "team.h"

#define BEATS(a, b) ((LARGEST != 0 ? (a) > (b) : (a) < (b)) || ((a) != (a) && (b) == (b)))
#define OFFER(value, position)                                                          \
    if (BEATS(value, best) || (!BEATS(best, value) && (position > found) == (LAST != 0))) { \
        best = value;                                                                   \
        found = position;                                                               \
    }

KERNEL arg_reduce(INPUT x, OUTPUT y, int rows, int cols) {
    SHARED x_type bests[WG];
    SHARED int positions[WG];
    int row = min(TEAM_ID, rows - 1);  // spare teams repeat the last, to reach the barriers
    int start = x_row(row), found = 0;
    x_type best = x_load(start);
    for (int col = MEMBER; col < cols; col += TEAM) {
        x_type value = x_load(start + col * x_step);
        OFFER(value, col)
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
    if (MEMBER == 0 && TEAM_ID < rows) y_store(y_row(row), to_int64(found));
}
