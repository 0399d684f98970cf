// Functions through the special-function unit, for results that are about to be rounded to fp16.
// Their errors are a few 1e-6, which is a hundredth of that rounding. Each API's prelude defines
// quick_exp2, quick_inverse and quick_div.

FUNCTION float quick_sigmoid(float a) { return quick_inverse(1.0f + quick_exp2(-1.44269504f * a)); }

// erf(a) = tanh(an odd polynomial), fitted for the least greatest error: 3e-6.
FUNCTION float quick_erf(float a) {
    float square = a * a;
    float slope = (((9.3041398e-5f * square - 1.1978717e-3f) * square - 1.4334473e-3f) * square + 0.2970016f) * square + 3.2557535f;
    return 1.0f - 2.0f * quick_inverse(1.0f + quick_exp2(a * slope));
}
