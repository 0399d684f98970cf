// Joins the partial softmaxes of decode_attention.c. A thread makes one element of y, and loads
// AT_ONCE partials before it uses any, so that it waits for memory only once for them all.

#include "attention.h"

#define EACH_SPLIT UNROLL for (int i = 0; i < AT_ONCE; ++i)

KERNEL decode_merge(INPUT partials, OUTPUT y, int heads, int keys, int splits, int count) {
    if (GLOBAL_ID >= count) return;
    int row = DIVIDE(GLOBAL_ID, SIZE), element = MODULO(GLOBAL_ID, SIZE);
    float largest = -INFINITY, total = 0.0f, sum = 0.0f;
    for (int first = 0; first < splits; first += AT_ONCE) {
        float sums[AT_ONCE], highests[AT_ONCE], totals[AT_ONCE], before = largest;
        EACH_SPLIT {
            int split = min(first + i, splits - 1);
            sums[i] = partials_load(partials_at(row, split, element));
            highests[i] = partials_load(partials_at(row, split, SIZE));
            totals[i] = partials_load(partials_at(row, split, SIZE + 1));
        }
        EACH_SPLIT largest = fmax(largest, highests[i]);
        float origin = score_origin(largest), shrink = exp(before - origin);
        total *= shrink;
        sum *= shrink;
        EACH_SPLIT if (first + i < splits) {
            float weight = exp(highests[i] - origin);
            total += weight * totals[i];
            sum += weight * sums[i];
        }
    }
    y_store(y_at(DIVIDE(row, heads), 0, MODULO(row, heads), element), GETS_ZEROS(total) ? 0.0f : sum / total);
}
