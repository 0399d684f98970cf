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
#define LOAD_VECTOR_HALF(storage, type, buffer, at, width, values) \
    vstore##width(vloada_half##width(0, buffer + at), 0, values)
#define STORE_VECTOR_HALF(storage, type, buffer, at, width, values) \
    vstorea_half##width##_rte(vload##width(0, values), 0, buffer + at)
