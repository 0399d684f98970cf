// The frame of the SIMT GEMM, for convolutions and matrix multiplications alike. For each batch:
//   y[row, col] = sum over k < K of x[row, k] * w[k, col],   row < M, col < N
// In a convolution a row is an output pixel, and k = tap * channels + channel. With POINTWISE there is
// one tap, and no window. With CONV_GROUPS the batches lie along the channels; otherwise along M.
//
// A workgroup makes TILE_M x TILE_N outputs, one K-tile of TILE_K at a time. With split-K
// (`splits` > 1) it stores a partial sum into y[split, ...], for a second kernel to add up.

#include "split.h"
#include "window.h"

#define K (TAPS * channels)
#define CLAMPED_ROW(row) (MODULO(M, TILE_M) == 0 ? (row) : min(row, M - 1))
#define WITHIN_K(k) (MODULO(K, TILE_K) == 0 || (k) < K)

// Declares the workgroup's place: batch, first_row, first_col, first_k_tile and k_tiles, and what to add
// to its rows and columns in y.
#define LOCATE_TILE()                                                            \
    int tiles_n = CEIL_DIVIDE(N, TILE_N), tiles_m = CEIL_DIVIDE(M, TILE_M);      \
    int first_col = MODULO(GROUP_ID, tiles_n) * TILE_N;                          \
    int first_row = MODULO(DIVIDE(GROUP_ID, tiles_n), tiles_m) * TILE_M;         \
    int batch = MODULO(DIVIDE(GROUP_ID, tiles_n * tiles_m), batches);            \
    int split = SPLIT(DIVIDE(GROUP_ID, tiles_n * tiles_m * batches));            \
    int first_k_tile = split * k_tiles_per_split;                                \
    int k_tiles = min(k_tiles_per_split, CEIL_DIVIDE(K, TILE_K) - first_k_tile); \
    int row_shift = (CONV_GROUPS != 0 ? split : split * batches + batch) * M;    \
    int col_shift = CONV_GROUPS != 0 ? batch * N : 0

// Where a row's window starts: its position in x, which may lie outside, and its coordinates.
struct Corner { int at, d, h, w; };
#ifdef __OPENCL_VERSION__
typedef struct Corner Corner;
#endif

// LOCATE_K declares `offset`, how far element k lies from a corner, for IS_THERE and POSITION.
#if POINTWISE
#define LOCATE_ROW(corner, row) \
    corner.at = CONV_GROUPS != 0 ? x_row(row) + batch * channels * x_step : x_row(batch * M + row);
#define LOCATE_K(k) Corner offset; offset.at = (k) * x_step
#define IS_THERE(corner, k) WITHIN_K(k)
#else
#define LOCATE_ROW(corner, row) {                      \
    LOCATE_WINDOW(row);                                \
    corner.at = x_at(n, d0, h0, w0, batch * channels); \
    corner.d = d0; corner.h = h0; corner.w = w0;       \
}
#define LOCATE_K(k)                                                             \
    int tap = DIVIDE(k, channels);                                              \
    Corner offset;                                                              \
    offset.d = MODULO(DIVIDE(tap, KERNEL_W * KERNEL_H), KERNEL_D) * DILATION_D; \
    offset.h = MODULO(DIVIDE(tap, KERNEL_W), KERNEL_H) * DILATION_H;            \
    offset.w = MODULO(tap, KERNEL_W) * DILATION_W;                              \
    offset.at = x_at(0, offset.d, offset.h, offset.w, (k) - tap * channels)
#define IS_THERE(corner, k) \
    (WITHIN_K(k) && INSIDE_X(corner.d + offset.d, corner.h + offset.h, corner.w + offset.w))
#endif

// Loading regardless, from a safe place, lets all of a K-tile's loads be in flight together.
#define POSITION(corner, there) ((there) ? corner.at + offset.at : 0)

// A workgroup stages `count` items in PASSES, and thread LID takes ITEM(pass). In rows of `width`
// items it keeps to one column, of the row STAGED_ROW(pass, width).
#define PASSES(count) (((count) + WG - 1) / WG)
#define ITEM(pass) ((pass) * WG + LID)
#define STAGED_ROW(pass, width) (DIVIDE(LID, width) + (pass) * (WG / (width)))
#define EACH_PASS(count) \
    UNROLL for (int pass = 0; pass < PASSES(count); ++pass) if ((count) % WG == 0 || ITEM(pass) < (count))
