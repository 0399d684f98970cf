// The activations of recurrent cells. All take two parameters, whether they need them or not.

#define gate_relu(x, alpha, beta) float_max(x, 0.0f)
#define gate_tanh(x, alpha, beta) float_tanh(x)
#define gate_sigmoid(x, alpha, beta) float_sigmoid(x)
#define gate_affine(x, alpha, beta) (alpha * (x) + beta)
#define gate_leakyrelu(x, alpha, beta) ((x) < 0.0f ? alpha * (x) : (x))
#define gate_thresholdedrelu(x, alpha, beta) ((x) > alpha ? (x) : 0.0f)
#define gate_scaledtanh(x, alpha, beta) (alpha * float_tanh(beta * (x)))
#define gate_hardsigmoid(x, alpha, beta) float_min(float_max(alpha * (x) + beta, 0.0f), 1.0f)
#define gate_elu(x, alpha, beta) ((x) < 0.0f ? alpha * float_expm1(x) : (x))
#define gate_softsign(x, alpha, beta) ((x) / (1.0f + fabs(x)))
#define gate_softplus(x, alpha, beta) float_softplus(x)
