// ../portable/gemv.c on tensor cores, which spare the threads all arithmetic but widening codes.
//
// The weights are mma.sync's left factor, so a warp takes 16 columns of y, and up to 8 rows of x come
// free. K_WARPS warps share out K. A step is 128 bytes of each column, and DEPTH steps are in flight.
// A lane holds whole chunks. That is not the order in which mma.sync counts k, but x agrees on it.
// w is [N, K] or, with RUN, the image that wgmma_product.cu reads.

#include "async.cuh"
#include "factors.cuh"
#include "mma.cuh"
#include "../portable/weights.h"

#define SETS (1 + up_present)
#define TILES (WG / 32 / K_WARPS / SETS)
#define EIGHTS (PER_CHUNK / 8)
#define STEP (8 * PER_CHUNK)
#define STAGED (K_WARPS * STEPS * STEP)
#define PITCH (STAGED / 8 + 4)
#define PASSES ((STAGED / 8 + WG - 1) / WG)
#define OUTPUTS (ROWS * TILES * 16)

// These loads are not ld.global.nc, which ptxas would move to after the wait for the inputs.
FUNCTION uint4 stream_chunk(const uint4* from) {
    uint4 chunk;
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w) : "l"(from));
    return chunk;
}

template <typename Storage> FUNCTION Storage load_now(const Storage* from) {
    union { uint bits; Storage value; } loaded;
    if (sizeof(Storage) == 1) asm volatile("ld.global.u8 %0, [%1];" : "=r"(loaded.bits) : "l"(from));
    if (sizeof(Storage) == 2) asm volatile("ld.global.u16 %0, [%1];" : "=r"(loaded.bits) : "l"(from));
    if (sizeof(Storage) == 4) asm volatile("ld.global.u32 %0, [%1];" : "=r"(loaded.bits) : "l"(from));
    return loaded.value;
}

// (bits & mask) | exponent in one instruction, which the compiler does not find.
FUNCTION uint under_exponent(uint bits, uint mask, uint exponent) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(exponent));
    return bits;
}

// Pair i of a word's codes, as weights. With 4 bits, those are the codes i and i + 4.
template <typename Scale> FUNCTION uint widened(uint word, int i, Scale scale, float zero) {
#if !WIDENS_PAIRS
    const int low = BITS == 4 ? i : 2 * i, high = low + (BITS == 4 ? 4 : 1);
    return pack_factors(weight_in(word, low, zero) * scale, weight_in(word, high, zero) * scale);
#elif defined(BFLOAT_FACTORS)
    // Under the exponent of 128, a code is a bfloat16. sm_80 has no other arithmetic on them than fma.
    uint pair = under_exponent(word >> 4 * i, 0x000f000f, 0x43004300);
    asm("{ .reg .b32 both; mov.b32 both, {%2, %2}; fma.rn.bf16x2 %0, %0, %3, %1; fma.rn.bf16x2 %0, %0, both, %4; }"
        : "+r"(pair) : "r"(pack_bfloats(-128 - zero, -128 - zero)), "h"(scale.bits), "r"(0x3f803f80), "r"(0x80008000));
    return pair;
#else
    // Under the exponent of 1024, or of 64 if it lies 4 bits up, a code is a half where it lies.
    const bool upper = BITS == 4 && i % 2;
    const float offset = (upper ? 64 : 1024) + zero;
    uint pair = BITS == 8 ? __byte_perm(word, 0x64u, i ? 0x4342 : 0x4140)
        : under_exponent(i < 2 ? word : word >> 8, upper ? 0x00f000f0 : 0x000f000f, upper ? 0x54005400 : 0x64006400);
    asm("{ .reg .b32 both; mov.b32 both, {%2, %2}; sub.rn.f16x2 %0, %0, %1; mul.rn.f16x2 %0, %0, both; }"
        : "+r"(pair) : "r"(pack_halves(offset, offset)), "h"(scale.bits));
    return pair;
#endif
}

