// y = x w for few rows, where reading w takes all the time: see docs/internals/gemv.md.
// With a gain, x passes an RMS norm first. With `up`, the result is silu(x w) * (x up).
//
// A team of TEAM threads shares out K for COLS columns, and a workgroup takes ROWS rows. K is walked
// in K-tiles: each thread loads DEPTH pieces of w, then all stage that part of x, then multiply.
// With K_LAST, w is [N, K], and a piece is one chunk along K of each column. Otherwise w is [K, N],
// and a piece is one chunk of COLS columns at each of four k.

#include "weights.h"

#define TEAMS (WG / TEAM)
#define SETS (1 + up_present)
#if K_LAST
#define VEC4S (PER_CHUNK / 4)  // of x, for a piece
#define LOADS COLS
#else
#define VEC4S 1
#define LOADS 4
#endif
#define TILE_PIECES (TEAM * DEPTH)
#define TILE_VEC4S (TILE_PIECES * VEC4S)
#define PASSES ((TILE_VEC4S + WG - 1) / WG)
#define IS_STAGED(own) (TILE_VEC4S % WG == 0 || (own) < TILE_VEC4S)
// Neighbouring threads meet neighbouring banks, both as they stage and as they multiply.
#define PITCH (TILE_PIECES + 8 / VEC4S)
#define STAGED_AT(row, piece, vec) (((row) * VEC4S + (vec)) * PITCH + (piece))
// Each thread has sums for its columns and one of squares, for each row. They add up in two levels.
#define SUMS (SETS * COLS + gain_present)
#define GROUPS (ROWS * SUMS * WG / 16)

