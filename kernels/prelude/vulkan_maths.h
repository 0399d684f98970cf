// C's maths functions in GLSL. Vulkan's own are missing, undefined at the edges, or as coarse as
// 11 bits. These are good to a few units in the last place. `precise` forbids reordering.

#define PI 3.14159265f
#define LN2_HIGH 0.693145752f  // 15 bits, so that its small multiples are exact
#define LN2_LOW 1.42860677e-6f

#define fabs abs
#define rint roundEven
#define rsqrt inversesqrt

bool isfinite(float x) { return abs(x) < INFINITY; }
bool signbit(float x) { return floatBitsToInt(x) < 0; }
float fmax(float a, float b) { return a > b || isnan(b) ? a : b; }
float fmin(float a, float b) { return a < b || isnan(b) ? a : b; }
float power_of_two(int exponent) { return intBitsToFloat((exponent + 127) << 23); }

float copysign(float size, float signed_) {
    return float_from_bits(bits_from_float(abs(size)) | (bits_from_float(signed_) & 0x80000000u));
}

float c_round(float x) {
    float whole = trunc(x);
    return abs(x - whole) >= 0.5f ? whole + copysign(1.0f, x) : whole;
}

#if DIVIDES_ROUGHLY
#include "division.h"
#endif

// By arithmetic, because a driver may drop a conversion there and back.
float round_to_half(float x) {
    if (abs(x) >= 65520.0f) return copysign(INFINITY, x);
    int last_place = max(int(bits_from_float(abs(x)) >> 23) - 127, -14) - 10;
    return roundEven(x * power_of_two(-last_place)) * power_of_two(last_place);
}

float c_exp(float x) {
    float bounded = clamp(x, -110.0f, 90.0f), twos = roundEven(bounded * 1.44269504f);
    precise float rest = fma(twos, -LN2_LOW, fma(twos, -LN2_HIGH, bounded));
    int some = int(twos) >> 1;
    precise float power = exp(rest) * power_of_two(some) * power_of_two(int(twos) - some);
    return isnan(x) ? x : power;
}

float expm1(float x) {
    float series = 1.0f;
    UNROLL for (int n = 8; n > 1; --n) series = 1.0f + series * x * (1.0f / float(n));
    return abs(x) < 0.5f ? x * series : c_exp(x) - 1.0f;
}

// x + sign x^3 / 3 + x^5 / 5 + ...: atanh with a sign of 1 and atan with -1, for |x| < 0.42.
float odd_series(float x, float sign_) {
    float series = 0.0f;
    UNROLL for (int n = 17; n > 1; n -= 2) series = (series + 1.0f / float(n)) * (sign_ * x * x);
    return x + x * series;
}

float c_log(float x) {
    if (!(x > 0.0f && x < INFINITY)) return x == 0.0f ? -INFINITY : x < 0.0f ? NAN : x;
    int twos;
    float near_one = frexp(x, twos);
    if (near_one < 0.70710678f) { near_one *= 2.0f; --twos; }
    float rest = 2.0f * odd_series((near_one - 1.0f) / (near_one + 1.0f), 1.0f);
    precise float sum = fma(float(twos), LN2_HIGH, fma(float(twos), LN2_LOW, rest));
    return sum;
}

float log1p(float x) {
    if (abs(x) < 0.5f) return 2.0f * odd_series(x / (2.0f + x), 1.0f);
    return c_log(1.0f + x);
}

float c_pow(float base, float exponent) {
    bool whole = exponent == trunc(exponent);
    if (whole && abs(exponent) <= 16.0f) {
        float power = 1.0f;
        for (int left = int(abs(exponent)); left > 0; left >>= 1, base *= base)
            if ((left & 1) != 0) power *= base;
        return exponent < 0.0f ? 1.0f / power : power;
    }
    if (base == 1.0f || (base == -1.0f && isinf(exponent))) return 1.0f;
    if (base < 0.0f && !whole && !isinf(base)) return NAN;
    float size = base == 2.0f && whole && abs(exponent) < 127.0f
        ? power_of_two(int(exponent)) : c_exp(exponent * c_log(abs(base)));
    return fract(exponent * 0.5f) == 0.5f ? copysign(size, base) : size;
}

// Exact: the remainder of the significands, a few bits of the exponents' difference at a time.
float fmod(float a, float b) {
    if (!isfinite(a) || isnan(b) || b == 0.0f) return NAN;
    if (abs(a) < abs(b)) return a;
    int a_twos, b_twos;
    uint64_t rest = uint64_t(frexp(abs(a), a_twos) * 16777216.0f);
    uint64_t divisor = uint64_t(frexp(abs(b), b_twos) * 16777216.0f);
    for (int apart = a_twos - b_twos; apart >= 0; apart -= 32) rest = (rest << min(apart, 32)) % divisor;
    return copysign(ldexp(float(uint(rest)), b_twos - 24), a);
}

