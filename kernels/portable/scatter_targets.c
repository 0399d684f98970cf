// The first step of a scatter: each index becomes one number, by which the updates can be sorted.

#include "indices.h"

KERNEL scatter_targets(INPUT indices, INPUT sizes, OUTPUT fault, OUTPUT targets, MAP index_of, int count) {
    if (GLOBAL_ID >= count) return;
    READ_INDEX(linear, index_of(GLOBAL_ID))
    targets_store(GLOBAL_ID, linear);
}
