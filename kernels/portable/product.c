// The fast SIMT GEMM. product.h gives the sum.
//
// Loads move a vec4 at a time: along K in x, and along N in w. While the workgroup multiplies one
// K-tile in shared memory, the next is on its way into registers. A thread keeps THREAD_M x THREAD_N
// sums. K_PARTS sets of threads share out each K-tile, which gives a small tile enough threads.
// X_RUN is 4 if no vec4 of x spans two taps, or else 1.

#include "product.h"

#define THREADS_N (TILE_N / THREAD_N)
#define THREADS_M (TILE_M / THREAD_M)
#define THREADS (THREADS_N * THREADS_M)  // of one part of K
#define VECS_K (TILE_K / 4)
#define VECS_N (TILE_N / 4)
#define X_VECS (TILE_M * VECS_K)
#define W_VECS (TILE_K * VECS_N)

// Two stages take turns. x is staged transposed, as vec4s along M for k = 4 * vec + e, with a
// gap after every four k that keeps the stores of neighbouring threads in different banks.
#define X_PITCH (TILE_M + (VECS_K < 8 ? 8 / VECS_K : 1))
#define STAGE_VECS (VECS_K * X_PITCH + W_VECS)
#define X_STAGED(stage, vec, e, at) staged[(stage) * STAGE_VECS + W_VECS + (vec) * X_PITCH + (e) * (TILE_M / 4) + (at)]
#define W_STAGED(stage, k, vec) staged[(stage) * STAGE_VECS + (k) * VECS_N + (vec)]
// At the end the same memory brings the other parts' sums to the first.
#define PARTIAL_VECS ((K_PARTS - 1) * TILE_M * VECS_N)
#define PARTIAL(k_part, i, j) staged[((((k_part) - 1) * THREAD_M + (i)) * (THREAD_N / 4) + (j) / 4) * THREADS + thread]

#define EACH_ROW UNROLL for (int i = 0; i < THREAD_M; ++i)
#define EACH_VEC4 UNROLL for (int j = 0; j < THREAD_N; j += 4)
#define EACH_OF_FOUR UNROLL for (int e = 0; e < 4; ++e)
#define UNPACK(values, at, from) { Vec4 v_ = from; values[at] = v_.x; values[at + 1] = v_.y; values[at + 2] = v_.z; values[at + 3] = v_.w; }
#define PACK(to, values, at) { Vec4 v_; v_.x = values[at]; v_.y = values[at + 1]; v_.z = values[at + 2]; v_.w = values[at + 3]; to = v_; }

#if defined(VULKAN)
#define ELEMENT(vec, e) vec[e]
#elif defined(__OPENCL_VERSION__)
#define ELEMENT(vec, e) ((__local x_type*)&vec)[e]
#else
#define ELEMENT(vec, e) ((x_type*)&vec)[e]
#endif

