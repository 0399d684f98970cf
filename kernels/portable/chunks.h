// The frame of the GEMMs on matrix units. For each batch:
//   y[row, col] = sum over taps and channels of x[the row's window at the tap, channel] * w[col, tap, channel]
// Channels are adjacent in x and w, and move in chunks of 16 bytes, which are CHUNK elements.
//
// A workgroup makes TILE_M x TILE_N outputs, from K-tiles of CHUNKS chunks a row. Each of its
// subgroups has SUB_M x SUB_N of them, and K_PARTS sets of subgroups share out every K-tile. With
// split-K (`splits` > 1) it stores a partial sum into y[split, ...], for a second kernel to add up.

#include "split.h"
#include "window.h"

#define CHUNKS_PER_TAP CEIL_DIVIDE(channels, CHUNK)
#define K_TILES CEIL_DIVIDE(TAPS * CHUNKS_PER_TAP, CHUNKS)
#define SUBS_N (TILE_N / SUB_N)
#define SUBS (TILE_M / SUB_M * SUBS_N)
#define ROW_SHIFT (split * rows_per_split + batch * rows_per_batch)
#define COL_SHIFT (batch * cols_per_batch)

// Neighbouring workgroups go along the shorter side, so that the longer operand is fetched once.
#define LOCATE_TILE()                                                                       \
    int tiles_m = CEIL_DIVIDE(M, TILE_M), tiles_n = CEIL_DIVIDE(N, TILE_N);                 \
    int tile = MODULO(GROUP_ID, tiles_m * tiles_n);                                         \
    int first_row = (M < N ? MODULO(tile, tiles_m) : DIVIDE(tile, tiles_n)) * TILE_M;       \
    int first_col = (M < N ? DIVIDE(tile, tiles_m) : MODULO(tile, tiles_n)) * TILE_N;       \
    int batch = MODULO(DIVIDE(GROUP_ID, tiles_m * tiles_n), batches);                       \
    int split = SPLIT(DIVIDE(GROUP_ID, tiles_m * tiles_n * batches));                       \
    int first_k_tile = DIVIDE(split * K_TILES, splits), end_k_tile = DIVIDE((split + 1) * K_TILES, splits)

// A thread stages the chunk `chunk` of the row `staged_row`, and of every ROWS_PER_PASS-th after it.
#define ROWS_PER_PASS (WG / CHUNKS)
#define PASSES(rows) (((rows) + ROWS_PER_PASS - 1) / ROWS_PER_PASS)
#define STAGED_ROW (staged_row + pass * ROWS_PER_PASS)
#define IS_STAGED(rows) ((pass + 1) * ROWS_PER_PASS <= (rows) || STAGED_ROW < (rows))
#define EACH_PASS(rows) UNROLL for (int pass = 0; pass < PASSES(rows); ++pass)

// Where the thread's rows and columns start. Those past the edge repeat the last.
#define LOCATE_ROWS(column_of)                                                                          \
    int corner[PASSES(TILE_M)], front[PASSES(TILE_M)], top[PASSES(TILE_M)], side[PASSES(TILE_M)];       \
    int column[PASSES(TILE_N)];                                                                         \
    EACH_PASS(TILE_M) {                                                                                 \
        int row = min(first_row + STAGED_ROW, M - 1);                                                   \
        side[pass] = MODULO(row, out_w) * STRIDE_W - pad_w;                                             \
        top[pass] = MODULO(DIVIDE(row, out_w), out_h) * STRIDE_H - pad_h;                               \
        front[pass] = MODULO(DIVIDE(row, out_w * out_h), out_d) * STRIDE_D - pad_d;                     \
        corner[pass] = x_batch(batch) + x_at(DIVIDE(row, out_w * out_h * out_d), front[pass], top[pass], side[pass], 0); \
    }                                                                                                   \
    EACH_PASS(TILE_N) {                                                                                 \
        int col = first_col + column_of(STAGED_ROW);                                                    \
        bool is_whole = MODULO(N, TILE_N) == 0 && (pass + 1) * ROWS_PER_PASS <= TILE_N;                 \
        column[pass] = w_batch(batch) + w_at(is_whole ? col : min(col, N - 1), 0, 0, 0, 0);             \
    }

// The thread's chunk of a K-tile: how many of its `elements` exist, and how far it lies from there.
#define LOCATE_CHUNK(k_tile)                                                                            \
    int tap = TAPS == 1 ? 0 : DIVIDE((k_tile) * CHUNKS + chunk, CHUNKS_PER_TAP);                        \
    int channel = ((k_tile) * CHUNKS + chunk - tap * CHUNKS_PER_TAP) * CHUNK;                           \
    bool within_k = MODULO(TAPS * CHUNKS_PER_TAP, CHUNKS) == 0 || (k_tile) * CHUNKS + chunk < TAPS * CHUNKS_PER_TAP; \
    int elements = !within_k ? 0 : MODULO(channels, CHUNK) == 0 ? CHUNK : min(channels - channel, CHUNK); \
    int kd = KERNEL_D == 1 ? 0 : DIVIDE(tap, KERNEL_W * KERNEL_H);                                      \
    int kh = MODULO(DIVIDE(tap, KERNEL_W), KERNEL_H), kw = MODULO(tap, KERNEL_W);                       \
    int x_distance = x_at(0, kd * DILATION_D, kh * DILATION_H, kw * DILATION_W, channel);               \
    int w_distance = within_k ? w_at(0, kd, kh, kw, channel) : 0

#define IS_IN_X                                                                                         \
    (within_k && (PADDED == 0 || INSIDE_X(front[pass] + kd * DILATION_D, top[pass] + kh * DILATION_H,   \
                                          side[pass] + kw * DILATION_W)))
