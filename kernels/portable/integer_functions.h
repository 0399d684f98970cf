// The scalar functions of gpurt/ops/functions.py, for integers. It is included once for each type
// in use: INTEGER is the type, and NAMED(add) gives int_add, uint_add, int64_add or uint64_add.

#define ZERO to_integer(0)
#define ONE to_integer(1)

FUNCTION INTEGER NAMED(add)(INTEGER a, INTEGER b) { return a + b; }
FUNCTION INTEGER NAMED(sub)(INTEGER a, INTEGER b) { return a - b; }
FUNCTION INTEGER NAMED(mul)(INTEGER a, INTEGER b) { return a * b; }
FUNCTION INTEGER NAMED(neg)(INTEGER a) { return ZERO - a; }
FUNCTION INTEGER NAMED(min)(INTEGER a, INTEGER b) { return a < b ? a : b; }
FUNCTION INTEGER NAMED(max)(INTEGER a, INTEGER b) { return a > b ? a : b; }
FUNCTION INTEGER NAMED(masked)(INTEGER a, int mask) { return a & to_integer(to_int64(mask)); }
FUNCTION INTEGER NAMED(bit_and)(INTEGER a, INTEGER b) { return a & b; }
FUNCTION INTEGER NAMED(bit_or)(INTEGER a, INTEGER b) { return a | b; }
FUNCTION INTEGER NAMED(bit_xor)(INTEGER a, INTEGER b) { return a ^ b; }
FUNCTION int NAMED(equal)(INTEGER a, INTEGER b) { return to_int(a == b); }
FUNCTION int NAMED(less)(INTEGER a, INTEGER b) { return to_int(a < b); }
FUNCTION int NAMED(less_equal)(INTEGER a, INTEGER b) { return to_int(a <= b); }

#if INTEGER_IS_SIGNED
#define IS_NEGATIVE(a) ((a) < ZERO)
#else
#define IS_NEGATIVE(a) false
#endif

FUNCTION INTEGER NAMED(abs)(INTEGER a) { return IS_NEGATIVE(a) ? ZERO - a : a; }
FUNCTION INTEGER NAMED(sign)(INTEGER a) { return IS_NEGATIVE(a) ? ZERO - ONE : to_integer(a != ZERO); }

// Dividing by 0 gives 0, and dividing the lowest value by -1 wraps. Neither may trap on a CPU.
FUNCTION INTEGER NAMED(div)(INTEGER a, INTEGER b) {
    if (b == ZERO) return ZERO;
    return IS_NEGATIVE(b) && b == ZERO - ONE ? ZERO - a : a / b;
}

FUNCTION INTEGER NAMED(rem)(INTEGER a, INTEGER b) { return b == ZERO ? ZERO : a - NAMED(div)(a, b) * b; }

FUNCTION INTEGER NAMED(mod)(INTEGER a, INTEGER b) {
    INTEGER rest = NAMED(rem)(a, b);
    return rest != ZERO && IS_NEGATIVE(rest) != IS_NEGATIVE(b) ? rest + b : rest;
}

FUNCTION INTEGER NAMED(pow)(INTEGER base, INTEGER exponent) {
    if (IS_NEGATIVE(exponent) && NAMED(abs)(base) != ONE) return ZERO;
    INTEGER power = ONE;
    for (INTEGER left = NAMED(abs)(exponent); left > ZERO; left = left >> 1) {
        if ((left & ONE) != ZERO) power *= base;
        base *= base;
    }
    return power;
}

#define SHIFTS_ALL_OUT(count) (IS_NEGATIVE(count) || (count) >= to_integer(INTEGER_BITS))

FUNCTION INTEGER NAMED(shift_left)(INTEGER a, INTEGER count) {
    return SHIFTS_ALL_OUT(count) ? ZERO : a << count;
}

FUNCTION INTEGER NAMED(shift_right)(INTEGER a, INTEGER count) {
    if (SHIFTS_ALL_OUT(count)) return IS_NEGATIVE(a) ? ZERO - ONE : ZERO;
    return a >> count;
}

#if INTEGER_IS_SIGNED && INTEGER_BITS == 32
FUNCTION int int_fixed_mul(int a, int b) {
#ifdef __CUDACC__
    return to_int((to_int64(a) * b + (1 << 30)) >> 31);  // one wide multiply-add and one shift
#else
    uint low = to_uint(a) * to_uint(b);
    return to_int(to_uint(multiply_high(a, b)) * 2u + (((low >> 30) + 1u) >> 1));
#endif
}

