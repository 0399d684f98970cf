// Functions through the special-function unit, for results that are about to be rounded to fp16.
// Their errors are about 1e-6, which is under a hundredth of that rounding. Each API's prelude defines
// quick_exp2, quick_inverse and quick_div.

FUNCTION float quick_sigmoid(float a) { return quick_inverse(1.0f + quick_exp2(-1.44269504f * a)); }

// erfc(|a|) = 2^(a polynomial), fitted for the least greatest error: 6e-7.
FUNCTION float quick_erf(float a) {
    float size = fabs(a);
    float slope = (((-2.9441569e-3f * size + 0.029590039f) * size - 0.14866563f) * size - 0.91850937f) * size - 1.627889f;
    return copysign(1.0f - quick_exp2(size * slope), a);
}
