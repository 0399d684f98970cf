// Uses all that release dfeff49 documented of the dialect. Workgroup r makes row r of both outputs.

#include "gate_functions.h"

FUNCTION float squared(float value) { return value * value; }

KERNEL dialect(INPUT x, INPUT bytes, OPTIONAL gain, OPTIONAL missing, OUTPUT facts, OUTPUT copy,
               int count, int bytes_zero, float shift) {
    SHARED float scratch[WG];
    int row = GROUP_ID, at = x_row(row) + LID * x_step;
    scratch[LID] = x_load(at);
    BARRIER();

    x_type lanes[VEC], four[4];
    x_read(lanes, at);
    EACH_LANE lanes[lane] += shift;
    copy_write(copy_flat(GLOBAL_ID), lanes);
    x_read4(four, x_row(row));

    float sum = 0.0f, mine = x_load(x_at(DIVIDE(row, x_size1), MODULO(row, x_size1), LID));
    UNROLL for (int i = 0; i < 2; ++i) sum += four[i];
    NO_UNROLL for (int i = 2; i < 4; ++i) sum += four[i];
    bytes_type raw = bytes_load(bytes_flat(GLOBAL_ID));

#define FACT(slot, value) facts_store(facts_at(slot, row, LID), to_float(value))
    FACT(0, scratch[WG - 1 - LID]);
    FACT(1, sum);
    FACT(2, squared(mine));
    FACT(3, x_load(DIVIDE(row, x_size1) * x_stride0 + MODULO(row, x_size1) * x_stride1 + LID * x_stride2));
    FACT(4, x_function(max)(mine, x_convert(0)));
    FACT(5, bytes_centered(raw) + bytes_highest - bytes_lowest);
    FACT(6, x_centered(mine));
    FACT(7, count + CEIL_DIVIDE(x_size2, 3) + to_int(INSIDE(LID - 1, 2)));
    FACT(8, wrap_int8(raw) + wrap_uint8(raw + 200) + wrap_int16(raw * 256) + wrap_uint16(-raw));
    FACT(9, float_from_bits(bits_from_float(mine) ^ 0x80000000u));
    FACT(10, multiply_high(to_uint(raw) << 24, 1024u));
    FACT(11, to_int(to_int64(raw) << 40 >> 39) + to_int(to_uint64(raw) << 40 >> 40));
    FACT(12, round_to_half(mine));
    FACT(13, fmin(fmax(mine, -0.5f), 0.5f) + fabs(mine) + exp(mine) + gate_sigmoid(mine, 0, 0));
#if gain_present && !missing_present
    FACT(14, gain_load(LID * gain_step));
#endif
}
