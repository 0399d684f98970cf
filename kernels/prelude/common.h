// What the portable dialect defines in the same way for every API.

#define GLOBAL_ID (GROUP_ID * WG + LID)
#define EACH_LANE UNROLL for (int lane = 0; lane < VEC; ++lane)
#ifndef NO_UNROLL
#define NO_UNROLL _Pragma("unroll 1")
#endif

// For the code that reads a run's sizes: a spare workgroup ends, and a tensor starts x_shift further on.
#ifndef LEAVE
#define LEAVE() return
#endif
#ifndef SHIFT
#define SHIFT(x) x += x##_shift
#endif

// For counts, which are never negative: unsigned division is cheaper, and GLSL defines no other.
#define DIVIDE(a, b) to_int(to_uint(a) / to_uint(b))
#define MODULO(a, b) to_int(to_uint(a) % to_uint(b))
#define CEIL_DIVIDE(a, b) DIVIDE((a) + (b) - 1, b)
#define INSIDE(index, size) (to_uint(index) < to_uint(size))

#define wrap_uint8(value) ((value) & 0xff)
#define wrap_uint16(value) ((value) & 0xffff)
#define wrap_int8(value) ((wrap_uint8(value) ^ 0x80) - 0x80)
#define wrap_int16(value) ((wrap_uint16(value) ^ 0x8000) - 0x8000)
