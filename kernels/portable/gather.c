// Output element e is x[unindexed(e) + indexed(the index at index_of(e))].
// A thread moves VEC neighbours, which share their index.

#include "indices.h"

KERNEL gather(INPUT x, INPUT indices, INPUT sizes, OUTPUT fault, RESULT y,
              MAP unindexed, MAP indexed, MAP index_of, int vectors, int cols) {
    if (GLOBAL_ID >= vectors) return;
    int element = GLOBAL_ID * VEC;
    READ_INDEX(linear, index_of(element))
    x_type values[VEC];
    x_read(values, unindexed(element) + indexed(linear));
    y_finish(values, DIVIDE(element, cols), MODULO(element, cols));
}
