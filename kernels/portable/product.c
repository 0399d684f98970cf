// The fast convolution and matrix product, in ordinary arithmetic. product.h gives the sum.
//
// Loads move quads of four elements: along k in x, and along columns in w. While the group
// multiplies one step's quads in shared memory, the next step's are on their way into registers.
// A thread keeps THREAD_ROWS x THREAD_COLS sums. SLICES sets of threads share out each step's terms,
// which gives a small tile enough threads. X_RUN is 4 if no quad of x spans two taps, or else 1.

#include "product.h"

#define ACROSS (TILE_N / THREAD_COLS)
#define DOWN (TILE_M / THREAD_ROWS)
#define THREADS (ACROSS * DOWN)  // of one slice
#define QUADS_K (TILE_K / 4)
#define QUADS_N (TILE_N / 4)
#define X_QUADS (TILE_M * QUADS_K)
#define W_QUADS (TILE_K * QUADS_N)

// Two stages take turns. x is staged transposed, as quads of rows for term 4 * quad + e, with a
// gap after every four terms that keeps the stores of neighbouring threads in different banks.
#define X_PITCH (TILE_M + (QUADS_K < 8 ? 8 / QUADS_K : 1))
#define STAGE_QUADS (QUADS_K * X_PITCH + W_QUADS)
#define X_STAGED(stage, quad, e, rows) staged[(stage) * STAGE_QUADS + W_QUADS + (quad) * X_PITCH + (e) * (TILE_M / 4) + (rows)]
#define W_STAGED(stage, k, quad) staged[(stage) * STAGE_QUADS + (k) * QUADS_N + (quad)]
// At the end the same memory brings the other slices' sums to the first.
#define HANDED_QUADS ((SLICES - 1) * TILE_M * QUADS_N)
#define HANDED(slice, i, j) staged[((((slice) - 1) * THREAD_ROWS + (i)) * (THREAD_COLS / 4) + (j) / 4) * THREADS + thread]

#define EACH_ROW UNROLL for (int i = 0; i < THREAD_ROWS; ++i)
#define EACH_QUAD UNROLL for (int j = 0; j < THREAD_COLS; j += 4)
#define EACH_OF_FOUR UNROLL for (int e = 0; e < 4; ++e)
#define UNPACK(values, at, from) { Quad q_ = from; values[at] = q_.x; values[at + 1] = q_.y; values[at + 2] = q_.z; values[at + 3] = q_.w; }
#define PACK(to, values, at) { Quad q_; q_.x = values[at]; q_.y = values[at + 1]; q_.z = values[at + 2]; q_.w = values[at + 3]; to = q_; }

#if defined(VULKAN)
#define ELEMENT(quad, e) quad[e]
#elif defined(__OPENCL_VERSION__)
#define ELEMENT(quad, e) ((__local x_type*)&quad)[e]
#else
#define ELEMENT(quad, e) ((x_type*)&quad)[e]
#endif

