// The scalar functions of gpurt/ops/functions.py, for floats. Truth values are the ints 0 and 1.

#define float_add(a, b) ((a) + (b))
#define float_sub(a, b) ((a) - (b))
#define float_mul(a, b) ((a) * (b))
#ifndef HAS_FLOAT_DIV
#define float_div(a, b) ((a) / (b))
#define float_sqrt sqrt
#endif
#define float_neg(a) (-(a))
#define float_reciprocal(a) (1.0f / (a))
#define float_equal(a, b) to_int((a) == (b))
#define float_less(a, b) to_int((a) < (b))
#define float_less_equal(a, b) to_int((a) <= (b))
#define float_isnan(a) to_int(isnan(a))
#define float_isinf(a) to_int(fabs(a) == INFINITY)

#define float_abs fabs
#define float_exp exp
#define float_expm1 expm1
#define float_log log
#define float_log1p log1p
#define float_tanh tanh
#define float_erf erf
#define float_sin sin
#define float_cos cos
#define float_tan tan
#define float_asin asin
#define float_acos acos
#define float_atan atan
#define float_sinh sinh
#define float_cosh cosh
#define float_asinh asinh
#define float_acosh acosh
#define float_atanh atanh
#define float_floor floor
#define float_ceil ceil
#define float_round rint
#define float_trunc trunc
#define float_rem fmod

#ifndef HAS_NAN_MIN_MAX
// Unlike fmax and fmin these pass NaN on, so a ReLU hides no fault.
FUNCTION float float_max(float a, float b) { return a > b || isnan(a) ? a : b; }
FUNCTION float float_min(float a, float b) { return a < b || isnan(a) ? a : b; }
#endif

FUNCTION float float_sign(float a) { return a > 0.0f ? 1.0f : a < 0.0f ? -1.0f : a; }
FUNCTION float float_round_away(float a) { return trunc(a + (a < 0.0f ? -0.49999997f : 0.49999997f)); }

// Adding 1.5 * 2^23 rounds into the low bits, at four times the rate of a GPU's conversions.
#define float_nearest_int(a) (to_int(bits_from_float((a) + 12582912.0f)) - 0x4b400000)

// A product that is already a fused multiply-add cannot be fused with the addition after it.
#define float_strict_mul(a, b) fma(a, b, 0.0f)
#define float_strict_div float_div

FUNCTION float float_sigmoid(float a) { return 1.0f / (1.0f + exp(-a)); }
FUNCTION float float_softplus(float a) { return float_max(a, 0.0f) + log1p(exp(-fabs(a))); }

FUNCTION float float_pow(float base, float exponent) {
    if (exponent == 2.0f) return base * base;
    if (exponent == 3.0f) return base * base * base;
    return pow(base, exponent);
}

FUNCTION float float_mod(float a, float b) {
    float rest = fmod(a, b);
    return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

// `mask` is all ones or all zeros.
FUNCTION float float_masked(float a, int mask) { return float_from_bits(bits_from_float(a) & to_uint(mask)); }