FUNCTION int int_fixed_reciprocal(int a) {
    a = max(a, 1 << 30);
    int estimate = 1515870810 + int_fixed_mul(a, -1010580540);  // 48/17 - 32/17 a, times 2^29
    UNROLL for (int round_ = 0; round_ < 3; ++round_)
        estimate += 4 * int_fixed_mul(estimate, (1 << 29) - int_fixed_mul(a, estimate));
    return estimate < (1 << 30) ? 2 * estimate : 2147483647;
}

FUNCTION int int_rounding_shift(int a, int count) {
    int mask = to_int((1u << count) - 1u);
    return (a >> count) + to_int((a & mask) > (mask >> 1) - (a >> 31));
}

FUNCTION int int_leading_zeros(int a) {
    int zeros = 32;
    uint left = to_uint(a);
    UNROLL for (int bits = 16; bits > 0; bits /= 2)
        if ((left >> bits) != 0u) { zeros -= bits; left = left >> bits; }
    return zeros - to_int(left);
}
#endif

#if INTEGER_BITS == 64
// a * b / 2^64, from products of 32-bit halves.
FUNCTION uint64 NAMED(mul_high)(uint64 a, uint64 b) {
    uint64 a_low = to_uint64(to_uint(a)), b_low = to_uint64(to_uint(b));
    uint64 middle = (a >> 32) * b_low + (a_low * b_low >> 32);
    uint64 other = a_low * (b >> 32) + to_uint64(to_uint(middle));
    return (a >> 32) * (b >> 32) + (middle >> 32) + (other >> 32);
}
#endif

#if INTEGER_BITS == 64 && !INTEGER_IS_SIGNED
FUNCTION uint64 uint64_wide_sqrt(uint64 high, uint64 low) {
    uint64 root = ZERO;
    for (int bit = 63; bit >= 0; --bit) {
        uint64 tried = root | (ONE << bit), square = uint64_mul_high(tried, tried);
        if (square < high || (square == high && tried * tried <= low)) root = tried;
    }
    return root;
}
#endif

#if INTEGER_BITS == 64 && INTEGER_IS_SIGNED
// 2^(log2(base) * exponent / 2^56). A fraction has 64 bits, and a mantissa 63 after its leading 1.
FUNCTION int64 int64_fixed_pow(int64 base, int64 exponent) {
    if (base <= ONE || exponent < ZERO) return to_int64(base == ONE);
    uint64 unit = to_uint64(1) << 63, mantissa = to_uint64(base), log_fraction = to_uint64(0);
    int log_whole = 63;
    for (; mantissa < unit; mantissa = mantissa << 1) --log_whole;
    for (int bit = 63; bit >= 0; --bit) {  // squaring doubles a logarithm, which shows its next bit
        mantissa = int64_mul_high(mantissa, mantissa);
        if (mantissa >= unit) log_fraction |= to_uint64(1) << bit;
        else mantissa = mantissa << 1;
    }

    uint64 factor = to_uint64(exponent), times = to_uint64(log_whole);
    uint64 low = factor * times + int64_mul_high(factor, log_fraction);  // in units of 2^-56
    uint64 high = int64_mul_high(factor, times) + to_uint64(low < factor * times);
    int whole = to_int((high << 8) | (low >> 56));
    if (whole >= 63) return to_int64(unit - to_uint64(1));
    uint64 fraction = (low << 8) | (factor * log_fraction >> 56);

    uint64 ln2 = (to_uint64(0xb17217f7u) << 32) | to_uint64(0xd1cf79abu);
    uint64 x = int64_mul_high(fraction, ln2), series = unit;
    for (int n = 20; n > 0; --n) series = unit + int64_mul_high(series, x) / to_uint64(n);
    // Rounding to 53 bits first keeps a whole result, such as 9^0.5, from falling just short.
    return to_int64((((series >> 1) + to_uint64(512)) >> 10 << 10) >> (62 - whole));
}
#endif

#undef ZERO
#undef ONE
#undef IS_NEGATIVE
#undef SHIFTS_ALL_OUT
#undef INTEGER
#undef INTEGER_BITS
#undef INTEGER_IS_SIGNED
#undef NAMED
#undef to_integer
