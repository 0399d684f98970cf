// Resamples two axes, A and B, by tables that hold each output's TAPS_A or TAPS_B source indices
// and their weights. Without weights it copies the one source. A thread makes VEC neighbours.
// Output element e has the coordinates along_a(e) and along_b(e), and starts from x[others(e)].

KERNEL resize(INPUT x, RESULT y, INPUT sources_a, INPUT sources_b,
              OPTIONAL weights_a, OPTIONAL weights_b, MAP others, MAP along_a, MAP along_b,
              int stride_a, int stride_b, int vectors, int cols) {
    if (GLOBAL_ID >= vectors) return;
    int element = GLOBAL_ID * VEC;
    int start = others(element), first_a = along_a(element) * TAPS_A, first_b = along_b(element) * TAPS_B;
    x_type results[VEC];
#if weights_a_present
    EACH_LANE results[lane] = 0.0f;
    for (int a = 0; a < TAPS_A; ++a)
    for (int b = 0; b < TAPS_B; ++b) {
        x_type values[VEC];
        x_read(values, start + sources_a_load(first_a + a) * stride_a + sources_b_load(first_b + b) * stride_b);
        float weight = weights_a_load(first_a + a) * weights_b_load(first_b + b);
        EACH_LANE results[lane] += weight * values[lane];
    }
#else
    x_read(results, start + sources_a_load(first_a) * stride_a + sources_b_load(first_b) * stride_b);
#endif
    y_finish(results, DIVIDE(element, cols), MODULO(element, cols));
}
