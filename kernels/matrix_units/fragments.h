// Cooperative matrices of FRAGMENT_M x FRAGMENT_N x FRAGMENT_K, whose layout in registers is the
// device's secret. They are loaded from and stored to shared arrays of 16-byte Chunks, with places
// and pitches in chunks. FACTOR is the type of both factors: f16, bf16, s8 or u8.
//
// Left, Right, Sums, NO_SUMS      [M, K], [K, N] and [M, N]
// LOAD_LEFT, LOAD_RIGHT           from rows along K
// LOAD_RIGHT_BY_ROWS              from rows along N
// multiply_add, STORE_SUMS
// SCALE_ROWS(sums, factors, at)   multiplies row i by factors[at + i], which are shared floats

#include "../portable/subgroups.h"
#ifdef VULKAN
#include "vulkan.h"
#else
#include "ptx.h"
#endif

#define LANES LANES_PER_SUBGROUP
#define SUBGROUP DIVIDE(LID, LANES)
#define LANE MODULO(LID, LANES)
#define NO_CHUNK CHUNK_OF(0u, 0u, 0u, 0u)
#define FRAGMENT_CHUNKS (FRAGMENT_K / CHUNK)
#define EACH(i, count) UNROLL for (int i = 0; i < (count); ++i)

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
