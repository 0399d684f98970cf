// Constant weights, read in chunks of 16 bytes. They are floats of 32 or 16 BITS, or codes of 8 or 4
// that stand for (code - zero) * scale, where BLOCK codes along K share a scale and a zero.

#define PER_WORD (32 / BITS)
#define PER_CHUNK (128 / BITS)
#define IS_CODED (BITS < 16)
#define BLOCKS_PER_CHUNK (IS_CODED && BLOCK < PER_CHUNK ? 2 : 1)
#define BLOCK_OF(chunk) DIVIDE((chunk) * PER_CHUNK, BLOCK)
#define MIDDLE_CODE to_float(1 << (BITS - 1))
#define EACH(i, count) UNROLL for (int i = 0; i < (count); ++i)
#define WORD(chunk, i) ((i) == 0 ? (chunk).x : (i) == 1 ? (chunk).y : (i) == 2 ? (chunk).z : (chunk).w)

#if defined(__CUDACC__)
#define Chunk uint4
#define CHUNK_AT(w, index) ((const uint4*)(w))[index]
FUNCTION float half_in(uint word, int i) {
    half value;
    value.bits = word >> 16 * i;
    return value;
}
#elif defined(__OPENCL_VERSION__)
#define Chunk uint4
#define CHUNK_AT(w, index) ((__global const uint4*)(w))[index]
FUNCTION float half_in(uint word, int i) { return vload_half(i, (__private half*)&word); }
#else
#define Chunk uvec4
#define CHUNK_AT(w, index) w##_by_chunk[index]
#define half_in(word, i) unpackHalf2x16(word)[i]
#endif

// Of the floats whose last bit counts 1.
#define UNIT_EXPONENT (150u << 23)

// Weight i of a word, before its scale. `exponent` is UNIT_EXPONENT.
FUNCTION float weight_under(uint exponent, uint word, int i, float zero) {
#if BITS == 32
    return float_from_bits(word);
#elif BITS == 16 && defined(BFLOAT_FACTORS)
    return float_from_bits(i == 0 ? word << 16 : word & 0xffff0000u);
#elif BITS == 16
    return half_in(word, i);
#else
    int at = i * BITS & 15;
    uint bits = (i * BITS < 16 ? word : word >> 16) & ((1u << BITS) - 1u) << at;
#if WHOLE_ZEROS
    // Converting an integer is slow. Under the right exponent, its bits are a float where they lie.
    return float_from_bits(bits | (exponent - (to_uint(at) << 23))) - (to_float(1 << (23 - at)) + zero);
#else
    return to_float(bits >> at) - zero;
#endif
#endif
}

#define weight_in(word, i, zero) weight_under(UNIT_EXPONENT, word, i, zero)
