// What kernels with a sliding window share. Features are [count, D, H, W, depth].

#define TAPS (KERNEL_D * KERNEL_H * KERNEL_W)

// Declares n, and the window's first position (d0, h0, w0) in x, for an output pixel of y.
#define LOCATE_WINDOW(pixel)                                                              \
    int w0 = MODULO(pixel, y_size3) * STRIDE_W - pad_w;                                   \
    int h0 = MODULO(DIVIDE(pixel, y_size3), y_size2) * STRIDE_H - pad_h;                  \
    int d0 = MODULO(DIVIDE(pixel, y_size3 * y_size2), y_size1) * STRIDE_D - pad_d;        \
    int n = DIVIDE(pixel, y_size3 * y_size2 * y_size1)

#define INSIDE_X(d, h, w) (INSIDE(d, x_size1) && INSIDE(h, x_size2) && INSIDE(w, x_size3))
