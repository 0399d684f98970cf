// What the kernels of recurrent cells share. The activations all take two parameters, whether they need them or not.

#define gate_relu(x, alpha, beta) float_max(x, 0.0f)
#define gate_tanh(x, alpha, beta) float_tanh(x)
#define gate_sigmoid(x, alpha, beta) float_sigmoid(x)
#define gate_quick_tanh(x, alpha, beta) (2.0f * quick_sigmoid(2.0f * (x)) - 1.0f)
#define gate_quick_sigmoid(x, alpha, beta) quick_sigmoid(x)
#define gate_affine(x, alpha, beta) (alpha * (x) + beta)
#define gate_leakyrelu(x, alpha, beta) ((x) < 0.0f ? alpha * (x) : (x))
#define gate_thresholdedrelu(x, alpha, beta) ((x) > alpha ? (x) : 0.0f)
#define gate_scaledtanh(x, alpha, beta) (alpha * float_tanh(beta * (x)))
#define gate_hardsigmoid(x, alpha, beta) float_min(float_max(alpha * (x) + beta, 0.0f), 1.0f)
#define gate_elu(x, alpha, beta) ((x) < 0.0f ? alpha * float_expm1(x) : (x))
#define gate_softsign(x, alpha, beta) ((x) / (1.0f + fabs(x)))
#define gate_softplus(x, alpha, beta) float_softplus(x)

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
