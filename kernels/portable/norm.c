// Normalises rows of `length` elements: element i of row n is x[kept(n) + reduced(i)], and number
// n * length + i of y. A team makes one row, VEC elements at a time.
//
// CENTRED   whether the mean is taken off
// ONE_ROW   whether a row is one of y's own, rather than several
// HELD      how many vectors each member keeps in registers, so that the row is read once;
//           0 for longer rows, which are read in each of the three passes

#include "team.h"

#if HELD > 0
#define EACH_VECTOR UNROLL for (int slot = 0, i = MEMBER * VEC; slot < HELD; ++slot, i += TEAM * VEC) if (i < length)
#define RELOAD
#else
#define EACH_VECTOR for (int slot = 0, i = MEMBER * VEC; i < length; i += TEAM * VEC)
#define RELOAD x_read(values[slot], from + reduced(i))
#endif

#if ONE_ROW
#define ROW own_row
#define COL i
#else
#define ROW DIVIDE(own_row * length + i, cols)
#define COL MODULO(own_row * length + i, cols)
#endif

KERNEL norm(INPUT x, RESULT y, MAP kept, MAP reduced, int rows, int length, int cols, float epsilon) {
    SHARED float scratch[WG];
    int own_row = min(TEAM_ID, rows - 1);  // spare teams repeat the last row, to reach the barriers
    int from = kept(own_row);
    float values[HELD + 1][VEC];
#if HELD > 0
    EACH_VECTOR x_read(values[slot], from + reduced(i))
    y_declare(HELD)  // the epilogue's inputs arrive while the row is summed
    EACH_VECTOR y_fetch(slot, ROW, COL)
#endif

    // Measured from the row's first element, a mean far above the spread costs no digits.
    float origin = 0.0f, mean = 0.0f;
#if CENTRED
    origin = x_load(from);
    EACH_VECTOR {
        RELOAD
        EACH_LANE mean += values[slot][lane] - origin;
    }
    COMBINE_TEAM(mean, float_add, scratch)
    mean /= to_float(length);
#endif

    float squares = 0.0f;
    EACH_VECTOR {
        RELOAD
        EACH_LANE {
            float deviation = values[slot][lane] - origin - mean;
            squares += deviation * deviation;
        }
    }
    COMBINE_TEAM(squares, float_add, scratch)
    float gain = 1.0f / sqrt(squares / to_float(length) + epsilon);

    if (TEAM_ID < rows) EACH_VECTOR {
        RELOAD
        float normalised[VEC];
        EACH_LANE normalised[lane] = (values[slot][lane] - origin - mean) * gain;
#if HELD > 0
        y_emit(normalised, slot, ROW, COL)
#else
        y_finish(normalised, ROW, COL)
#endif
    }
}