float c_tanh(float x) {
    float grown = expm1(2.0f * abs(x));
    return copysign(abs(x) > 10.0f ? 1.0f : grown / (grown + 2.0f), x);
}

float c_cosh(float x) {
    float root = c_exp(0.5f * abs(x));
    precise float sum = 0.5f * root * root + 0.5f * c_exp(-abs(x));
    return sum;
}

float c_sinh(float x) { return c_tanh(x) * c_cosh(x); }

float c_atanh(float x) {
    return abs(x) > 1.0f ? NAN : copysign(0.5f * log1p(2.0f * abs(x) / (1.0f - abs(x))), x);
}

float c_asinh(float x) {
    if (abs(x) > 1e8f) return copysign(c_log(abs(x)) + 0.693147181f, x);
    return copysign(log1p(abs(x) + x * x / (1.0f + sqrt(1.0f + x * x))), x);
}

float c_acosh(float x) {
    if (x > 1e8f) return c_asinh(x);
    precise float beyond = x - 1.0f;
    return x < 1.0f ? NAN : log1p(beyond + sqrt(beyond * (x + 1.0f)));
}

// Near 0 the Taylor series; elsewhere Abramowitz and Stegun's formula 7.1.26.
float erf(float x) {
    float square = x * x, t = 1.0f / (1.0f + 0.3275911f * abs(x));
    float near = 1.12837917f + square * (-0.376126389f + square * (0.112837917f + square
        * (-0.0268661706f + square * (0.00522397763f + square * -0.000854832702f))));
    float tail = t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t
        * (-1.453152027f + t * 1.061405429f))));
    return abs(x) < 0.5f ? x * near : copysign(1.0f - tail * exp(-square), x);
}

// sin(|x| + quarters * pi / 2). The angle is reduced in turns, as a 64-bit fraction, so that
// large arguments lose nothing.
float shifted_sine(float x, int quarters) {
    if (!isfinite(x)) return NAN;
    float angle = abs(x);
    if (angle > 0.25f * PI) {
        const uint64_t turns_per_radian[4] = {  // the binary digits of 1 / (2 pi)
            0ul, 0x28be60db9391054aul, 0x7f09d5f47d4d3770ul, 0x36d8a5664f10e410ul};
        uint bits = bits_from_float(angle);
        int skipped = int(bits >> 23) - 150 + 64, word = skipped >> 6, shift = skipped & 63;
        uint64_t digits = turns_per_radian[word] << shift | turns_per_radian[word + 1] >> 1 >> (63 - shift);
        uint64_t turn = digits * uint64_t((bits & 0x7fffffu) | 0x800000u);
        quarters += int((turn + (1ul << 61)) >> 62);
        angle = float(int64_t(turn << 2)) * (0.5f * PI / 18446744073709551616.0f);
    }
    bool cosine = (quarters & 1) != 0;
    float series = 1.0f;
    UNROLL for (int n = 10; n > 0; n -= 2)
        series = 1.0f - series * angle * angle * (cosine ? 1.0f / float(n * (n - 1)) : 1.0f / float(n * (n + 1)));
    return (cosine ? series : series * angle) * ((quarters & 2) != 0 ? -1.0f : 1.0f);
}

float c_sin(float x) { return shifted_sine(x, signbit(x) ? 2 : 0); }
float c_cos(float x) { return shifted_sine(x, 1); }
float c_tan(float x) { return c_sin(x) / c_cos(x); }

float c_atan(float x) {
    float size = abs(x);
    float angle = size > 2.41421356f ? 0.5f * PI - odd_series(1.0f / size, -1.0f)
        : size > 0.41421356f ? 0.25f * PI + odd_series((size - 1.0f) / (size + 1.0f), -1.0f)
        : odd_series(size, -1.0f);
    return copysign(angle, x);
}

float c_asin(float x) {
    precise float cosine = sqrt((1.0f - x) * (1.0f + x));
    return c_atan(x / cosine);
}

float c_acos(float x) { return abs(x) > 1.0f ? NAN : 2.0f * c_atan(sqrt((1.0f - x) / (1.0f + x))); }

#undef PI
#define round c_round
#define exp c_exp
#define log c_log
#define pow c_pow
#define sin c_sin
#define cos c_cos
#define tan c_tan
#define asin c_asin
#define acos c_acos
#define atan c_atan
#define sinh c_sinh
#define cosh c_cosh
#define tanh c_tanh
#define asinh c_asinh
#define acosh c_acosh
#define atanh c_atanh
