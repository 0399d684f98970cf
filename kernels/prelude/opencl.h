// The portable dialect in OpenCL C 1.2. fp16 is for storage only, so cl_khr_fp16 is not needed.

typedef long int64;
typedef ulong uint64;

#define FUNCTION static inline
#define SHARED __local
#define UNROLL _Pragma("unroll")
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define LID ((int)get_local_id(0))
#define GROUP_ID ((int)get_group_id(0))

#define to_float(value) ((float)(value))
#define to_int(value) ((int)(value))
#define to_uint(value) ((uint)(value))
#define to_int64(value) ((long)(value))
#define to_uint64(value) ((ulong)(value))
#define float_from_bits(bits) as_float(bits)
#define bits_from_float(value) as_uint(value)
#define multiply_high(a, b) mul_hi(a, b)

#ifdef DIVIDES_ROUGHLY
#include "division.h"
#endif

#ifdef PTX_ARCH
// Otherwise only the assembler misses an unknown function, and it names no line.
#pragma clang diagnostic error "-Wimplicit-function-declaration"
#include "ptx.h"
#define quick_div native_divide
FUNCTION float half_of_pair(uint pair, int which) {
    float value;
    if (which == 0) asm("{ .reg .f16 a, b; mov.b32 {a, b}, %1; cvt.f32.f16 %0, a; }" : "=f"(value) : "r"(pair));
    else asm("{ .reg .f16 a, b; mov.b32 {a, b}, %1; cvt.f32.f16 %0, b; }" : "=f"(value) : "r"(pair));
    return value;
}
#define SHUFFLE_XOR(type) FUNCTION type __attribute__((overloadable)) shuffle_xor(type value, int apart)
SHUFFLE_XOR(uint) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, 0xffffffff;" : "+r"(value) : "r"(apart));
    return value;
}
SHUFFLE_XOR(int) { return as_int(shuffle_xor(as_uint(value), apart)); }
SHUFFLE_XOR(float) { return as_float(shuffle_xor(as_uint(value), apart)); }
SHUFFLE_XOR(ulong) { return (ulong)shuffle_xor((uint)(value >> 32), apart) << 32 | shuffle_xor((uint)value, apart); }
SHUFFLE_XOR(long) { return as_long(shuffle_xor(as_ulong(value), apart)); }
#else  // the errors of other vendors' native_ functions have no bound
#define quick_exp2 exp2
#define quick_inverse(a) (1.0f / (a))
#define quick_div(a, b) ((a) / (b))
#endif
#include "quick.h"

FUNCTION float round_to_half(float value) {
    ushort bits;
    vstore_half_rte(value, 0, (__private half*)&bits);
    return vload_half(0, (__private half*)&bits);
}

#define LOAD(storage, type, buffer, at) ((type)buffer[at])
#define STORE(storage, type, buffer, at, value) buffer[at] = (storage)(value)
#define LOAD_HALF(storage, type, buffer, at) vload_half(at, buffer)
#define STORE_HALF(storage, type, buffer, at, value) vstore_half_rte((float)(value), at, buffer)

// Through vector types and not vloadn, which may not assume alignment and so loads lane by lane.
#define LOAD_VECTOR(storage, type, buffer, at, width, values)                      \
    storage##width wide_ = *(__global const storage##width*)(buffer + at);         \
    UNROLL for (int lane_ = 0; lane_ < width; ++lane_) (values)[lane_] = ((storage*)&wide_)[lane_]
#define STORE_VECTOR(storage, type, buffer, at, width, values)                     \
    storage##width wide_;                                                          \
    UNROLL for (int lane_ = 0; lane_ < width; ++lane_) ((storage*)&wide_)[lane_] = (values)[lane_]; \
    *(__global storage##width*)(buffer + at) = wide_
#ifdef PTX_ARCH  // NVIDIA's vstorea_halfn stores lane by lane
#define words_of_2 uint
#define words_of_4 uint2
#define words_of_8 uint4
#define LOAD_VECTOR_HALF(storage, type, buffer, at, width, values)                 \
    words_of_##width wide_ = *(__global const words_of_##width*)(buffer + at);     \
    UNROLL for (int lane_ = 0; lane_ < width; ++lane_) (values)[lane_] = half_of_pair(((uint*)&wide_)[lane_ / 2], lane_ % 2)
#define STORE_VECTOR_HALF(storage, type, buffer, at, width, values)                \
    words_of_##width wide_;                                                        \
    UNROLL for (int lane_ = 0; lane_ < width; lane_ += 2)                          \
        ((uint*)&wide_)[lane_ / 2] = pack_halves((values)[lane_], (values)[lane_ + 1]); \
    *(__global words_of_##width*)(buffer + at) = wide_
#else
#define LOAD_VECTOR_HALF(storage, type, buffer, at, width, values) \
    vstore##width(vloada_half##width(0, buffer + at), 0, values)
#define STORE_VECTOR_HALF(storage, type, buffer, at, width, values) \
    vstorea_half##width##_rte(vload##width(0, values), 0, buffer + at)
#endif
