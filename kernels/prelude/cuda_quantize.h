// Rounds steps, adds a zero point, saturates and stores bytes. One instruction does most of that
// for two values. It makes unsigned bytes, so `offset` is the zero point less the type's lowest value.

template <int WIDTH, bool HAS_OFFSET, typename Byte>
FUNCTION void store_quantized(Byte* to, const float* steps, int offset) {
    uint words[WIDTH / 4];
    UNROLL for (int i = 0; i < WIDTH / 4; ++i) {
        int codes[4];
        UNROLL for (int j = 0; j < 4; ++j) {
            // An offset must come after the rounding, which adding 1.5 * 2^23 does.
            const float step = steps[4 * i + j];
            codes[j] = __float2int_rn(HAS_OFFSET ? __fadd_rn(step, 12582912.0f) - (12582912.0f - offset) : step);
        }
        asm("cvt.pack.sat.u8.s32.b32 %0, %2, %1, 0;" : "=r"(words[i]) : "r"(codes[2]), "r"(codes[3]));
        asm("cvt.pack.sat.u8.s32.b32 %0, %2, %1, %0;" : "+r"(words[i]) : "r"(codes[0]), "r"(codes[1]));
        if (Byte(-1) < 0) words[i] ^= 0x80808080u;
    }
    store_vector<WIDTH / 4>((uint*)to, words);
}
