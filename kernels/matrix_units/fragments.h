// Cooperative matrices of FRAGMENT_M x FRAGMENT_N x FRAGMENT_K, whose layout in registers is the
// device's secret. They are loaded from and stored to shared arrays of 16-byte Chunks, with places
// and pitches in chunks. FACTOR is the type of both factors: f16, bf16, s8 or u8.
//
// Left, Right, Sums, NO_SUMS      [M, K], [K, N] and [M, N]
// LOAD_LEFT, LOAD_RIGHT           from rows along K
// LOAD_RIGHT_BY_ROWS              from rows along N
// multiply_add, STORE_SUMS
// SCALE_ROWS(sums, factors, at)   multiplies row i by factors[at + i], which are shared floats

#ifdef VULKAN
#define Chunk uvec4
#define CHUNK_OF uvec4
#define LOAD_CHUNK(x, at) x##_by_chunk[DIVIDE(x##_origin + (at), CHUNK)]
#elif defined(__OPENCL_VERSION__)
#define Chunk uint4
#define CHUNK_OF (uint4)
#define LOAD_CHUNK(x, at) (*(__global const uint4*)(x + (at)))
#define IN_SHARED __local
#else
#define Chunk uint4
#define CHUNK_OF make_uint4
#define LOAD_CHUNK(x, at) (*(const uint4*)(x + (at)))
#define IN_SHARED
#endif

#define PASTED(a, b) a##b
#define JOINED(a, b) PASTED(a, b)
#define SUBGROUP DIVIDE(LID, LANES)
#define LANE MODULO(LID, LANES)
#define NO_CHUNK CHUNK_OF(0u, 0u, 0u, 0u)
#define FRAGMENT_CHUNKS (FRAGMENT_K / CHUNK)
#define EACH(i, count) UNROLL for (int i = 0; i < (count); ++i)

#ifdef BY_DOTS
#include "dots.h"
#else
#include "../portable/subgroups.h"
#define LANES LANES_PER_SUBGROUP
#ifdef VULKAN
#include "vulkan.h"
#else
#include "ptx.h"
#endif
#endif

#if CHUNK == 16
#define Sum int
#define sum_from_bits to_int
#else
#define Sum float
#define sum_from_bits float_from_bits
#endif

// Four of the `values` get a stored chunk, by `=` or `+=`.
#define GET_SUMS(values, at, assign, stored) {        \
    Chunk bits_ = stored;                             \
    values[at] assign sum_from_bits(bits_.x);         \
    values[(at) + 1] assign sum_from_bits(bits_.y);   \
    values[(at) + 2] assign sum_from_bits(bits_.z);   \
    values[(at) + 3] assign sum_from_bits(bits_.w);   \
}

FUNCTION uint first_bytes(uint word, int count) { return count >= 4 ? word : word & ((1u << (8 * max(count, 0))) - 1u); }

// With zeros after its first `elements`.
FUNCTION Chunk cut_chunk(Chunk chunk, int elements) {
    int bytes = elements * (16 / CHUNK);
    return CHUNK_OF(first_bytes(chunk.x, bytes), first_bytes(chunk.y, bytes - 4),
                    first_bytes(chunk.z, bytes - 8), first_bytes(chunk.w, bytes - 12));
}
