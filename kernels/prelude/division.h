// Division that rounds as IEEE does, which quantising needs, for devices whose own may be a few
// units off. The remainder is found in integers, because `fma` need not be fused.

#define HAS_FLOAT_DIV
FUNCTION float float_div(float a, float b) {
    uint a_bits = bits_from_float(a), b_bits = bits_from_float(b);
    uint a_twos = a_bits >> 23 & 0xffu, b_twos = b_bits >> 23 & 0xffu;
    uint top = (a_bits & 0x7fffffu) | 0x800000u, bottom = (b_bits & 0x7fffffu) | 0x800000u;
    int twos = to_int(a_twos) - to_int(b_twos) + 127;
    if (top < bottom) { top <<= 1; --twos; }

    // The quotient's 24 bits: a guess, a correction from its remainder, and the rounding.
    float reciprocal = 1.0f / to_float(bottom);
    uint digits = to_uint(to_float(top) * reciprocal * 8388608.0f);
    digits += to_uint(to_int(rint(to_float(to_int((top << 23) - digits * bottom)) * reciprocal)));
    int twice_rest = 2 * to_int((top << 23) - digits * bottom);
    digits += to_uint(to_int(twice_rest > to_int(bottom)) - to_int(twice_rest < -to_int(bottom)));

    uint size = twos > 254 ? 0x7f800000u : (to_uint(twos - 1) << 23) + digits;
    if (a_twos - 1u < 254u && b_twos - 1u < 254u && twos > 0)
        return float_from_bits(size | ((a_bits ^ b_bits) & 0x80000000u));
    // Zeros, subnormals, infinities and NaNs. The reciprocal of a huge divisor would vanish.
    float scale = fabs(b) > 1e37f ? 0.0078125f : 1.0f;
    return (a * scale) / (b * scale);
}

// Such a device's square root is as rough, and is mended in the same way.
FUNCTION float float_sqrt(float a) {
    uint bits = bits_from_float(a), twos = bits >> 23;
    uint square = ((bits & 0x7fffffu) | 0x800000u) << (~twos & 1u);  // over an even power of two
    float root = sqrt(to_float(square) * 8388608.0f);
    uint digits = to_uint(root);
    digits += to_uint(to_int(rint(to_float(to_int((square << 23) - digits * digits)) * 0.5f / root)));
    int rest = to_int((square << 23) - digits * digits);
    digits += to_uint(to_int(rest > to_int(digits)) - to_int(rest <= -to_int(digits)));
    return twos - 1u < 254u ? float_from_bits(((twos + 125u) >> 1 << 23) + digits) : sqrt(a);
}
