// The implicit GEMM on mma.sync, for sm_80 and later. For each batch:
//   y[row, col] = sum over taps and channels of x[the row's window at the tap, channel] * w[col, tap, channel]
// Channels are adjacent in x and w, and move in 16-byte chunks through cp.async.
//
// A workgroup makes TILE_M x TILE_N outputs with WARPS_M x WARPS_N warps, and keeps STAGES K-tiles of
// CHUNKS chunks per row in flight. With split-K (`splits` > 1) it stores a partial sum into
// y[split, ...], for a second kernel to add up.

#include "../portable/window.h"
#include "async.cuh"
#define WARP_N (TILE_N / WARPS_N)
#define M_BLOCKS (TILE_M / WARPS_M / 16)
#define BLOCK_SPACING 16
#include "fragments.cuh"
#include "mma.cuh"

#define CHUNK (16 / (int)sizeof(w_storage))
#define ROW_BYTES (CHUNKS * 16)
#define STAGE_BYTES ((TILE_M + TILE_N) * ROW_BYTES)
#define ROWS_PER_PASS (WG / CHUNKS)

// Chunks are swizzled within a row, so that eight rows' chunks of one index lie in different banks.
FUNCTION uint chunk_offset(int row, int chunk) { return row * ROW_BYTES + (chunk ^ row * ROW_BYTES / 128 % CHUNKS) * 16; }

