// fragments.h for bytes on a device that has no matrix units for them, but sums four products in
// one instruction. A fragment is 16 x 16 over one chunk of K. Its 32 threads need not be a subgroup:
// each has every fourth row and every eighth column, and loads those itself.
// Loads and products are written out, since Vulkan may fail to unroll a loop within the kernel's own.

#define LANES 32
#define SUBGROUP_BARRIER BARRIER

#ifdef VULKAN
#define DOT(name, opcode) \
    spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = opcode) \
    uint name(uint a, uint b, spirv_literal int format);
DOT(dot_s8, 4450)
DOT(dot_u8, 4451)
#define add_dot(a, b, sum) (sum + JOINED(dot_, FACTOR)(a, b, 0))
#define WORD(array, at, word) array[(at) + ((word) >> 2)][(word) & 3]
#else
#define DP4A_s8 "dp4a.s32.s32"
#define DP4A_u8 "dp4a.u32.u32"
FUNCTION uint add_dot(uint a, uint b, uint sum) {
    asm(JOINED(DP4A_, FACTOR) " %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}
#define WORD(array, at, word) ((IN_SHARED uint*)(array + (at)))[word]
#endif

struct Left { Chunk row[4]; };
struct Right { Chunk col[2]; };
struct Sums { uint at[4][2]; };
#ifdef __OPENCL_VERSION__
typedef struct Left Left;
typedef struct Right Right;
typedef struct Sums Sums;
#endif

#define EACH_SUM EACH(r_, 4) EACH(c_, 2)
#define OWN_ROW (4 * r_ + (LANE >> 3))
#define OWN_COL (8 * c_ + (LANE & 7))
#define LOAD_ROW(left, from, first, pitch, r) left.row[r] = from[(first) + (4 * r + (LANE >> 3)) * (pitch)]
#define LOAD_LEFT(left, from, first, pitch)                                           \
    LOAD_ROW(left, from, first, pitch, 0), LOAD_ROW(left, from, first, pitch, 1),     \
    LOAD_ROW(left, from, first, pitch, 2), LOAD_ROW(left, from, first, pitch, 3)
#define LOAD_RIGHT(right, from, first, pitch) \
    right.col[0] = from[(first) + (LANE & 7) * (pitch)], right.col[1] = from[(first) + (8 + (LANE & 7)) * (pitch)]
#define STORE_SUMS(sums, to, first, pitch) EACH_SUM WORD(to, (first) + OWN_ROW * (pitch), OWN_COL) = sums.at[r_][c_]
#define NO_SUMS no_sums()
#define BYTES_OF_ONE bytes_of_one()

FUNCTION Sums no_sums() {
    Sums sums;
    EACH_SUM sums.at[r_][c_] = 0u;
    return sums;
}

FUNCTION Right bytes_of_one() {
    Right ones;
    ones.col[0] = ones.col[1] = CHUNK_OF(0x01010101u, 0x01010101u, 0x01010101u, 0x01010101u);
    return ones;
}

FUNCTION uint add_dots(Chunk a, Chunk b, uint sum) {
    return add_dot(a.w, b.w, add_dot(a.z, b.z, add_dot(a.y, b.y, add_dot(a.x, b.x, sum))));
}

#define ADD_ROW(r) \
    sums.at[r][0] = add_dots(left.row[r], right.col[0], sums.at[r][0]); sums.at[r][1] = add_dots(left.row[r], right.col[1], sums.at[r][1]);
FUNCTION Sums multiply_add(Left left, Right right, Sums sums) {
    ADD_ROW(0) ADD_ROW(1) ADD_ROW(2) ADD_ROW(3)
    return sums;
}
