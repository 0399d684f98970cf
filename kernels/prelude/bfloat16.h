// bfloat16, the upper half of a float. Only the kernels that hold one get this header.

FUNCTION float float_from_bfloat(uint bits) { return float_from_bits(bits << 16); }

// To nearest even. A NaN is not rounded, which could carry it into an infinity or a zero.
FUNCTION uint bfloat_from_float(float value) {
    uint bits = bits_from_float(value);
    return (bits & 0x7fffffffu) > 0x7f800000u ? bits >> 16 | 0x40u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

FUNCTION float round_to_bfloat(float value) { return float_from_bfloat(bfloat_from_float(value)); }

#define FROM_BFLOATS(width, values, bits) \
    UNROLL for (int lane_ = 0; lane_ < width; ++lane_) (values)[lane_] = float_from_bfloat(bits[lane_])
#define TO_BFLOATS(width, bits, values) \
    UNROLL for (int lane_ = 0; lane_ < width; ++lane_) bits[lane_] = bfloat_from_float((values)[lane_])

#ifdef __CUDA_ARCH__
#include "cuda_bfloat16.h"
#endif
