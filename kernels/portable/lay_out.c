// Lays N columns of weights out for a GEMM, from `first` on. w is [N, K], and codes are widened.
// A thread takes eight along K. The result is [N, K] with any strides or, with RUN, the image that
// ../cuda/wgmma_product.cu reads: [K-tile, column, 64], columns dealt out and chunks swizzled.

#include "weights.h"

KERNEL lay_out(INPUT w, OPTIONAL scales, OPTIONAL zeros, OUTPUT y, int first, int N, int K, int rows, int depth, int chunks) {
    int row = ALONG_K != 0 ? DIVIDE(GLOBAL_ID, DIVIDE(depth, 8)) : MODULO(GLOBAL_ID, rows);
    int k = 8 * (ALONG_K != 0 ? MODULO(GLOBAL_ID, DIVIDE(depth, 8)) : DIVIDE(GLOBAL_ID, rows));
    if (row >= rows || k >= depth) return;
#if RUN
    int col = row - MODULO(row, 4 * RUN) + (row & 6) / 2 * RUN + MODULO(row, 4 * RUN) / 8 * 2 + (row & 1);
    int at = y_at(k >> 6, row, (k & 63) ^ (row & 7) * 8);
#else
    int col = row, at = y_at(row, k);
#endif
    float values[8];
    EACH_LANE values[lane] = 0.0f;
    if (col < N && k < K) {
#if scales_present
        float scale = scales_load(scales_at(first + col, DIVIDE(k, BLOCK))), zero = MIDDLE_CODE;
#if zeros_present
        zero = to_float(zeros_load(zeros_at(first + col, DIVIDE(k, BLOCK))));
#endif
        Chunk chunk = CHUNK_AT(w, (first + col) * chunks + DIVIDE(k, PER_CHUNK));
        int word = DIVIDE(MODULO(k, PER_CHUNK), PER_WORD);
        EACH_LANE values[lane] = weight_in(WORD(chunk, word + lane / PER_WORD), lane % PER_WORD, zero) * scale;
#else
        w_read(values, w_at(first + col, k))
#endif
    }
    y_write(at, values)
}
