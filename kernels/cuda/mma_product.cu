// The implicit GEMM on mma.sync, for sm_80 and later. ../portable/chunks.h gives the sum and the tile.
//
// cp.async keeps STAGES K-tiles in flight. A warp loads its next fragments while it multiplies the
// present ones, so a stage is free, and is filled again, one step before its last multiplication.
// SMALL_W weights pass through L1, or all workgroups would queue for the same few lines of L2.

#include "../portable/chunks.h"
#include "async.cuh"
#define WARP_N SUB_N
#define M_BLOCKS (SUB_M / 16)
#define BLOCK_SPACING 16
#include "fragments.cuh"
#include "mma.cuh"

#define ROW_BYTES (CHUNKS * 16)
#define STAGE_BYTES ((TILE_M + TILE_N) * ROW_BYTES)
#define STEPS (CHUNKS / 2 / K_PARTS)
#define IS_COLUMN(col) (MODULO(N, TILE_N) == 0 || first_col + (col) < N)
#define EACH(i, count) UNROLL for (int i = 0; i < (count); ++i)
#define PIECE_ROW(piece) (first_row + sub_row + run_row((piece) / PIECES_PER_RUN, thread))
#define PIECE_COL(piece) (first_col + sub_col + run_col((piece) / PIECES_PER_RUN, thread) + (piece) % PIECES_PER_RUN * VEC)

// Chunks are swizzled within a row, so that eight rows' chunks of one index lie in different banks.
FUNCTION uint chunk_offset(uint row, uint chunk) { return row * ROW_BYTES + (chunk ^ (CHUNKS == 4 ? row / 2 % 4 : row % 8)) * 16; }

struct Fragments { uint left[M_BLOCKS][4], right[SUB_N / 16][4]; };

