// Matrix units multiply 8-bit factors as stored, with zeros for the padding, so
//   sum of (x - x_zero) * (w - w_zero) = their sum - w_zero * (sum of x) - x_zero * (sum of w - w_zero)
// over the taps inside the image. The last term is known beforehand. It is `starts[edge, col]`,
// where `edges[pixel]` tells which of the taps fall outside. A bias may be part of it too.

#if edges_present
#define START_ROW(row) edges_load(MODULO(row, edges_size0))
#else
#define START_ROW(row) 0
#endif
