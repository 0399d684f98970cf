// y = x w for few rows, where reading w takes all the time: see docs/internals/gemv.md.
// With a gain, x passes an RMS norm first. With `up`, the result is silu(x w) * (x up).
//
// A team of TEAM threads shares out K for COLS columns, and a workgroup takes ROWS rows. K is
// walked in slabs: each thread loads its chunks of w, then all stage the slab of x, then multiply.
// With K_LAST, w is [N, K] and a chunk lies along K. Otherwise it is [K, N], and a chunk is COLS.

#include "weights.h"

#define TEAMS (WG / TEAM)
#define SETS (1 + up_present)
#if K_LAST
#define ALONG_K PER_CHUNK
#define LOADS COLS
#else
#define ALONG_K 1
#define LOADS 1
#endif
#define CHUNKS_PER_SLAB (TEAM * DEPTH)
#define SLAB (CHUNKS_PER_SLAB * ALONG_K)
// Neighbouring members read neighbouring banks. Staging writes four values a thread, hence the 1.
#define PITCH (CHUNKS_PER_SLAB + 1)
#define STAGED_AT(row, chunk, k) (((row) * ALONG_K + (k)) * PITCH + (chunk))
// Each thread has sums for its columns and one of squares, for each row. They add up in two levels.
#define SUMS (SETS * COLS + 1)
#define GROUPS (ROWS * SUMS * WG / 16)

