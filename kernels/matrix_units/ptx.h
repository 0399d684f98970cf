// fragments.h in NVIDIA's inline PTX, for its OpenCL and for CUDA on Turing. A fragment is 16 rows
// by 16 columns over 32 bytes of K. Turing's instructions are narrower, and take more steps.

#ifdef __OPENCL_VERSION__
#define SHARED_ADDRESS(pointer) ((uint)(ulong)(pointer))
#else
#define SHARED_ADDRESS(pointer) ((uint)__cvta_generic_to_shared(pointer))
#endif

#define TEXT_OF(name) #name
#define TEXT(name) TEXT_OF(name)
#define FACTORS TEXT(FACTOR) "." TEXT(FACTOR)
#if CHUNK == 16
#define MMA(shape) "mma.sync.aligned." shape ".row.col.s32." FACTORS ".s32 "
#define HELD "+r"
typedef struct { int x, y; } __attribute__((aligned(8))) Pair;
#else
#define MMA(shape) "mma.sync.aligned." shape ".row.col.f32." FACTORS ".f32 "
#define HELD "+f"
typedef struct { float x, y; } __attribute__((aligned(8))) Pair;
#endif

#define SUBGROUP_BARRIER() asm volatile("bar.warp.sync 0xffffffff;" ::: "memory")

// Each is four blocks of 8 x 8. A thread has two neighbours in row LANE / 4 of each.
typedef uint4 Left;   // the upper and lower rows of K's first half, then of its second
typedef uint4 Right;  // K's two halves for the first columns, then for the others
typedef struct { Pair block[4]; } Sums;  // the upper and lower rows of the first columns, then of the others
#define BYTES_OF_ONE CHUNK_OF(0x01010101u, 0x01010101u, 0x01010101u, 0x01010101u)
#define NO_SUMS no_sums()

FUNCTION Sums no_sums() {
    Sums sums;
    UNROLL for (int i = 0; i < 4; ++i) sums.block[i].x = sums.block[i].y = 0;
    return sums;
}

// Lane i points at row i % 8 of block i / 8.
#define LOAD_BLOCKS(how, four, pointer) {                                                 \
    uint a_, b_, c_, d_;                                                                  \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(a_), "=r"(b_), "=r"(c_), "=r"(d_) : "r"(SHARED_ADDRESS(pointer)) : "memory"); \
    four = CHUNK_OF(a_, b_, c_, d_);                                                      \
}
#define LOAD_LEFT(left, from, at, pitch) LOAD_BLOCKS("", left, from + ((at) + (LANE & 15) * (pitch) + (LANE >> 4)))
#define LOAD_RIGHT(right, from, at, pitch) \
    LOAD_BLOCKS("", right, from + ((at) + ((LANE >> 4) * 8 + (LANE & 7)) * (pitch) + (LANE >> 3 & 1)))
#define LOAD_RIGHT_BY_ROWS(right, from, at, pitch) \
    LOAD_BLOCKS(".trans", right, from + ((at) + (LANE & 15) * (pitch) + (LANE >> 4)))

#define BLOCK_ROW(block) ((LANE >> 2) + (block) % 2 * 8)
#define STORE_SUMS(sums, to, at, pitch)                                                              \
    UNROLL for (int block_ = 0; block_ < 4; ++block_)                                                \
        ((IN_SHARED Pair*)(to + ((at) + BLOCK_ROW(block_) * (pitch))))[block_ / 2 * 4 + (LANE & 3)] = sums.block[block_]
#define SCALE_ROWS(sums, factors, at)                         \
    UNROLL for (int block_ = 0; block_ < 4; ++block_) {       \
        float scale_ = factors[(at) + BLOCK_ROW(block_)];     \
        sums.block[block_].x *= scale_;                       \
        sums.block[block_].y *= scale_;                       \
    }

#if PTX_ARCH >= 80
#if CHUNK == 16
#define SHAPE "m16n8k32"
#else
#define SHAPE "m16n8k16"
#endif
#define MULTIPLY_COLUMNS(upper, lower, first, second)                                     \
    asm volatile(MMA(SHAPE) "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : HELD(upper.x), HELD(upper.y), HELD(lower.x), HELD(lower.y)                      \
        : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(first), "r"(second))
#elif CHUNK == 16
#define MULTIPLY_BLOCK(sums, a, b) \
    asm volatile(MMA("m8n8k16") "{%0, %1}, {%2}, {%3}, {%0, %1};" : HELD(sums.x), HELD(sums.y) : "r"(a), "r"(b))
#define MULTIPLY_COLUMNS(upper, lower, first, second)                            \
    MULTIPLY_BLOCK(upper, left.x, first); MULTIPLY_BLOCK(lower, left.y, first);  \
    MULTIPLY_BLOCK(upper, left.z, second); MULTIPLY_BLOCK(lower, left.w, second)
#else
#define MULTIPLY_HALF(upper, lower, a, b, right)                                    \
    asm volatile(MMA("m16n8k8") "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
        : HELD(upper.x), HELD(upper.y), HELD(lower.x), HELD(lower.y) : "r"(a), "r"(b), "r"(right))
#define MULTIPLY_COLUMNS(upper, lower, first, second) \
    MULTIPLY_HALF(upper, lower, left.x, left.y, first); MULTIPLY_HALF(upper, lower, left.z, left.w, second)
#endif

FUNCTION Sums multiply_add(Left left, Right right, Sums sums) {
    MULTIPLY_COLUMNS(sums.block[0], sums.block[1], right.x, right.y);
    MULTIPLY_COLUMNS(sums.block[2], sums.block[3], right.z, right.w);
    return sums;
}

#ifdef BFLOAT_FACTORS
FUNCTION uint pack_factors(float low, float high) {
    uint pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}
#else
#define pack_factors pack_halves
#endif
