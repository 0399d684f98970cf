// What drivers get wrong. gpurt/backends/self_test.py has the right answers.

#include "team.h"

KERNEL self_test(INPUT x, INPUT a, INPUT b, INPUT unrounded,
                 OUTPUT swapped, OUTPUT combined, OUTPUT quotients, OUTPUT in_fp16) {
    SHARED float scratch[WG];
    int i = GLOBAL_ID;

    // Two reductions through the same memory, as in a softmax.
    float largest = x_load(i);
    COMBINE_TEAM(largest, fmax, scratch)
    float total = x_load(i) - largest;
    COMBINE_TEAM(total, float_add, scratch)
    combined_store(i, total + 1024.0f * largest);

    // A value from another thread must outlast the shared memory that it came through.
    scratch[LID] = x_load(i);
    BARRIER();
    float other = scratch[LID ^ 63];
    BARRIER();
    scratch[LID] = 1.0f;
    BARRIER();
    swapped_store(i, other * scratch[0]);

    quotients_store(i, float_div(a_load(i), b_load(i)));
    in_fp16_store(i, unrounded_load(i));
}
