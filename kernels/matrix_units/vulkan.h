// fragments.h on VK_KHR_cooperative_matrix.

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#if CHUNK == 16
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#elif defined(BFLOAT_FACTORS)
#extension GL_EXT_bfloat16 : require
#endif

#define factor_f16 float16_t
#define factor_bf16 bfloat16_t
#define factor_s8 int8_t
#define factor_u8 uint8_t
#define sum_f16 float
#define sum_bf16 float
#define sum_s8 int
#define sum_u8 uint

#define SUBGROUP_BARRIER() subgroupBarrier()

#define Left coopmat<JOINED(factor_, FACTOR), gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define Right coopmat<JOINED(factor_, FACTOR), gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>
#define Sums coopmat<JOINED(sum_, FACTOR), gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define NO_SUMS Sums(0)
#define BYTES_OF_ONE Right(1)

#define LOAD_LEFT(left, from, at, pitch) coopMatLoad(left, from, at, pitch, gl_CooperativeMatrixLayoutRowMajor)
#define LOAD_RIGHT(right, from, at, pitch) coopMatLoad(right, from, at, pitch, gl_CooperativeMatrixLayoutColumnMajor)
#define LOAD_RIGHT_BY_ROWS LOAD_LEFT
#define STORE_SUMS(sums, to, at, pitch) coopMatStore(sums, to, at, pitch, gl_CooperativeMatrixLayoutRowMajor)
#define multiply_add coopMatMulAdd

// With no stride, every column is the same.
#define SCALE_ROWS(sums, factors, at) {                                         \
    Sums scales_;                                                               \
    coopMatLoad(scales_, factors, at, 0, gl_CooperativeMatrixLayoutColumnMajor); \
    sums = sums * scales_;                                                      \
}

#ifdef BFLOAT_FACTORS
#define pack_factors(low, high) (bfloat_from_float(low) | bfloat_from_float(high) << 16)
#else
#define pack_factors(low, high) packFloat2x16(f16vec2(low, high))
#endif
