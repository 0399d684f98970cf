// What the attention kernels share. Softmax runs online: each query keeps the largest score so
// far, and its total and its weighted values are rescaled whenever that grows.

#define NONE 0
#define MASKED 1
#define UNDEFINED 2

// What scores are measured from. While all are -inf that is 0, since -inf - -inf would be NaN.
FUNCTION float score_origin(float largest) { return largest == -INFINITY ? 0.0f : largest; }

// Whether a query whose weights sum to `total` gets zeros, by gpurt.ops.attention.ZeroRows.
#define GETS_ZEROS(total) \
    ((ZERO_ROWS != NONE && (total) == 0.0f) || (ZERO_ROWS == UNDEFINED && isnan(total)) || keys == 0)
