// One step of a recurrent cell (see gpurt/ops/recurrent.py). A team makes one unit of one sequence:
// it multiplies the hidden state `h` by the unit's weights for every gate, and its first member
// updates the state. A GRU that resets first takes two launches: with ONLY_RESET it makes the reset
// state, which the second gets as `reset_h`.

#include "cells.h"
#include "team.h"

#define PROJECTED(gate) projected_load(projected_at(item, gate, unit))
#define FED_BACK(gate) sums[gate]
#define EXTRA(gate) extra_load(extra_at(gate, unit))

KERNEL recurrent(INPUT projected, INPUT w, INPUT extra, INPUT h, OPTIONAL c, OPTIONAL reset_h,
                 OUTPUT next_h, OPTIONAL_OUTPUT next_c, int batch, int units) {
    SHARED float scratch[WG];
    int job = min(TEAM_ID, batch * units - 1);  // spare teams repeat the last, to reach the barriers
    int item = MODULO(job, batch), unit = DIVIDE(job, batch);

    float sums[GATES];
    UNROLL for (int gate = 0; gate < GATES; ++gate) sums[gate] = 0.0f;
    for (int k = MEMBER; k < units; k += TEAM) {
        UNROLL for (int gate = 0; gate < GATES; ++gate) {
            float state = h_load(h_at(item, k));
#if reset_h_present
            if (gate == 2) state = reset_h_load(reset_h_at(item, k));
#endif
            sums[gate] += state * w_load(w_at(gate, unit, k));
        }
    }
    UNROLL for (int gate = 0; gate < GATES; ++gate) {
        COMBINE_TEAM(sums[gate], float_add, scratch)
    }

    if (MEMBER == 0 && TEAM_ID < batch * units) {
        float hidden = h_load(h_at(item, unit)), cell = 0.0f;
#if c_present
        cell = c_load(c_at(item, unit));
#endif
        ADVANCE(hidden, cell)
#if next_c_present
        next_c_store(next_c_at(item, unit), cell);
#endif
        next_h_store(next_h_at(item, unit), hidden);
    }
}