KERNEL gemv(INPUT x, OPTIONAL gain, INPUT w, OPTIONAL scales, OPTIONAL zeros, OPTIONAL up,
            OPTIONAL up_scales, OPTIONAL up_zeros, RESULT y, int M, int N, int K, int chunks, float epsilon) {
    SHARED float staged[ROWS * ALONG_K * PITCH > GROUPS * 18 ? ROWS * ALONG_K * PITCH : GROUPS * 18];
    int team = K_LAST != 0 ? DIVIDE(LID, TEAM) : MODULO(LID, TEAMS);
    int member = K_LAST != 0 ? MODULO(LID, TEAM) : DIVIDE(LID, TEAMS);
    int row_groups = CEIL_DIVIDE(M, ROWS), first_row = MODULO(GROUP_ID, row_groups) * ROWS;
    int first_col = DIVIDE(GROUP_ID, row_groups) * TEAMS * COLS, own_col = first_col + team * COLS;

    float sums[ROWS][SUMS];
    EACH(r, ROWS) EACH(s, SUMS) sums[r][s] = 0.0f;
    NO_UNROLL for (int first = 0; first < chunks; first += CHUNKS_PER_SLAB) {
        Chunk held[DEPTH][SETS][LOADS];
        float scale[DEPTH][SETS][LOADS][BLOCKS_PER_CHUNK], zero[DEPTH][SETS][LOADS][BLOCKS_PER_CHUNK];
        EACH(d, DEPTH) EACH(c, LOADS) {
            int chunk = min(first + d * TEAM + member, chunks - 1), col = min(own_col + c, N - 1);
            int at = K_LAST != 0 ? col * chunks + chunk : chunk * DIVIDE(N, COLS) + DIVIDE(col, COLS);
            held[d][0][c] = CHUNK_AT(w, at);
#if up_present
            held[d][1][c] = CHUNK_AT(up, at);
#endif
            EACH(b, BLOCKS_PER_CHUNK) {
                EACH(set, SETS) { scale[d][set][c][b] = 1.0f; zero[d][set][c][b] = MIDDLE_CODE; }
#if scales_present
                scale[d][0][c][b] = scales_load(scales_at(col, BLOCK_OF(chunk) + b));
#endif
#if zeros_present
                zero[d][0][c][b] = to_float(zeros_load(zeros_at(col, BLOCK_OF(chunk) + b)));
#endif
#if up_scales_present
                scale[d][1][c][b] = up_scales_load(up_scales_at(col, BLOCK_OF(chunk) + b));
#endif
#if up_zeros_present
                zero[d][1][c][b] = to_float(up_zeros_load(up_zeros_at(col, BLOCK_OF(chunk) + b)));
#endif
            }
        }

#if defined(__CUDACC__)
        if (first == 0) wait_for_inputs();
#endif
        EACH(r, ROWS) EACH(pass, (SLAB / 4 + WG - 1) / WG) {
            int own = 4 * (pass * WG + LID), k = first * ALONG_K + own;
            float values[4];
            x_read4(values, x_row(min(first_row + r, M - 1)) + min(k, K - 4) * x_step)
#if gain_present
            float gains[4];
            gain_read4(gains, min(k, K - 4) * gain_step)
            EACH(i, 4) {
                sums[r][SUMS - 1] += own < SLAB && k < K ? values[i] * values[i] : 0.0f;
                values[i] *= gains[i];
            }
#endif
            if (own < SLAB) EACH(i, 4)
                staged[STAGED_AT(r, DIVIDE(own + i, ALONG_K), MODULO(own + i, ALONG_K))] = k < K ? values[i] : 0.0f;
        }
        BARRIER();

        EACH(d, DEPTH) if (first + d * TEAM + member < chunks) EACH(r, ROWS) EACH(b, BLOCKS_PER_CHUNK) {
#if K_LAST
            float block[SETS][COLS];
            EACH(set, SETS) EACH(c, COLS) block[set][c] = IS_CODED ? 0.0f : sums[r][set * COLS + c];
            EACH(i, PER_CHUNK / BLOCKS_PER_CHUNK) {
                int k = b * (PER_CHUNK / BLOCKS_PER_CHUNK) + i;
                float value = staged[STAGED_AT(r, d * TEAM + member, k)];
                EACH(set, SETS) EACH(c, COLS)
                    block[set][c] += value * weight_in(WORD(held[d][set][c], k / PER_WORD), k % PER_WORD, zero[d][set][c][b]);
            }
            EACH(set, SETS) EACH(c, COLS)
                sums[r][set * COLS + c] = IS_CODED ? sums[r][set * COLS + c] + block[set][c] * scale[d][set][c][b] : block[set][c];
#else
            float value = staged[STAGED_AT(r, d * TEAM + member, 0)];
            EACH(set, SETS) EACH(c, COLS)
                sums[r][set * COLS + c] += value * weight_in(WORD(held[d][set][0], c / PER_WORD), c % PER_WORD, 0.0f);
#endif
        }
        BARRIER();
    }

    int place = team * TEAM + member;
    EACH(r, ROWS) EACH(s, SUMS) staged[((r * SUMS + s) * (WG / 16) + (place >> 4)) * 17 + (place & 15)] = sums[r][s];
    BARRIER();
    for (int group = LID; group < GROUPS; group += WG) {
        float sum = 0.0f;
        EACH(i, 16) sum += staged[group * 17 + i];
        staged[GROUPS * 17 + group] = sum;
    }
    BARRIER();
    for (int item = LID; item < ROWS * TEAMS * COLS; item += WG) {
        int r = DIVIDE(item, TEAMS * COLS), col = MODULO(item, TEAMS * COLS);
        int at = GROUPS * 17 + r * SUMS * (WG / 16);
        float values[SETS], squares = 0.0f;
        EACH(set, SETS) {
            values[set] = 0.0f;
            EACH(i, TEAM / 16)
                values[set] += staged[at + (set * COLS + MODULO(col, COLS)) * (WG / 16) + DIVIDE(col, COLS) * (TEAM / 16) + i];
        }
#if gain_present
        EACH(i, WG / 16) squares += staged[at + (SUMS - 1) * (WG / 16) + i];
        EACH(set, SETS) values[set] *= 1.0f / sqrt(squares / to_float(K) + epsilon);
#endif
#if up_present
        values[0] = values[0] * float_sigmoid(values[0]) * values[1];
#endif
        if (first_row + r < M && first_col + col < N) y_finish(values, first_row + r, first_col + col)
    }
}
