// One step of a recurrent cell (see gpurt/ops/recurrent.py). A team makes one unit of one sequence:
// it multiplies the hidden state `h` by the unit's weights for every gate, and its first member
// updates the state. A GRU that resets first takes two launches: with ONLY_RESET it makes the reset
// state, which the second gets as `reset_h`.

#include "gate_functions.h"
#include "team.h"

#define RNN 0
#define GRU 1
#define LSTM 2

#define CLIPPED(x) float_min(float_max(x, -CLIP), CLIP)
#define GATE(x) ACTIVATE0(CLIPPED(x), ALPHA0, BETA0)
#define CANDIDATE(x) ACTIVATE1(CLIPPED(x), ALPHA1, BETA1)
#define PROJECTED(gate) projected_load(projected_at(item, gate, unit))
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
#if CELL == RNN
        float hidden = GATE(PROJECTED(0) + sums[0]);
#elif CELL == GRU
        float before = h_load(h_at(item, unit));
        float update = GATE(PROJECTED(0) + sums[0] + EXTRA(0)), reset = GATE(PROJECTED(1) + sums[1] + EXTRA(1));
        float remembered = (reset_h_present != 0 ? 1.0f : reset) * (sums[2] + EXTRA(2));
        float hidden = (1.0f - update) * CANDIDATE(PROJECTED(2) + remembered) + update * before;
        if (ONLY_RESET != 0) hidden = reset * before;
#else
        float cell = c_load(c_at(item, unit));
        float taken = GATE(PROJECTED(0) + sums[0] + EXTRA(0) * cell);
        float kept = COUPLES_GATES != 0 ? 1.0f - taken : GATE(PROJECTED(2) + sums[2] + EXTRA(2) * cell);
        cell = kept * cell + taken * CANDIDATE(PROJECTED(3) + sums[3]);
        float hidden = GATE(PROJECTED(1) + sums[1] + EXTRA(1) * cell) * ACTIVATE2(cell, ALPHA2, BETA2);
        next_c_store(next_c_at(item, unit), cell);
#endif
        next_h_store(next_h_at(item, unit), hidden);
    }
}