KERNEL mma_gemm(INPUT x, INPUT w, RESULT y, OPTIONAL starts, OPTIONAL edges, int w_zero,
                   MAP x_batch, MAP w_batch, int M, int N, int channels,
                   int splits, int rows_per_split, int rows_per_batch, int cols_per_batch,
                   int out_d, int out_h, int out_w, int pad_d, int pad_h, int pad_w) {
    extern __shared__ __align__(128) uchar memory[];
    const int tiles_n = CEIL_DIVIDE(N, TILE_N), tiles = CEIL_DIVIDE(M, TILE_M) * tiles_n;
    const int first_col = MODULO(GROUP_ID, tiles_n) * TILE_N;
    const int first_row = DIVIDE(MODULO(GROUP_ID, tiles), tiles_n) * TILE_M;
    const int split = MODULO(DIVIDE(GROUP_ID, tiles), splits), batch = DIVIDE(GROUP_ID, tiles * splits);
    const int chunks_per_tap = CEIL_DIVIDE(channels, CHUNK), k_tiles = CEIL_DIVIDE(TAPS * chunks_per_tap, CHUNKS);
    const int first_k_tile = DIVIDE(split * k_tiles, splits), end_k_tile = DIVIDE((split + 1) * k_tiles, splits);

    // A thread loads one chunk of every ROWS_PER_PASS-th row. Rows past the edge repeat the last.
    const int chunk = LID % CHUNKS, staged_row = LID / CHUNKS;
    int corner[TILE_M / ROWS_PER_PASS], front[TILE_M / ROWS_PER_PASS], top[TILE_M / ROWS_PER_PASS], side[TILE_M / ROWS_PER_PASS];
    UNROLL for (int pass = 0; pass < TILE_M / ROWS_PER_PASS; ++pass) {
        const int row = min(first_row + staged_row + pass * ROWS_PER_PASS, M - 1);
        side[pass] = MODULO(row, out_w) * STRIDE_W - pad_w;
        top[pass] = MODULO(DIVIDE(row, out_w), out_h) * STRIDE_H - pad_h;
        front[pass] = MODULO(DIVIDE(row, out_w * out_h), out_d) * STRIDE_D - pad_d;
        corner[pass] = x_batch(batch) + x_at(DIVIDE(row, out_w * out_h * out_d), front[pass], top[pass], side[pass], 0);
    }
    auto load_k_tile = [&](int k_tile) {
        if (k_tile < end_k_tile) {
            const uint stage = shared_address(memory) + MODULO(k_tile - first_k_tile, STAGES) * STAGE_BYTES;
            const int tap = DIVIDE(k_tile * CHUNKS + chunk, chunks_per_tap);
            const int channel = MODULO(k_tile * CHUNKS + chunk, chunks_per_tap) * CHUNK;
            const int bytes = tap < TAPS ? min(channels - channel, CHUNK) * sizeof(w_storage) : 0;
            const int kw = MODULO(tap, KERNEL_W), kh = MODULO(DIVIDE(tap, KERNEL_W), KERNEL_H), kd = DIVIDE(tap, KERNEL_W * KERNEL_H);
            const int dd = kd * DILATION_D, dh = kh * DILATION_H, dw = kw * DILATION_W;
            UNROLL for (int pass = 0; pass < TILE_M / ROWS_PER_PASS; ++pass) {
                const bool inside = bytes > 0 && (!PADDED || INSIDE_X(front[pass] + dd, top[pass] + dh, side[pass] + dw));
                copy_chunk(stage + chunk_offset(staged_row + pass * ROWS_PER_PASS, chunk),
                           x + (inside ? corner[pass] + x_at(0, dd, dh, dw, channel) : 0), inside ? bytes : 0);
            }
            UNROLL for (int pass = 0; pass < TILE_N / ROWS_PER_PASS; ++pass) {
                const int col = min(first_col + true_column(staged_row + pass * ROWS_PER_PASS), N - 1);
                copy_chunk(stage + chunk_offset(TILE_M + staged_row + pass * ROWS_PER_PASS, chunk),
                           w + (bytes > 0 ? w_batch(batch) + w_at(col, kd, kh, kw, channel) : 0), bytes);
            }
        }
        commit_chunks();
    };
    wait_for_inputs();
    UNROLL for (int stage = 0; stage < STAGES - 1; ++stage) load_k_tile(first_k_tile + stage);

    const int thread = LID % 32, warp_row = LID / 32 / WARPS_N * (16 * M_BLOCKS), warp_col = LID / 32 % WARPS_N * WARP_N;
#define ROW_SHIFT (split * rows_per_split + batch * rows_per_batch)
#define COL_SHIFT (batch * cols_per_batch)
#define PIECE_ROW(piece) (first_row + warp_row + run_row((piece) / PIECES_PER_RUN, thread))
#define PIECE_COL(piece) (first_col + warp_col + run_col((piece) / PIECES_PER_RUN, thread) + (piece) % PIECES_PER_RUN * VEC)
    SUM sums[M_BLOCKS][SUMS_PER_BLOCK] = {}, x_sums[M_BLOCKS][4] = {};
#if starts_present
    LOAD_STARTS(split == 0);
#endif
    for (int k_tile = first_k_tile; k_tile < end_k_tile; ++k_tile) {
        wait_for_chunks<STAGES - 2>();
        BARRIER();
        load_k_tile(k_tile + STAGES - 1);
        const uint stage = shared_address(memory) + MODULO(k_tile - first_k_tile, STAGES) * STAGE_BYTES;
        UNROLL for (int step = 0; step < CHUNKS; step += 2) {
            uint a[M_BLOCKS][4], b[4];
            UNROLL for (int block = 0; block < M_BLOCKS; ++block)
                load_fragments<w_storage>(a[block], stage + chunk_offset(warp_row + block * 16 + thread % 16, step + thread / 16));
#if HAS_W_ZERO
            const uint ones[2] = {0x01010101, 0x01010101};
            UNROLL for (int block = 0; block < M_BLOCKS; ++block) multiply(x_sums[block], a[block], ones);
#endif
            UNROLL for (int col = 0; col < WARP_N; col += 16) {
                load_fragments<w_storage>(b, stage + chunk_offset(TILE_M + warp_col + col + thread / 16 * 8 + thread % 8, step + thread / 8 % 2));
                UNROLL for (int block = 0; block < M_BLOCKS; ++block) {
                    multiply(sums[block] + col / 2, a[block], b);
                    multiply(sums[block] + col / 2 + 4, a[block], b + 2);
                }
            }
        }
    }

#if HAS_W_ZERO
    SUBTRACT_W_ZERO();
#endif
    y_declare(PIECES);
    FETCH_FIRST_PIECES();
    EMIT_ALL_PIECES();
}
