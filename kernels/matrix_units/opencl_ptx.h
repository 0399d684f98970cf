// Fragments of 16 x 8 x 32 as two mma.sync instructions, which NVIDIA's OpenCL takes as inline PTX.
// A lane holds one whole chunk of a row. That is not the order in which mma.sync counts k,
// but both sides agree on it, and so the sum is the same.

#define SUBGROUP (LID >> 5)
#define LANE_ROW ((LID & 31) >> 2)
#define LANE_PART (LID & 3)
#define CHUNKS_OF_PADDING (4 - CHUNKS_K % 8)  // two neighbouring rows then cover all the banks

#ifdef BFLOAT_FACTORS
#define FACTORS "bf16.bf16"
#else
#define FACTORS "f16.f16"
#endif

typedef uint4 Chunk;
#define NO_CHUNK ((uint4)(0u))
#define LOAD_CHUNK(x, at) (*(__global const uint4*)(x + (at)))

typedef struct { uint4 upper, lower; } Left;
typedef uint4 Right;
typedef float4 Sums;
#define NO_SUMS ((float4)(0.0f))

#define LOAD_RIGHT(right, from, at, pitch) right = from[(at) + LANE_ROW * (pitch) + LANE_PART]
#define LOAD_LEFT(left, from, at, pitch)        \
    LOAD_RIGHT(left.upper, from, at, pitch),    \
    LOAD_RIGHT(left.lower, from, (at) + 8 * (pitch), pitch)
#define STORE_SUMS(sums, to, at, pitch)                          \
    vstore2(sums.xy, LANE_PART, to + (at) + LANE_ROW * (pitch)), \
    vstore2(sums.zw, LANE_PART, to + (at) + (LANE_ROW + 8) * (pitch))

FUNCTION Sums mma_k16(uint2 upper, uint2 lower, uint2 right, Sums sums) {
    float a = sums.x, b = sums.y, c = sums.z, d = sums.w;
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32." FACTORS ".f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(a), "+f"(b), "+f"(c), "+f"(d)
        : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(right.x), "r"(right.y));
    return (float4)(a, b, c, d);
}

FUNCTION Sums multiply_add(Left left, Right right, Sums sums) {
    sums = mma_k16(left.upper.xy, left.lower.xy, right.xy, sums);
    return mma_k16(left.upper.zw, left.lower.zw, right.zw, sums);
}
