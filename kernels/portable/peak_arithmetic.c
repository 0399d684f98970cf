// Multiplies and adds as fast as the device can, for the profiler's roofline.
// A thread keeps CHAINS independent sums, so that none waits for its own last result.
// Each squares itself, since a compiler can merge steps that are linear. All tend to -0.366.

KERNEL peak_arithmetic(OUTPUT y, int rounds) {
    float sums[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; ++i) sums[i] = to_float(GLOBAL_ID + i) * 1e-9f;
    NO_UNROLL for (int done = 0; done < rounds; ++done)
        UNROLL for (int pass = 0; pass < PASSES; ++pass)
            UNROLL for (int i = 0; i < CHAINS; ++i) sums[i] = sums[i] * sums[i] - 0.5f;
    float total = 0.0f;
    UNROLL for (int i = 0; i < CHAINS; ++i) total += sums[i];
    y_store(GLOBAL_ID, total);
}
