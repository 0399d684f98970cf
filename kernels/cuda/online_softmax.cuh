// The online softmax of a warp's 16 queries, on scores that lie as tensor cores leave them: of each
// block n of 8 keys, a thread's element i has the key 2 * (lane % 4) + i % 2 and the query
// lane / 4 + 8 * (i / 2). That is also how the left operand of the next GEMM lies.

#include "../portable/attention.h"
#include "factors.cuh"

#define EACH_OF(i, count) UNROLL for (int i = 0; i < count; ++i)

#ifndef kept_present  // a user's kernel need not declare it
#define kept_present 0
#endif

// Plain scores stay unscaled until the exponential, which can take one multiply-add. Masked ones
// cannot be scaled first, since the lowest float would overflow. That multiply-add is off by
// an ulp of the largest score, so it serves fp16 only, whose scores the model keeps small.
#define PLAIN (!mask_present && !kept_present && !CAPPED && sizeof(v_storage) == 2)
#ifdef BFLOAT_FACTORS
#define FUSED_EXPONENT false
#else
#define FUSED_EXPONENT PLAIN
#endif
#define LOG2_E 1.4426950408889634f

FUNCTION uint score_bit(int n, int i) { return 1u << (4 * n + i); }

template <int VALUE_BLOCKS> struct OnlineSoftmax {
    float sums[VALUE_BLOCKS][4] = {};  // of weighted values
    float total[2] = {};               // of this thread's weights only, until `join_totals`
    float largest[2] = {-INFINITY, -INFINITY};

    static __device__ float gain(float scale) { return PLAIN ? scale * LOG2_E : LOG2_E; }

    // Turns scores into weights, and rescales the sums to match. Blocks that are not `seen` have
    // only `hidden` keys, and get zeros without an exponential. `filled` has the `score_bit`s
    // of the scores that `fill` replaces.
    template <int KEY_BLOCKS, typename Hidden, typename Seen>
    __device__ __forceinline__ void weigh(float (&scores)[KEY_BLOCKS][4], const float (&penalties)[KEY_BLOCKS][4],
                                          float scale, float softcap, Hidden hidden, Seen seen,
                                          uint filled = 0, float fill = 0.0f) {
        static_assert(KEY_BLOCKS <= 8, "a score needs a bit of `filled`");
        EACH_OF(row, 2) {
            float highest = largest[row];
            EACH_OF(n, KEY_BLOCKS) EACH_OF(col, 2) {
                const int i = 2 * row + col;
                float& score = scores[n][i];
                if (!PLAIN) score *= scale;
                if (CAPPED) score = softcap * tanhf(score / softcap);
                if (kept_present && (filled & score_bit(n, i))) score = fill;
                if (mask_present) score += penalties[n][i];
                if (hidden(n, i)) score = -INFINITY;
                highest = fmaxf(highest, score);
            }
            EACH_OF(level, 2) highest = fmaxf(highest, shuffle_xor(highest, 1 << level));
            const float origin = score_origin(highest), g = gain(scale);
            const float shrink = quick_exp2((largest[row] - origin) * g);
            largest[row] = highest;
            total[row] *= shrink;
            EACH_OF(n, VALUE_BLOCKS) EACH_OF(col, 2) sums[n][2 * row + col] *= shrink;
            EACH_OF(n, KEY_BLOCKS) {
                float* pair = &scores[n][2 * row];
                if (seen(n)) EACH_OF(col, 2) {
                    pair[col] = quick_exp2(FUSED_EXPONENT ? fmaf(pair[col], g, -origin * g) : (pair[col] - origin) * g);
                    total[row] += pair[col];
                } else pair[0] = pair[1] = 0.0f;
            }
        }
    }

    __device__ __forceinline__ void join_totals() {
        EACH_OF(row, 2) EACH_OF(level, 2) total[row] += shuffle_xor(total[row], 1 << level);
    }
};

// The weights of the 16 keys in the blocks `first` and `first + 1`, as a left operand of 16 bits.
template <int KEY_BLOCKS>
FUNCTION void pack_weights(uint (&left)[4], const float (&weights)[KEY_BLOCKS][4], int first) {
    EACH_OF(i, 4) left[i] = pack_factors(weights[first + i / 2][i % 2 * 2], weights[first + i / 2][i % 2 * 2 + 1]);
}
