// What drivers get wrong. gpurt/backends/self_test.py has the right answers.

#include "team.h"

KERNEL self_test(INPUT x, INPUT a, INPUT b, INPUT unrounded,
                 OUTPUT swapped, OUTPUT combined, OUTPUT quotients, OUTPUT halves) {
    SHARED float scratch[WG];
    int i = GLOBAL_ID;

    // Two reductions through the same memory, as in a softmax.
    float largest = x_load(i);
    COMBINE_TEAM(largest, fmax, scratch)
    float total = x_load(i) - largest;
    COMBINE_TEAM(total, float_add, scratch)
    combined_store(i, total + 1024.0f * largest);

    scratch[LID] = x_load(i);
    BARRIER();
    swapped_store(i, scratch[LID ^ 63]);

    quotients_store(i, float_div(a_load(i), b_load(i)));
    halves_store(i, unrounded_load(i));
}
