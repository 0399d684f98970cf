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

#undef ZERO
#undef ONE
#undef IS_NEGATIVE
#undef SHIFTS_ALL_OUT
#undef INTEGER
#undef INTEGER_BITS
#undef INTEGER_IS_SIGNED
#undef NAMED
#undef to_integer