KERNEL mma_gemm(INPUT x, INPUT w, RESULT y, OPTIONAL residual, OPTIONAL starts, OPTIONAL edges, int w_zero,
                MAP x_batch, MAP w_batch, int M, int N, int channels, int batches,
                int splits, int rows_per_split, int rows_per_batch, int cols_per_batch,
                int out_d, int out_h, int out_w, int pad_d, int pad_h, int pad_w) {
    extern __shared__ __align__(128) uchar memory[];
    LOCATE_TILE();
    const int thread = MODULO(LID, 32), sub = MODULO(DIVIDE(LID, 32), SUBS), k_part = K_PARTS == 1 ? 0 : DIVIDE(LID, 32 * SUBS);
    const int sub_row = DIVIDE(sub, SUBS_N) * SUB_M, sub_col = MODULO(sub, SUBS_N) * SUB_N;
    const int chunk = MODULO(LID, CHUNKS), staged_row = DIVIDE(LID, CHUNKS);
    LOCATE_ROWS(true_column)

    const uint first_stage = shared_address(memory);
    auto copy_k_tile = [&](int k_tile, uint stage, bool of_x, bool of_w) {
        LOCATE_CHUNK(k_tile);
        const int bytes = elements * sizeof(w_storage);
        if (of_w) EACH_PASS(TILE_N)
            copy_chunk_if<SMALL_W>(k_tile < end_k_tile && IS_STAGED(TILE_N) && IS_COLUMN(true_column(STAGED_ROW)),
                                   stage + TILE_M * ROW_BYTES + chunk_offset(STAGED_ROW, chunk), w + (column[pass] + w_distance), bytes);
        if (of_x) EACH_PASS(TILE_M)
            copy_chunk_if<false>(k_tile < end_k_tile && IS_STAGED(TILE_M) && first_row + STAGED_ROW < M,
                                   stage + chunk_offset(STAGED_ROW, chunk), x + (IS_IN_X ? corner[pass] + x_distance : 0), IS_IN_X ? bytes : 0);
    };
    auto load_step = [&](Fragments& to, uint stage, int step) {
        const int first = 2 * (step * K_PARTS + k_part);
        const uint left = stage + sub_row * ROW_BYTES + chunk_offset(thread % 16, first + thread / 16);
        const uint right = stage + (TILE_M + sub_col) * ROW_BYTES + chunk_offset(thread / 16 * 8 + thread % 8, first + thread / 8 % 2);
        EACH(i, M_BLOCKS) load_fragments<w_storage>(to.left[i], left + i * 16 * ROW_BYTES);
        EACH(j, SUB_N / 16) load_fragments<w_storage>(to.right[j], right + j * 16 * ROW_BYTES);
    };

    // Constant weights set out while the kernel before this one still runs.
    constexpr bool EARLY_W = CONSTANT_W && __CUDA_ARCH__ >= 900;
    if (EARLY_W) EACH(i, STAGES) copy_k_tile(first_k_tile + i, first_stage + i * STAGE_BYTES, false, true);
    wait_for_inputs();
    EACH(i, STAGES) {
        copy_k_tile(first_k_tile + i, first_stage + i * STAGE_BYTES, true, !EARLY_W);
        commit_chunks();
    }
    y_declare(PIECES);
    constexpr bool EARLY_SIDES = PIECES <= AHEAD;
    if (EARLY_SIDES && k_part == 0) FETCH_FIRST_PIECES();
#if residual_present && PIECES > AHEAD
    // Registers hold too little of this input of the epilogue to cover the latency of memory.
    constexpr int PER_LINE = 128 / sizeof(residual_storage), PER_ROW = (TILE_N + PER_LINE - 1) / PER_LINE;
    UNROLL for (int line = LID; line < TILE_M * PER_ROW; line += WG) {
        const int row = first_row + DIVIDE(line, PER_ROW), col = first_col + MODULO(line, PER_ROW) * PER_LINE;
        if (row < M && col < N) prefetch_l2(residual + residual_row(ROW_SHIFT + row) + (COL_SHIFT + col) * residual_step);
    }
#endif

    SUM sums[M_BLOCKS][SUMS_PER_BLOCK] = {}, x_sums[M_BLOCKS][4] = {};
#if starts_present
    LOAD_STARTS(split == 0 && k_part == 0);
#endif
    wait_for_chunks<STAGES - 1>();
    BARRIER();
    uint stage = first_stage;
    Fragments next;
    load_step(next, stage, 0);
    NO_UNROLL for (int k_tile = first_k_tile; k_tile < end_k_tile; ++k_tile) EACH(step, STEPS) {
        const Fragments now = next;
        if (step + 1 < STEPS) load_step(next, stage, step + 1);
        else if (STAGES > 1) {  // one stage is for one K-tile
            wait_for_chunks<(STAGES > 1 ? STAGES - 2 : 0)>();
            BARRIER();
            const uint freed = stage;
            stage = stage == first_stage + (STAGES - 1) * STAGE_BYTES ? first_stage : stage + STAGE_BYTES;
            load_step(next, stage, 0);
            copy_k_tile(k_tile + STAGES, freed, true, true);
            commit_chunks();
        }
#if HAS_W_ZERO
        const uint ones[2] = {0x01010101, 0x01010101};
        EACH(i, M_BLOCKS) multiply(x_sums[i], now.left[i], ones);
#endif
        EACH(i, M_BLOCKS) EACH(j, SUB_N / 8) multiply(sums[i] + 4 * j, now.left[i], now.right[j / 2] + j % 2 * 2);
    }
#if HAS_W_ZERO
    SUBTRACT_W_ZERO();
#endif

#if K_PARTS > 1
    auto partial = [&](int part, int i, int n) { return (SUM*)memory + 4 * (((part - 1) * M_BLOCKS * (SUB_N / 8) + i * (SUB_N / 8) + n) * SUBS * 32 + sub * 32 + thread); };
    BARRIER();
    if (k_part > 0) EACH(i, M_BLOCKS) EACH(n, SUB_N / 8) store_vector<4>(partial(k_part, i, n), sums[i] + 4 * n);
    BARRIER();
    if (k_part > 0) return;
    UNROLL for (int part = 1; part < K_PARTS; ++part) EACH(i, M_BLOCKS) EACH(n, SUB_N / 8) {
        SUM four[4];
        load_vector<4>(partial(part, i, n), four);
        EACH(m, 4) sums[i][4 * n + m] += four[m];
    }
#endif
    if (!EARLY_SIDES) FETCH_FIRST_PIECES();
    EMIT_ALL_PIECES();
}