KERNEL gemv(INPUT x, OPTIONAL gain, INPUT w, OPTIONAL scales, OPTIONAL zeros, OPTIONAL up,
            OPTIONAL up_scales, OPTIONAL up_zeros, RESULT y, int M, int N, int K, int pieces, float epsilon) {
    SHARED float4 staged[ROWS * VEC4S * PITCH];
    SHARED float partial[GROUPS * 18];
    int team = K_LAST != 0 ? DIVIDE(LID, TEAM) : MODULO(LID, TEAMS);
    int member = K_LAST != 0 ? MODULO(LID, TEAM) : DIVIDE(LID, TEAMS);
    int row_groups = CEIL_DIVIDE(M, ROWS), first_row = MODULO(GROUP_ID, row_groups) * ROWS;
    int first_col = DIVIDE(GROUP_ID, row_groups) * TEAMS * COLS, own_col = first_col + team * COLS;
    // A GPU masks a code and sets its exponent in one instruction, unless both are constants.
    if (IS_CODED && LID == 0) partial[GROUPS * 17] = float_from_bits(UNIT_EXPONENT);

    // The first threads each finish one element, and load what its epilogue needs beside the weights.
    int last_row = first_row + DIVIDE(LID, TEAMS * COLS), last_col = first_col + MODULO(LID, TEAMS * COLS);
    bool finishes = LID < ROWS * TEAMS * COLS && last_row < M && last_col < N;
    y_declare(1)

    float sums[ROWS][SUMS];
    EACH(r, ROWS) EACH(s, SUMS) sums[r][s] = 0.0f;
    NO_UNROLL for (int first = 0; first < pieces; first += TILE_PIECES) {
        Chunk held[DEPTH][SETS][LOADS];
        float scale[DEPTH][SETS][LOADS][BLOCKS_PER_CHUNK], zero[DEPTH][SETS][LOADS][BLOCKS_PER_CHUNK];
        EACH(d, DEPTH) EACH(c, LOADS) {
            int piece = min(first + d * TEAM + member, pieces - 1), col = min(own_col + c * K_LAST, N - 1);
            int at = K_LAST != 0 ? col * pieces + piece : (4 * piece + c) * DIVIDE(N, COLS) + DIVIDE(col, COLS);
            held[d][0][c] = CHUNK_AT(w, at);
#if up_present
            held[d][1][c] = CHUNK_AT(up, at);
#endif
            EACH(b, BLOCKS_PER_CHUNK) {
                EACH(set, SETS) { scale[d][set][c][b] = 1.0f; zero[d][set][c][b] = MIDDLE_CODE; }
#if scales_present
                scale[d][0][c][b] = scales_load(scales_at(col, BLOCK_OF(piece) + b));
#endif
#if zeros_present
                zero[d][0][c][b] = to_float(zeros_load(zeros_at(col, BLOCK_OF(piece) + b)));
#endif
#if up_scales_present
                scale[d][1][c][b] = up_scales_load(up_scales_at(col, BLOCK_OF(piece) + b));
#endif
#if up_zeros_present
                zero[d][1][c][b] = to_float(up_zeros_load(up_zeros_at(col, BLOCK_OF(piece) + b)));
#endif
            }
        }

#if defined(__CUDACC__)
        if (first == 0) wait_for_inputs();
#endif
        if (first == 0 && finishes) y_fetch(0, last_row, last_col)
        if (first > 0) BARRIER();
        EACH(r, ROWS) {
            float values[PASSES][4], gains[PASSES][4];
            EACH(pass, PASSES) {
                int k = min(4 * (first * VEC4S + pass * WG + LID), K - 4);
                x_read4(values[pass], x_row(min(first_row + r, M - 1)) + k * x_step)
#if gain_present
                gain_read4(gains[pass], k * gain_step)
#endif
            }
            EACH(pass, PASSES) {
                int own = pass * WG + LID;
                bool inside = IS_STAGED(own) && 4 * (first * VEC4S + own) < K;
                EACH(i, 4) {
                    values[pass][i] = inside ? values[pass][i] : 0.0f;
#if gain_present
                    sums[r][SUMS - 1] += values[pass][i] * values[pass][i];
                    values[pass][i] *= inside ? gains[pass][i] : 0.0f;
#endif
                }
                float4 four;
                four.x = values[pass][0], four.y = values[pass][1], four.z = values[pass][2], four.w = values[pass][3];
                if (IS_STAGED(own)) staged[STAGED_AT(r, DIVIDE(own, VEC4S), MODULO(own, VEC4S))] = four;
            }
        }
        BARRIER();

        uint exponent = IS_CODED ? bits_from_float(partial[GROUPS * 17]) : 0u;
        EACH(d, DEPTH) if (MODULO(pieces, TILE_PIECES) == 0 || first + d * TEAM + member < pieces) EACH(r, ROWS) {
#if K_LAST
            EACH(b, BLOCKS_PER_CHUNK) {
                float block[SETS][COLS];
                EACH(set, SETS) EACH(c, COLS) block[set][c] = IS_CODED ? 0.0f : sums[r][set * COLS + c];
                EACH(j, VEC4S / BLOCKS_PER_CHUNK) {
                    int k = 4 * (b * (VEC4S / BLOCKS_PER_CHUNK) + j);
                    float4 four = staged[STAGED_AT(r, d * TEAM + member, k / 4)];
                    EACH(set, SETS) EACH(c, COLS) {
#define TERM(i, lane) four.lane * weight_under(exponent, WORD(held[d][set][c], (k + i) / PER_WORD), (k + i) % PER_WORD, zero[d][set][c][b])
                        block[set][c] = block[set][c] + TERM(0, x) + TERM(1, y) + TERM(2, z) + TERM(3, w);
#if defined(__CUDACC__)  // on so long a run of pure arithmetic, NVRTC's optimiser would take minutes
                        if (IS_CODED) asm volatile("" : "+f"(block[set][c]));
#endif
                    }
                }
                EACH(set, SETS) EACH(c, COLS)
                    sums[r][set * COLS + c] = IS_CODED ? sums[r][set * COLS + c] + block[set][c] * scale[d][set][c][b] : block[set][c];
            }
#else
            float4 four = staged[STAGED_AT(r, d * TEAM + member, 0)];
            EACH(set, SETS) EACH(c, COLS) EACH(i, 4)
                sums[r][set * COLS + c] += WORD(four, i) * weight_in(WORD(held[d][set][i], c / PER_WORD), c % PER_WORD, 0.0f);
#endif
        }
    }

    int place = team * TEAM + member;
    EACH(r, ROWS) EACH(s, SUMS) partial[((r * SUMS + s) * (WG / 16) + (place >> 4)) * 17 + (place & 15)] = sums[r][s];
    BARRIER();
    NO_UNROLL for (int group = LID; group < GROUPS; group += WG) {
        float sum = 0.0f;
        EACH(i, 16) sum += partial[group * 17 + i];
        partial[GROUPS * 17 + group] = sum;
    }
    BARRIER();
    if (finishes) {
        int r = DIVIDE(LID, TEAMS * COLS), col = MODULO(LID, TEAMS * COLS);
        int at = GROUPS * 17 + r * SUMS * (WG / 16);
        float values[SETS], squares = 0.0f;
        EACH(set, SETS) {
            values[set] = 0.0f;
            EACH(i, TEAM / 16)
                values[set] += partial[at + (set * COLS + MODULO(col, COLS)) * (WG / 16) + DIVIDE(col, COLS) * (TEAM / 16) + i];
        }
#if gain_present
        EACH(i, WG / 16) squares += partial[at + (SUMS - 1) * (WG / 16) + i];
        EACH(set, SETS) values[set] *= 1.0f / sqrt(squares / to_float(K) + epsilon);
#endif
#if up_present
        values[0] = values[0] * float_sigmoid(values[0]) * values[1];
#endif
        y_emit(values, 0, last_row, last_col)
    }
}
