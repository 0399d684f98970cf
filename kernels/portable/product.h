// Convolutions and matrix products as one sum, for each of a batch of matrices w:
//   y[row, col] = sum over k < TERMS of x[row, k] * w[k, col]
// In a convolution a row is an output pixel, and k = tap * depth + channel. With POINTWISE there is
// one tap, and no window. With GROUPED a batch moves along channels; otherwise it moves along rows.
//
// A group makes TILE_M x TILE_N outputs, in steps of TILE_K terms. With `splits` > 1 it takes only
// `share` of the steps, and stores into y[split, ...] for a second kernel to add up.

#include "window.h"

#define TERMS (TAPS * depth)
#define CLAMPED_ROW(row) (MODULO(rows, TILE_M) == 0 ? (row) : min(row, rows - 1))
#define WITHIN_TERMS(k) (MODULO(TERMS, TILE_K) == 0 || (k) < TERMS)

// The remainder only tells a compiler that a single split is number 0. Vulkan is not told: knowing
// the count of steps, NVIDIA's compiler has put a thread's sums in memory, at ten times the cost.
#ifdef VULKAN
#define SPLIT(number) (number)
#else
#define SPLIT(number) MODULO(number, splits)
#endif

// Declares the group's place: batch, first_row, first_col, first_step and steps, and what to add
// to its rows and columns in y.
#define LOCATE_TILE()                                                                   \
    int tiles_n = CEIL_DIVIDE(cols, TILE_N), tiles_m = CEIL_DIVIDE(rows, TILE_M);       \
    int first_col = MODULO(GROUP_ID, tiles_n) * TILE_N;                                 \
    int first_row = MODULO(DIVIDE(GROUP_ID, tiles_n), tiles_m) * TILE_M;                \
    int batch = MODULO(DIVIDE(GROUP_ID, tiles_n * tiles_m), batches);                   \
    int split = SPLIT(DIVIDE(GROUP_ID, tiles_n * tiles_m * batches));                   \
    int first_step = split * share, steps = min(share, CEIL_DIVIDE(TERMS, TILE_K) - first_step); \
    int row_shift = (GROUPED != 0 ? split : split * batches + batch) * rows;            \
    int col_shift = GROUPED != 0 ? batch * cols : 0

// Where a row's window starts: its position in x, which may lie outside, and its coordinates.
struct Corner { int at, d, h, w; };
#ifdef __OPENCL_VERSION__
typedef struct Corner Corner;
#endif

// LOCATE_TERM declares `term`, how far term k lies from a corner, for IS_THERE and POSITION.
#if POINTWISE
#define LOCATE_ROW(corner, row) \
    corner.at = GROUPED != 0 ? x_row(row) + batch * depth * x_step : x_row(batch * rows + row);
#define LOCATE_TERM(k) Corner term; term.at = (k) * x_step
#define IS_THERE(corner, k) WITHIN_TERMS(k)
#else
#define LOCATE_ROW(corner, row) {                         \
    LOCATE_WINDOW(row);                                   \
    corner.at = x_at(n, d0, h0, w0, batch * depth);       \
    corner.d = d0; corner.h = h0; corner.w = w0;          \
}
#define LOCATE_TERM(k)                                                          \
    int tap = DIVIDE(k, depth);                                                 \
    Corner term;                                                         \
    term.d = MODULO(DIVIDE(tap, KERNEL_W * KERNEL_H), KERNEL_D) * DILATION_D;   \
    term.h = MODULO(DIVIDE(tap, KERNEL_W), KERNEL_H) * DILATION_H;              \
    term.w = MODULO(tap, KERNEL_W) * DILATION_W;                                \
    term.at = x_at(0, term.d, term.h, term.w, (k) - tap * depth)
#define IS_THERE(corner, k) \
    (WITHIN_TERMS(k) && INSIDE_X(corner.d + term.d, corner.h + term.h, corner.w + term.w))
#endif

// Loading regardless, from a safe place, lets all of a step's loads be in flight together.
#define POSITION(corner, there) ((there) ? corner.at + term.at : 0)

// A group stages `count` items in PASSES, and thread LID takes ITEM(pass). In lines of `width`
// items it keeps to one place, of line LINE(pass, width).
#define PASSES(count) (((count) + WG - 1) / WG)
#define ITEM(pass) ((pass) * WG + LID)
#define LINE(pass, width) (DIVIDE(LID, width) + (pass) * (WG / (width)))
#define EACH_PASS(count) \
    UNROLL for (int pass = 0; pass < PASSES(count); ++pass) if ((count) % WG == 0 || ITEM(pass) < (count))
