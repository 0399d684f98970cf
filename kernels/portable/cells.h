// What the kernels of recurrent cells share.

#include "gate_functions.h"

#define RNN 0
#define GRU 1
#define LSTM 2

#define CLIPPED(x) (IS_CLIPPED != 0 ? float_min(float_max(x, -CLIP), CLIP) : (x))
#define GATE(x) ACTIVATE0(CLIPPED(x), ALPHA0, BETA0)
#define CANDIDATE(x) ACTIVATE1(CLIPPED(x), ALPHA1, BETA1)

// One unit's step. For each gate the kernel defines PROJECTED, the weighted hidden state
// FED_BACK, and the unit's EXTRA number.
#if CELL == RNN
#define ADVANCE(hidden, cell) { hidden = GATE(PROJECTED(0) + FED_BACK(0)); }
#elif CELL == GRU
#define ADVANCE(hidden, cell) {                                                                              \
    float update = GATE(PROJECTED(0) + FED_BACK(0) + EXTRA(0)), reset = GATE(PROJECTED(1) + FED_BACK(1) + EXTRA(1));   \
    float remembered = (RESETS_FIRST != 0 ? 1.0f : reset) * (FED_BACK(2) + EXTRA(2));                             \
    hidden = ONLY_RESET != 0 ? reset * hidden : (1.0f - update) * CANDIDATE(PROJECTED(2) + remembered) + update * hidden; \
}
#else
#define ADVANCE(hidden, cell) {                                                                              \
    float taken = GATE(PROJECTED(0) + FED_BACK(0) + EXTRA(0) * cell);                                             \
    float kept = COUPLES_GATES != 0 ? 1.0f - taken : GATE(PROJECTED(2) + FED_BACK(2) + EXTRA(2) * cell);          \
    cell = kept * cell + taken * CANDIDATE(PROJECTED(3) + FED_BACK(3));                                           \
    hidden = GATE(PROJECTED(1) + FED_BACK(1) + EXTRA(1) * cell) * ACTIVATE2(cell, ALPHA2, BETA2);                 \
}
#endif
