// The convolution of an image of up to four channels, on the tensor cores of sm_80 and later.
// It reads the image in whatever type and layout it has.
//
// A workgroup takes one tile of 16 x TILE_H output pixels after another, and each warp M_BLOCKS of its
// rows. The patch of the image under the tile lies in shared memory, with pixels of four elements.
// An mma.sync sums over 32 bytes of the window's pixels, and each thread supplies 8 of them, so the
// windows are never copied. w is packed as [column tile, step, pair of blocks, lane, 16 bytes].

#define BLOCK_SPACING 16
#define ROW_SHIFT 0
#define COL_SHIFT 0

#include "async.cuh"
#include "fragments.cuh"
#include "mma.cuh"

#define TILE_H (WG / 32 * M_BLOCKS)
#define PATCH_H ((TILE_H - 1) * STRIDE_H + (KERNEL_H - 1) * DILATION_H + 1)
#define PATCH_W (15 * STRIDE_W + (KERNEL_W - 1) * DILATION_W + 1)
#define PASSES ((PATCH_H * PATCH_W + WG - 1) / WG)
#define PIXEL_BYTES (4 * (int)sizeof(w_storage))
#define WINDOW_BYTES (KERNEL_H * KERNEL_W * PIXEL_BYTES)
#define STEPS ((WINDOW_BYTES + 31) / 32)
#define WEIGHT_BYTES (COL_TILES * STEPS * WARP_N * 32)

// Where in the patch a byte of the first window lies.
FUNCTION int patch_offset(int byte) {
    const int tap = min(byte, WINDOW_BYTES - 1) / PIXEL_BYTES;
    return (tap / KERNEL_W * DILATION_H * PATCH_W + tap % KERNEL_W * DILATION_W) * PIXEL_BYTES + byte % PIXEL_BYTES;
}

KERNEL shallow_conv(INPUT x, INPUT w, RESULT y, OPTIONAL starts, OPTIONAL edges, int w_zero,
                    int M, int N, int pad_h, int pad_w) {
    extern __shared__ __align__(16) uchar memory[];
    uchar* const patch = memory + WEIGHT_BYTES;
    const int lane_id = LID % 32, warp_h = LID / 32 * M_BLOCKS;
    const int tiles_w = CEIL_DIVIDE(y_size2, 16), tiles_h = CEIL_DIVIDE(y_size1, TILE_H);

    for (int at = LID * 16; at < WEIGHT_BYTES; at += WG * 16) copy_chunk(shared_address(memory) + at, (const uchar*)w + at, 16);
    commit_chunks();
    wait_for_inputs();

    NO_UNROLL for (int tile = GROUP_ID; tile < y_size0 * tiles_h * tiles_w; tile += gridDim.x) {
        const int first_w = MODULO(tile, tiles_w) * 16, first_h = MODULO(DIVIDE(tile, tiles_w), tiles_h) * TILE_H;
        const int n = DIVIDE(tile, tiles_w * tiles_h);

        SUM pixels[PASSES][4] = {};
        UNROLL for (int pass = 0; pass < PASSES; ++pass) {
            const int h = first_h * STRIDE_H - pad_h + DIVIDE(pass * WG + LID, PATCH_W);
            const int v = first_w * STRIDE_W - pad_w + MODULO(pass * WG + LID, PATCH_W);
            if (pass * WG + LID < PATCH_H * PATCH_W && INSIDE(h, x_size1) && INSIDE(v, x_size2))
                UNROLL for (int channel = 0; channel < DEPTH; ++channel) pixels[pass][channel] = x_load(x_at(n, h, v, channel));
        }
        BARRIER();  // the last patch has been read
        UNROLL for (int pass = 0; pass < PASSES; ++pass) {
            if (sizeof(w_storage) == 4)
                UNROLL for (int i = 0; i < 4; ++i) pixels[pass][i] = float_from_bits(round_to_tf32(pixels[pass][i]));
            if (pass * WG + LID < PATCH_H * PATCH_W) store_vector<4>((w_storage*)patch + 4 * (pass * WG + LID), pixels[pass]);
        }
        wait_for_chunks<0>();
        BARRIER();

        auto row_of = [&](int in_warp) {
            const int h = first_h + warp_h + in_warp / 16, v = first_w + in_warp % 16;
            return h < y_size1 && v < y_size2 ? (n * y_size1 + h) * y_size2 + v : M;
        };
#define PIECE_ROW(piece) row_of(run_row((piece) / PIECES_PER_RUN, lane_id))
#define PIECE_COL(piece) (col_tile * WARP_N + run_col((piece) / PIECES_PER_RUN, lane_id) + (piece) % PIECES_PER_RUN * VEC)
        const uchar* const corner = patch + (warp_h * STRIDE_H * PATCH_W + lane_id / 4 * STRIDE_W) * PIXEL_BYTES;
        NO_UNROLL for (int col_tile = 0; col_tile < COL_TILES; ++col_tile) {
            y_declare(PIECES);
            FETCH_FIRST_PIECES();
            SUM sums[M_BLOCKS][WARP_N / 2] = {}, x_sums[M_BLOCKS][4] = {};
#if starts_present
            LOAD_STARTS(true);
#endif
            UNROLL for (int step = 0; step < STEPS; ++step) {
                const int byte = step * 32 + lane_id % 4 * 8;
                uint left[M_BLOCKS][4];
                UNROLL for (int block = 0; block < M_BLOCKS; ++block) UNROLL for (int i = 0; i < 2; ++i) {
                    const int shift = (block * STRIDE_H * PATCH_W + i * 8 * STRIDE_W) * PIXEL_BYTES;
                    auto word_at = [&](int at) { return (const uint*)(corner + shift + patch_offset(at)); };
                    const uint2 words = PIXEL_BYTES < 8 ? uint2{*word_at(byte), *word_at(byte + 4)} : *(const uint2*)word_at(byte);
                    // A weight of zero would not hide an infinity.
                    left[block][i] = byte < WINDOW_BYTES ? words.x : 0;
                    left[block][i + 2] = byte + 4 < WINDOW_BYTES ? words.y : 0;
                }
#if HAS_W_ZERO
                const uint ones[2] = {0x01010101, 0x01010101};
                UNROLL for (int block = 0; block < M_BLOCKS; ++block) multiply(x_sums[block], left[block], ones);
#endif
                UNROLL for (int pair = 0; pair < WARP_N / 16; ++pair) {
                    const uint4 right = ((const uint4*)memory)[((col_tile * STEPS + step) * (WARP_N / 16) + pair) * 32 + lane_id];
                    UNROLL for (int block = 0; block < M_BLOCKS; ++block) {
                        multiply(&sums[block][8 * pair], left[block], &right.x);
                        multiply(&sums[block][8 * pair + 4], left[block], &right.z);
                    }
                }
            }
#if HAS_W_ZERO
            SUBTRACT_W_ZERO();
#endif
            EMIT_ALL_PIECES();
        }
    }
}
