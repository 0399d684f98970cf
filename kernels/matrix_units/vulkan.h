// Fragments as Vulkan's cooperative matrices.

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#ifdef BFLOAT_FACTORS
#extension GL_EXT_bfloat16 : require
#define Factor bfloat16_t
#else
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define Factor float16_t
#endif

#define SUBGROUP int(gl_SubgroupID)
#define CHUNKS_OF_PADDING 1

#define Chunk uvec4
#define NO_CHUNK uvec4(0u)
#define LOAD_CHUNK(x, at) x##_by_chunk[(x##_origin + at) >> 3]

#define Left coopmat<Factor, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define Right coopmat<Factor, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define NO_SUMS Sums(0.0f)

#define LOAD_LEFT(left, from, at, pitch) coopMatLoad(left, from, at, pitch, gl_CooperativeMatrixLayoutRowMajor)
#define LOAD_RIGHT(right, from, at, pitch) coopMatLoad(right, from, at, pitch, gl_CooperativeMatrixLayoutColumnMajor)
#define STORE_SUMS(sums, to, at, pitch) coopMatStore(sums, to, at, pitch, gl_CooperativeMatrixLayoutRowMajor)
#define multiply_add coopMatMulAdd
