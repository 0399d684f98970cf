// One pass of a stable merge sort along rows: every `ways` sorted runs of `run` elements become one.
// A thread finds its element's new place by counting, in each other run, those that precede it.
// Only the first `kept` elements of a run matter. The orders hold the elements' original positions.

#define GREATER(a, b) ((a) > (b) || ((a) != (a) && (b) == (b)))  // NaN is the largest
#define PRECEDES(a, b) (DESCENDING != 0 ? GREATER(a, b) : GREATER(b, a))

KERNEL merge(INPUT x, OPTIONAL x_order, OUTPUT y, OUTPUT y_order,
             int rows, int cols, int run, int ways, int kept) {
    int live = min(run, kept), runs = CEIL_DIVIDE(cols, run);
    int place = MODULO(GLOBAL_ID, live), own = MODULO(DIVIDE(GLOBAL_ID, live), runs);
    int row = DIVIDE(GLOBAL_ID, live * runs), col = own * run + place;
    if (row >= rows || col >= cols) return;

    int start = x_row(row), first = own - MODULO(own, ways);
    x_type value = x_load(start + col * x_step);
    for (int other = first; other < min(first + ways, runs); ++other) {
        int low = 0, high = other == own ? 0 : min(live, cols - other * run);
        while (low < high) {
            int middle = DIVIDE(low + high, 2);
            x_type rival = x_load(start + (other * run + middle) * x_step);
            if (other < own ? !PRECEDES(value, rival) : PRECEDES(rival, value)) low = middle + 1;
            else high = middle;
        }
        place += low;
    }
    if (place >= kept) return;
#if x_order_present
    col = x_order_load(x_order_row(row) + col * x_order_step);
#endif
    y_store(y_row(row) + (first * run + place) * y_step, value);
    y_order_store(y_order_row(row) + (first * run + place) * y_order_step, y_order_convert(col));
}
