// The portable dialect in GLSL. Types of 8 and 16 bits are storage only.

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require
#if HAS_FP16_ARITHMETIC
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif

// SignedZeroInfNanPreserve for 32 bits: without it a driver may assume that all floats are finite.
spirv_execution_mode(capabilities = [4466], 4461, 32);
// RoundingModeRTE for 16 bits: without it a conversion may round towards zero. On a device that
// lacks it, values are rounded first, so that the conversion is exact.
#if HAS_FP16_RTE
spirv_execution_mode(capabilities = [4467], 4462, 16);
#define BEFORE_HALF float
#else
#define BEFORE_HALF round_to_half
#endif
layout(local_size_x = WG) in;

#define int64 int64_t
#define uint64 uint64_t
#define float4 vec4
#define int4 ivec4

#define FUNCTION
#define SHARED shared
#define UNROLL [[unroll]]
#define NO_UNROLL [[dont_unroll]]
#define BARRIER() barrier()
#define LID int(gl_LocalInvocationID.x)
#define GROUP_ID int(gl_WorkGroupID.y * WORKGROUPS_PER_ROW + gl_WorkGroupID.x)

#define to_float(value) float(value)
#define to_int(value) int(value)
#define to_uint(value) uint(value)
#define to_int64(value) int64_t(value)
#define to_uint64(value) uint64_t(value)
#define float_from_bits(bits) uintBitsToFloat(bits)
#define bits_from_float(value) floatBitsToUint(value)
#define INFINITY float_from_bits(0x7f800000u)
#define NAN float_from_bits(0x7fc00000u)

int multiply_high(int a, int b) { int high, low; imulExtended(a, b, high, low); return high; }
uint multiply_high(uint a, uint b) { uint high, low; umulExtended(a, b, high, low); return high; }

#include "vulkan_maths.h"
#define quick_exp2 exp2
#define quick_inverse(a) (1.0f / (a))
#define quick_div(a, b) ((a) / (b))
#include "quick.h"

// A tensor x is bound as arrays of 1, 2 and 4 elements, and of 16 bytes. It starts at element
// x_origin. x_narrowN is the type of N elements in memory, and x_wideN has at least 32 bits for each.
#define BIND(slot, kind, x)                                                      \
    layout(binding = slot) restrict kind x##_block1 { x##_narrow1 x##_by1[]; };  \
    layout(binding = slot) restrict kind x##_block2 { x##_narrow2 x##_by2[]; };  \
    layout(binding = slot) restrict kind x##_block4 { x##_narrow4 x##_by4[]; };  \
    layout(binding = slot) restrict kind x##_chunks { uvec4 x##_by_chunk[]; };

#define SHIFT(x)  // x_origin is x_shift
#define LOAD(storage, type, x, at) type(x##_wide1(x##_by1[x##_origin + at]))
#define STORE(storage, type, x, at, value) x##_by1[x##_origin + at] = storage(x##_wide1(type(value)))

#define LOAD_VECTOR(storage, type, x, at, width, values)                            \
    if (width == 2) {                                                               \
        x##_wide2 wide_ = x##_wide2(x##_by2[(x##_origin + at) >> 1]);               \
        UNROLL for (int i_ = 0; i_ < 2; ++i_) (values)[i_] = type(wide_[i_]);       \
    } else UNROLL for (int part_ = 0; part_ < width / 4; ++part_) {                 \
        x##_wide4 wide_ = x##_wide4(x##_by4[((x##_origin + at) >> 2) + part_]);     \
        UNROLL for (int i_ = 0; i_ < 4; ++i_) (values)[4 * part_ + i_] = type(wide_[i_]); \
    }
#define STORE_CONVERTED(convert, x, at, width, values)                              \
    if (width == 2) {                                                               \
        x##_wide2 wide_;                                                            \
        UNROLL for (int i_ = 0; i_ < 2; ++i_) wide_[i_] = convert((values)[i_]);    \
        x##_by2[(x##_origin + at) >> 1] = x##_narrow2(wide_);                       \
    } else UNROLL for (int part_ = 0; part_ < width / 4; ++part_) {                 \
        x##_wide4 wide_;                                                            \
        UNROLL for (int i_ = 0; i_ < 4; ++i_) wide_[i_] = convert((values)[4 * part_ + i_]); \
        x##_by4[((x##_origin + at) >> 2) + part_] = x##_narrow4(wide_);             \
    }
#define STORE_VECTOR(storage, type, x, at, width, values) STORE_CONVERTED(x##_wide1, x, at, width, values)
#define LOAD_HALF LOAD
#define STORE_HALF(storage, type, x, at, value) x##_by1[x##_origin + at] = storage(BEFORE_HALF(float(value)))
#if HAS_FP16_ARITHMETIC  // then eight can move as one chunk
#define LOAD_VECTOR_HALF(storage, type, x, at, width, values)                                          \
    if (width == 8) {                                                                                  \
        uvec4 chunk_ = x##_by_chunk[(x##_origin + at) >> 3];                                           \
        UNROLL for (int i_ = 0; i_ < width; ++i_) (values)[i_] = float(unpackFloat2x16(chunk_[i_ >> 1])[i_ & 1]); \
    } else LOAD_VECTOR(storage, type, x, at, width, values)
#define STORE_VECTOR_HALF(storage, type, x, at, width, values)                                         \
    if (width == 8) {                                                                                  \
        uvec4 chunk_;                                                                                  \
        UNROLL for (int i_ = 0; i_ < width / 2; ++i_)                                                  \
            chunk_[i_] = packFloat2x16(f16vec2(BEFORE_HALF((values)[2 * i_]), BEFORE_HALF((values)[2 * i_ + 1]))); \
        x##_by_chunk[(x##_origin + at) >> 3] = chunk_;                                                 \
    } else STORE_CONVERTED(BEFORE_HALF, x, at, width, values)
#else
#define LOAD_VECTOR_HALF LOAD_VECTOR
#define STORE_VECTOR_HALF(storage, type, x, at, width, values) STORE_CONVERTED(BEFORE_HALF, x, at, width, values)
#endif

// Ordinary names in C that GLSL reserves.
#define active active_
#define cast cast_
#define centroid centroid_
#define common common_
#define filter filter_
#define fixed fixed_
#define flat flat_
#define input input_
#define output output_
#define partition partition_
#define patch patch_
#define sample sample_
#define smooth smooth_
