// Normalises rows of `length` elements: element i of row n is x[kept(n) + reduced(i)], and number
// n * length + i of y. A team makes ROWS rows, VEC elements at a time.
//
// CENTRED   whether the mean is taken off
// ROWS      several rows share the loads of the epilogue's gains and biases
// ONE_ROW   whether a row is one of y's own, rather than several
// HELD      how many vectors each member keeps in registers, so that the row is read once;
//           0 for longer rows, which are read in each of the three passes

#include "team.h"

#if HELD > 0
#define EACH_VECTOR UNROLL for (int slot = turn * HELD, i = MEMBER * VEC; slot < (turn + 1) * HELD; ++slot, i += TEAM * VEC) if (i < length)
#define RELOAD
#else
#define EACH_VECTOR for (int slot = 0, i = MEMBER * VEC; i < length; i += TEAM * VEC)
#define RELOAD x_read(values[slot], kept(OWN_ROW) + reduced(i))
#endif

#if ONE_ROW
#define ROW OWN_ROW
#define COL i
#else
#define ROW DIVIDE(OWN_ROW * length + i, cols)
#define COL MODULO(OWN_ROW * length + i, cols)
#endif

#define EACH_ROW UNROLL for (int turn = 0; turn < ROWS; ++turn)
#define OWN_ROW min(TEAM_ID * ROWS + turn, rows - 1)  // spare teams repeat the last row, to reach the barriers

KERNEL norm(INPUT x, RESULT y, MAP kept, MAP reduced, int rows, int length, int cols, float epsilon) {
    SHARED float scratch[WG];
    float values[ROWS * HELD + 1][VEC];
#if HELD > 0
    EACH_ROW EACH_VECTOR x_read(values[slot], kept(OWN_ROW) + reduced(i))
    y_declare(ROWS * HELD)  // the epilogue's inputs arrive while the row is summed
    EACH_ROW EACH_VECTOR y_fetch(slot, ROW, COL)
#endif

    // Measured from the row's first element, a mean far above the spread costs no digits.
    float origins[ROWS];
    EACH_ROW origins[turn] = CENTRED != 0 ? x_load(kept(OWN_ROW)) : 0.0f;

    EACH_ROW {
        float origin = origins[turn], mean = 0.0f;
#if CENTRED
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

        if (TEAM_ID * ROWS + turn < rows) EACH_VECTOR {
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
}
