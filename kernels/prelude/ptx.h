// What NVIDIA's inline PTX gives to CUDA and to its OpenCL alike. PTX_ARCH is the compute capability.

#define LANES_PER_SUBGROUP 32

FUNCTION float quick_exp2(float a) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
    return a;
}
FUNCTION float quick_inverse(float a) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
    return a;
}

FUNCTION uint pack_halves(float low, float high) {
    uint pair;
#if PTX_ARCH >= 80
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
    asm("{ .reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }" : "=r"(pair) : "f"(low), "f"(high));
#endif
    return pair;
}

#if PTX_ARCH >= 80
#define HAS_NAN_MIN_MAX
FUNCTION float float_max(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
FUNCTION float float_min(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif
