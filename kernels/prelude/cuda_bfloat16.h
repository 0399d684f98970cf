// bfloat16 in CUDA. The GPU rounds to it from sm_80 on.

FUNCTION uint pack_bfloats(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return bfloat_from_float(low) | bfloat_from_float(high) << 16;
#endif
}

struct bfloat16 {
    ushort bits;
    bfloat16() = default;
    __device__ bfloat16(float value) : bits(pack_bfloats(value, 0.0f)) {}
    __device__ operator float() const { return float_from_bfloat(bits); }
};

template <int WIDTH> FUNCTION void store_vector(bfloat16* to, const float* values) {
    Vector<bfloat16, WIDTH> wide;
    UNROLL for (int i = 0; i < WIDTH / 2; ++i) wide.pair[i] = pack_bfloats(values[2 * i], values[2 * i + 1]);
    *(decltype(wide.words)*)to = wide.words;
}

#ifdef BFLOAT_FACTORS  // tensor cores would misread halves, so such a kernel must not compile
#define pack_halves use_pack_factors_of_factors_cuh
#endif