KERNEL mma_gemv(INPUT x, OPTIONAL gain, INPUT w, OPTIONAL scales, OPTIONAL zeros, OPTIONAL up,
                OPTIONAL up_scales, OPTIONAL up_zeros, RESULT y, int M, int N, int K, int chunks, float epsilon) {
    extern SHARED uint4 staged[];  // [ROWS][PITCH]
    SHARED float partial[WG / 32][ROWS][16], squares[ROWS][WG / 32];
    const int warp = LID / 32, lane_row = LID % 32 / 4, part = LID % 4;
    const int row_groups = CEIL_DIVIDE(M, ROWS), first_row = MODULO(GROUP_ID, row_groups) * ROWS;
    const int first_col = DIVIDE(GROUP_ID, row_groups) * TILES * 16;
    const int stored_cols = RUN ? CEIL_DIVIDE(N, 32) * 32 : N;
    const int tile_col = first_col + warp / (K_WARPS * SETS) * 16, first_step = warp % K_WARPS * STEPS;
#if up_present
#define OWN(first, second) (warp / K_WARPS % 2 ? second : first)
#else
#define OWN(first, second) (first)
#endif
    auto chunk_at = [&](int col, int step, int chunk) {
        return (const uint4*)OWN(w, up) + (RUN ? (step * stored_cols + col) * 8 + (chunk ^ col % 8) : col * chunks + step * 8 + chunk);
    };

    // Piece p is the chunk part + 4 * (p / 2) of the column lane_row + 8 * (p % 2).
    uint4 held[DEPTH][4];
#if scales_present
    scales_storage scale[DEPTH][4][BLOCKS_PER_CHUNK];
    float zero[DEPTH][4][BLOCKS_PER_CHUNK];
#endif
    auto load = [&](int slot, int step) {
        EACH(p, 4) {
            const int col = min(tile_col + lane_row + p % 2 * 8, stored_cols - 1), chunk = part + p / 2 * 4;
            const bool inside = chunks == K_WARPS * STEPS * 8 || step * 8 + chunk < chunks;
            held[slot][p] = inside ? stream_chunk(chunk_at(col, step, chunk)) : uint4{};
#if scales_present
            EACH(b, BLOCKS_PER_CHUNK) {
                const int block = BLOCK_OF(step * 8 + chunk) + b;
                scale[slot][p][b] = inside ? load_now(OWN(scales + scales_at(col, block), up_scales + up_scales_at(col, block))) : scales_storage(0.f);
                zero[slot][p][b] = MIDDLE_CODE;
#if zeros_present
                if (inside) zero[slot][p][b] = load_now(OWN(zeros + zeros_at(col, block), up_zeros + up_zeros_at(col, block)));
#endif
            }
#endif
        }
    };

    // Weights depend on no earlier kernel, so they are on their way while that still runs.
    EACH(d, DEPTH) load(d, first_step + d);
#if __CUDA_ARCH__ >= 900 && PREFETCH
    {
        const int lane = LID % 32, next = first_step + DEPTH, ahead = min(PREFETCH * 8, chunks - next * 8);
        if (RUN && lane * 8 < ahead && tile_col < stored_cols) prefetch_bulk(chunk_at(tile_col, next + lane, 0), 2048);
        if (!RUN && lane < 16 && ahead > 0 && tile_col + lane < N) prefetch_bulk(chunk_at(tile_col + lane, next, 0), ahead * 16);
    }
#endif
#if gain_present
    EACH(pass, PASSES) prefetch_l2(gain + min(8 * (pass * WG + LID), K - 8) * gain_step);
#endif
    wait_for_inputs();

    auto place_of = [&](int item) {
        const int c = first_col + item % (TILES * 16);
#if RUN
        return int2{first_row + item / (TILES * 16), c - c % (4 * RUN) + c % 8 / 2 * RUN + c % (4 * RUN) / 8 * 2 + c % 2};
#else
        return int2{first_row + item / (TILES * 16), c};
#endif
    };
    y_declare((OUTPUTS + WG - 1) / WG)
    EACH(pass, (OUTPUTS + WG - 1) / WG) {
        const auto [row, col] = place_of(pass * WG + LID);
        if (pass * WG + LID < OUTPUTS && row < M && col < N) y_fetch(pass, row, col)
    }

    auto read_x = [&](float* values, int r, int pass) {
        const int k = 8 * (pass * WG + LID);
        EACH(i, 2) x_read4(values + 4 * i, x_row(min(first_row + r, M - 1)) + (min(k, K - 8) + 4 * i) * x_step)
        return k < K;
    };
#if gain_present
    float gains[PASSES][8];
    EACH(pass, PASSES) EACH(i, 2) gain_read4(gains[pass] + 4 * i, (min(8 * (pass * WG + LID), K - 8) + 4 * i) * gain_step)
    EACH(r, ROWS) {
        float sum = 0, values[8];
        EACH(pass, PASSES) if (read_x(values, r, pass)) EACH(i, 8) sum += values[i] * values[i];
        EACH(level, 5) sum += shuffle_xor(sum, 1 << level);
        if (LID % 32 == 0) squares[r][warp] = sum;
    }
    BARRIER();
#endif
    EACH(r, ROWS) {
#if gain_present
        float sum = 0;
        EACH(i, WG / 32) sum += squares[r][i];
        const float factor = rsqrtf(sum * (1.0f / K) + epsilon);
#endif
        EACH(pass, PASSES) {
            float values[8];
            const bool inside = read_x(values, r, pass);
#if gain_present
            EACH(i, 8) values[i] = values[i] * factor * gains[pass][i];
#endif
            uint pairs[4];
            EACH(i, 4) pairs[i] = !inside ? 0 : BITS == 4 ? pack_factors(values[i], values[i + 4]) : pack_factors(values[2 * i], values[2 * i + 1]);
            // Four neighbouring chunks' values are interleaved, so that four lanes read neighbouring banks.
            const int own = pass * WG + LID, at = own - own % (4 * EIGHTS) + own % EIGHTS * 4 + own / EIGHTS % 4;
            if (own < STAGED / 8) staged[r * PITCH + at] = {pairs[0], pairs[1], pairs[2], pairs[3]};
        }
    }
    BARRIER();

    float sums[2][4] = {};
    const uint4* own_x = staged + min(lane_row, ROWS - 1) * PITCH + first_step * 8 * EIGHTS + part;
    NO_UNROLL for (int first = 0; first < STEPS; first += DEPTH) EACH(d, DEPTH) {
        if (STEPS % DEPTH == 0 || first + d < STEPS) EACH(side, 2) EACH(eight, EIGHTS) {
            const uint4 right = own_x[((first + d) * 8 + side * 4) * EIGHTS + 4 * eight];
            EACH(j, 2) {
                uint left[4];
                EACH(i, 4) {
                    const int p = 2 * side + i % 2, pair = 4 * eight + 2 * j + i / 2;
                    left[i] = WORD(held[d][p], pair / (PER_WORD / 2));
#if scales_present
                    const int b = eight * BLOCKS_PER_CHUNK / EIGHTS;
                    left[i] = widened(left[i], pair % (PER_WORD / 2), scale[d][p][b], zero[d][p][b]);
#endif
                }
                const uint two[2] = {WORD(right, 2 * j), WORD(right, 2 * j + 1)};
                multiply(sums[j], left, two);
            }
        }
        if (first + d + DEPTH < STEPS) load(d, first_step + first + d + DEPTH);
    }

    EACH(i, 4) if (2 * part + i % 2 < ROWS) partial[warp][2 * part + i % 2][lane_row + i / 2 * 8] = sums[0][i] + sums[1][i];
    BARRIER();
    EACH(pass, (OUTPUTS + WG - 1) / WG) {
        const int item = pass * WG + LID;
        const auto [row, col] = place_of(item);
        if (item >= OUTPUTS || row >= M || col >= N) continue;
        float values[SETS] = {};
        EACH(set, SETS) EACH(i, K_WARPS)
            values[set] += partial[(item / 16 % TILES * SETS + set) * K_WARPS + i][row - first_row][item % 16];
#if up_present
        values[0] = values[0] * float_sigmoid(values[0]) * values[1];
#endif
        y_emit(values, pass, row, col)
    }
}