KERNEL vec4_gemm(INPUT x, INPUT w, RESULT y, MAP w_matrix, int w_pitch, int batches, int M, int N,
               int channels, int splits, int k_tiles_per_split, int pad_d, int pad_h, int pad_w, int x_zero, int w_zero) {
    SHARED Vec4 staged[2 * STAGE_VECS > PARTIAL_VECS ? 2 * STAGE_VECS : PARTIAL_VECS];
    LOCATE_TILE();
    // Four neighbours form a square, so that each read of shared memory serves two of them.
    int thread = MODULO(LID, THREADS), k_part = K_PARTS > 1 ? DIVIDE(LID, THREADS) : 0;
    int across = MODULO(thread >> 2, THREADS_N / 2) * 2 + (thread & 1);
    int down = DIVIDE(thread, 2 * THREADS_N) * 2 + (thread >> 1 & 1);

    int staged_row = STAGED_ROW(0, VECS_K);
    Corner corners[PASSES(X_VECS)];
    EACH_PASS(X_VECS) {
        int row = CLAMPED_ROW(first_row + STAGED_ROW(pass, VECS_K));
        LOCATE_ROW(corners[pass], row)
    }
    int w_start = w_matrix(batch) + min(first_col + MODULO(LID, VECS_N) * 4, (N - 1) & ~3) * w_step;

    x_type sums[THREAD_M][THREAD_N];
    EACH_ROW EACH_VEC4 EACH_OF_FOUR sums[i][j + e] = x_convert(0);
    NO_UNROLL for (int k_tile = 0; k_tile <= k_tiles; ++k_tile) {
        int first_k = (first_k_tile + k_tile) * TILE_K, stage = k_tile & 1;
        x_type x_next[PASSES(X_VECS)][4], w_next[PASSES(W_VECS)][4];
        bool there[PASSES(X_VECS)][4 / X_RUN];
        if (k_tile < k_tiles) {
            EACH_PASS(W_VECS) {
                int k = first_k + STAGED_ROW(pass, VECS_N);
                w_read4(w_next[pass], w_start + (WITHIN_K(k) ? k : 0) * w_pitch);
            }
            UNROLL for (int e = 0; e < 4 / X_RUN; ++e) {
                int k = first_k + MODULO(LID, VECS_K) * 4 + e;
                LOCATE_K(k);
                EACH_PASS(X_VECS) {
                    there[pass][e] = IS_THERE(corners[pass], k);
#if X_RUN == 4
                    x_read4(x_next[pass], POSITION(corners[pass], there[pass][e]));
#else
                    x_next[pass][e] = x_load(POSITION(corners[pass], there[pass][e]));
#endif
                }
            }
        }
        if (k_tile > 0) UNROLL for (int turn = 0; turn < TILE_K / K_PARTS; ++turn) {
            int vec = turn / 4 * K_PARTS + k_part, e = turn % 4;
            x_type left[THREAD_M], right[THREAD_N];
            UNROLL for (int i = 0; i < THREAD_M; i += 4)
                UNPACK(left, i, X_STAGED(1 - stage, vec, e, down + i / 4 * THREADS_M))
            EACH_VEC4 UNPACK(right, j, W_STAGED(1 - stage, vec * 4 + e, across + j / 4 * THREADS_N))
            // To and fro: a multiplication that shares a factor with the last one spares a register read.
            UNROLL for (int j = 0; j < THREAD_N; ++j) UNROLL for (int n = 0; n < THREAD_M; ++n) {
                int i = j % 2 == 0 ? n : THREAD_M - 1 - n;
                sums[i][j] += left[i] * right[j];
            }
        }
        if (k_tile < k_tiles) {
            EACH_PASS(W_VECS) {
                int k = STAGED_ROW(pass, VECS_N);
                EACH_OF_FOUR w_next[pass][e] = WITHIN_K(first_k + k) ? w_centered(w_next[pass][e]) : x_convert(0);
                PACK(W_STAGED(stage, k, MODULO(LID, VECS_N)), w_next[pass], 0)
            }
            EACH_PASS(X_VECS) EACH_OF_FOUR
                ELEMENT(X_STAGED(stage, MODULO(LID, VECS_K), e, (staged_row >> 2) + pass * (WG / VECS_K / 4)), staged_row & 3) =
                    there[pass][e / X_RUN] ? x_centered(x_next[pass][e]) : x_convert(0);
        }
        BARRIER();
    }

#if K_PARTS > 1
    if (k_part > 0) EACH_ROW EACH_VEC4 PACK(PARTIAL(k_part, i, j), sums[i], j)
    BARRIER();
    if (k_part > 0) return;
    for (int other = 1; other < K_PARTS; ++other) EACH_ROW EACH_VEC4 {
        x_type theirs[4];
        UNPACK(theirs, 0, PARTIAL(other, i, j))
        EACH_OF_FOUR sums[i][j + e] += theirs[e];
    }
#endif

    UNROLL for (int j = 0; j < THREAD_N; j += VEC)
    UNROLL for (int i = 0; i < THREAD_M; i += 4) {
        int row = first_row + down * 4 + i * THREADS_M, col = first_col + (across + j / 4 * THREADS_N) * 4 + j % 4;
        if (MODULO(N, TILE_N) == 0 || col < N) {
            y_declare(4)
            EACH_OF_FOUR y_fetch(e, row_shift + CLAMPED_ROW(row + e), col_shift + col)
            EACH_OF_FOUR {
                x_type values[VEC];
                EACH_LANE values[lane] = sums[i + e][j + lane];
                if (MODULO(M, TILE_M) == 0 || row + e < M) y_emit(values, e, row_shift + row + e, col_shift + col)
            }
        }
    }
}