KERNEL product(INPUT x, INPUT w, RESULT y, MAP w_matrix, int w_line, int batches, int rows, int cols,
               int depth, int splits, int share, int pad_d, int pad_h, int pad_w, int x_zero, int w_zero) {
    SHARED Quad staged[2 * STAGE_QUADS > HANDED_QUADS ? 2 * STAGE_QUADS : HANDED_QUADS];
    LOCATE_TILE();
    // Four neighbours form a square, so that each read of shared memory serves two of them.
    int thread = MODULO(LID, THREADS), slice = SLICES > 1 ? DIVIDE(LID, THREADS) : 0;
    int across = MODULO(thread >> 2, ACROSS / 2) * 2 + (thread & 1);
    int down = DIVIDE(thread, 2 * ACROSS) * 2 + (thread >> 1 & 1);

    int x_line = LINE(0, QUADS_K);
    Corner corners[PASSES(X_QUADS)];
    EACH_PASS(X_QUADS) {
        int row = CLAMPED_ROW(first_row + LINE(pass, QUADS_K));
        LOCATE_ROW(corners[pass], row)
    }
    int w_start = w_matrix(batch) + min(first_col + MODULO(LID, QUADS_N) * 4, (cols - 1) & ~3) * w_step;

    x_type sums[THREAD_ROWS][THREAD_COLS];
    EACH_ROW EACH_QUAD EACH_OF_FOUR sums[i][j + e] = x_convert(0);
    NO_UNROLL for (int step = 0; step <= steps; ++step) {
        int first_k = (first_step + step) * TILE_K, stage = step & 1;
        x_type x_next[PASSES(X_QUADS)][4], w_next[PASSES(W_QUADS)][4];
        bool there[PASSES(X_QUADS)][4 / X_RUN];
        if (step < steps) {
            EACH_PASS(W_QUADS) {
                int k = first_k + LINE(pass, QUADS_N);
                w_read4(w_next[pass], w_start + (WITHIN_TERMS(k) ? k : 0) * w_line);
            }
            UNROLL for (int e = 0; e < 4 / X_RUN; ++e) {
                int k = first_k + MODULO(LID, QUADS_K) * 4 + e;
                LOCATE_TERM(k);
                EACH_PASS(X_QUADS) {
                    there[pass][e] = IS_THERE(corners[pass], k);
#if X_RUN == 4
                    x_read4(x_next[pass], POSITION(corners[pass], there[pass][e]));
#else
                    x_next[pass][e] = x_load(POSITION(corners[pass], there[pass][e]));
#endif
                }
            }
        }
        if (step > 0) UNROLL for (int turn = 0; turn < TILE_K / SLICES; ++turn) {
            int quad = turn / 4 * SLICES + slice, e = turn % 4;
            x_type left[THREAD_ROWS], right[THREAD_COLS];
            UNROLL for (int i = 0; i < THREAD_ROWS; i += 4)
                UNPACK(left, i, X_STAGED(1 - stage, quad, e, down + i / 4 * DOWN))
            EACH_QUAD UNPACK(right, j, W_STAGED(1 - stage, quad * 4 + e, across + j / 4 * ACROSS))
            // To and fro: a product that shares a factor with the last one spares a register read.
            UNROLL for (int j = 0; j < THREAD_COLS; ++j) UNROLL for (int n = 0; n < THREAD_ROWS; ++n) {
                int i = j % 2 == 0 ? n : THREAD_ROWS - 1 - n;
                sums[i][j] += left[i] * right[j];
            }
        }
        if (step < steps) {
            EACH_PASS(W_QUADS) {
                int k = LINE(pass, QUADS_N);
                EACH_OF_FOUR w_next[pass][e] = WITHIN_TERMS(first_k + k) ? w_centered(w_next[pass][e]) : x_convert(0);
                PACK(W_STAGED(stage, k, MODULO(LID, QUADS_N)), w_next[pass], 0)
            }
            EACH_PASS(X_QUADS) EACH_OF_FOUR
                ELEMENT(X_STAGED(stage, MODULO(LID, QUADS_K), e, (x_line >> 2) + pass * (WG / QUADS_K / 4)), x_line & 3) =
                    there[pass][e / X_RUN] ? x_centered(x_next[pass][e]) : x_convert(0);
        }
        BARRIER();
    }

#if SLICES > 1
    if (slice > 0) EACH_ROW EACH_QUAD PACK(HANDED(slice, i, j), sums[i], j)
    BARRIER();
    if (slice > 0) return;
    for (int other = 1; other < SLICES; ++other) EACH_ROW EACH_QUAD {
        x_type theirs[4];
        UNPACK(theirs, 0, HANDED(other, i, j))
        EACH_OF_FOUR sums[i][j + e] += theirs[e];
    }
#endif

    UNROLL for (int j = 0; j < THREAD_COLS; j += VEC)
    UNROLL for (int i = 0; i < THREAD_ROWS; i += 4) {
        int row = first_row + down * 4 + i * DOWN, col = first_col + (across + j / 4 * ACROSS) * 4 + j % 4;
        if (MODULO(cols, TILE_N) == 0 || col < cols) {
            y_declare(4)
            EACH_OF_FOUR y_fetch(e, row_shift + CLAMPED_ROW(row + e), col_shift + col)
            EACH_OF_FOUR {
                x_type values[VEC];
                EACH_LANE values[lane] = sums[i + e][j + lane];
                if (MODULO(rows, TILE_M) == 0 || row + e < rows) y_emit(values, e, row_shift + row + e, col_shift + col)
            }
        }
    }
}
