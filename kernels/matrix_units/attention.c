// Attention on cooperative matrices, in fp16 or bf16, with no score matrix in memory.
//
// A subgroup has SUB_M queries, and takes KEYS keys at a time. How a fragment lies in registers is
// unknown, so its scores pass through shared memory, where SHARE threads have one query's row. They
// write the weights over the scores. The keys and values are staged as in product.c.
// The other defines are those of portable/attention.c.

#include "../portable/attention.h"
#include "fragments.h"

#define SHARE (LANES / SUB_M)
#define QUERIES (WG / SHARE)
#define OWN_KEYS (KEYS / SHARE)
#define WHOLE(size, unit) (((size) + (unit) - 1) / (unit))
#define KEY_STEPS WHOLE(KEY_SIZE, FRAGMENT_K)
#define KEY_CHUNKS (KEY_STEPS * FRAGMENT_CHUNKS)
#define VALUE_BLOCKS WHOLE(VALUE_SIZE, FRAGMENT_N)
#define VALUE_CHUNKS (VALUE_BLOCKS * FRAGMENT_N / CHUNK)
#define EACH_ROW EACH(i, SUB_M / FRAGMENT_M)

// Pitches are odd, so eight rows' chunks lie in different banks.
#define PITCH ((KEY_CHUNKS + VALUE_CHUNKS) | 1)
#define STAGED_AT(key, chunk) ((stage * KEYS + (key)) * PITCH + (chunk))
#define ROW_CHUNKS (KEYS / 4)
#define ROW_PITCH (ROW_CHUNKS + 1)
#define ROW_AT(query, chunk) ((sub_row + (query)) * ROW_PITCH + (chunk))
#define WEIGHTS_AT(key) ((key) / OWN_KEYS * (OWN_KEYS / 4) + (key) % OWN_KEYS / CHUNK)

// A workgroup stages KEYS rows of `width` chunks. Those past the last key or element are zeros.
#define EACH_STAGED(width) EACH(pass, WHOLE(KEYS * (width), WG)) if ((pass + 1) * WG <= KEYS * (width) || ITEM < KEYS * (width))
#define ITEM (pass * WG + LID)
#define FETCH_ROWS(next, x, at, width, size, first)                                                     \
    EACH_STAGED(width) next[pass] = LOAD_CHUNK(x, at(item, key_head, min((first) + DIVIDE(ITEM, width), keys - 1), \
                                                     min(MODULO(ITEM, width) * CHUNK, (size) - CHUNK)))
#define FETCH(first) {                                               \
    FETCH_ROWS(k_next, k, k_at, KEY_CHUNKS, KEY_SIZE, first);        \
    FETCH_ROWS(v_next, v, v_at, VALUE_CHUNKS, VALUE_SIZE, first);    \
}
#define STAGE_ROWS(next, width, size, offset)                                                \
    EACH_STAGED(width) staged[STAGED_AT(DIVIDE(ITEM, width), (offset) + MODULO(ITEM, width))] = \
        first_key + DIVIDE(ITEM, width) < keys && MODULO(ITEM, width) * CHUNK < (size) ? next[pass] : NO_CHUNK

// Applies `use` to each of the thread's scores and its element of a mask.
#define WITH_MASK(at, read4, load, type, use)                                               \
    if (first_key + KEYS <= keys) EACH(n, OWN_KEYS / 4) {                                   \
        type four[4];                                                                       \
        read4(four, at(item, head, query, own_key + 4 * n))                                 \
        EACH(m, 4) own[4 * n + m] = use(own[4 * n + m], four[m]);                           \
    } else EACH(n, OWN_KEYS) own[n] = use(own[n], load(at(item, head, query, min(own_key + n, keys - 1))));
#define KEPT_OR_FILL(score, value) (value != 0 ? score : fill)

// Scores that nothing else happens to are scaled only within the exponent.
#define PLAIN (mask_present == 0 && kept_present == 0 && CAPPED == 0)

KERNEL cooperative_attention(INPUT q, INPUT k, INPUT v, OPTIONAL mask, OPTIONAL kept, OUTPUT y, int heads,
                             int queries, int keys, int causal_offset, float scale, float softcap, float fill) {
    SHARED Chunk staged[STAGES * KEYS * PITCH];
    SHARED Chunk rows[QUERIES * ROW_PITCH];  // of each query: its elements, then scores and weights, then outputs
    SHARED float factors[QUERIES];
    int tiles = CEIL_DIVIDE(queries, QUERIES), first_query = (tiles - 1 - MODULO(GROUP_ID, tiles)) * QUERIES;
    int head = MODULO(DIVIDE(GROUP_ID, tiles), heads), item = DIVIDE(GROUP_ID, tiles * heads);
    int key_head = DIVIDE(head, HEADS_PER_KEY), sub_row = SUBGROUP * SUB_M, sub_query = first_query + sub_row;
    int own_row = MODULO(LANE, SUB_M), part = DIVIDE(LANE, SUB_M), query = min(sub_query + own_row, queries - 1);
    int group_keys = CAUSAL != 0 ? min(keys, first_query + QUERIES + causal_offset) : keys;
    int sub_keys = sub_query >= queries ? 0 : CAUSAL != 0 ? min(keys, sub_query + SUB_M + causal_offset) : keys;
    float gain = (PLAIN ? scale : 1.0f) * 1.4426950408889634f;

    Chunk k_next[WHOLE(KEYS * KEY_CHUNKS, WG)], v_next[WHOLE(KEYS * VALUE_CHUNKS, WG)];
    if (group_keys > 0) FETCH(0)

    Left asked[SUB_M / FRAGMENT_M][KEY_STEPS];
    EACH(piece, WHOLE(KEY_CHUNKS, ROW_CHUNKS)) {
        EACH(pass, ROW_CHUNKS / SHARE) {
            int row = DIVIDE(pass * LANES + LANE, ROW_CHUNKS), chunk = MODULO(pass * LANES + LANE, ROW_CHUNKS);
            int element = (piece * ROW_CHUNKS + chunk) * CHUNK;
            Chunk loaded = LOAD_CHUNK(q, q_at(item, head, min(sub_query + row, queries - 1), min(element, KEY_SIZE - CHUNK)));
            rows[ROW_AT(row, chunk)] = element < KEY_SIZE ? loaded : NO_CHUNK;
        }
        SUBGROUP_BARRIER();
        EACH_ROW EACH(step, KEY_STEPS) if (step * FRAGMENT_CHUNKS / ROW_CHUNKS == piece)
            LOAD_LEFT(asked[i][step], rows, ROW_AT(i * FRAGMENT_M, step * FRAGMENT_CHUNKS % ROW_CHUNKS), ROW_PITCH);
        SUBGROUP_BARRIER();
    }

    Sums sums[SUB_M / FRAGMENT_M][VALUE_BLOCKS];
    EACH_ROW EACH(j, VALUE_BLOCKS) sums[i][j] = NO_SUMS;
    float largest = -INFINITY, total = 0.0f;
    NO_UNROLL for (int first_key = 0; first_key < group_keys; first_key += KEYS) {
        int stage = DIVIDE(first_key, KEYS) & (STAGES - 1), own_key = first_key + part * OWN_KEYS;
        STAGE_ROWS(k_next, KEY_CHUNKS, KEY_SIZE, 0);
        STAGE_ROWS(v_next, VALUE_CHUNKS, VALUE_SIZE, KEY_CHUNKS);
        if (first_key + KEYS < group_keys) FETCH(first_key + KEYS)
        BARRIER();
        // An idle subgroup passes the barriers too: lavapipe takes them all for the workgroup's.
        bool is_busy = first_key < sub_keys;
        if (is_busy) {
            Sums scores[SUB_M / FRAGMENT_M][KEYS / FRAGMENT_N];
            EACH_ROW EACH(j, KEYS / FRAGMENT_N) scores[i][j] = NO_SUMS;
            EACH(step, KEY_STEPS) EACH(j, KEYS / FRAGMENT_N) {
                Right right;
                LOAD_RIGHT(right, staged, STAGED_AT(j * FRAGMENT_N, step * FRAGMENT_CHUNKS), PITCH);
                EACH_ROW scores[i][j] = multiply_add(asked[i][step], right, scores[i][j]);
            }
            EACH_ROW EACH(j, KEYS / FRAGMENT_N) STORE_SUMS(scores[i][j], rows, ROW_AT(i * FRAGMENT_M, j * FRAGMENT_N / 4), ROW_PITCH);
        }
        SUBGROUP_BARRIER();

        if (is_busy) {
            float own[OWN_KEYS];
            EACH(n, OWN_KEYS / 4) GET_SUMS(own, 4 * n, =, rows[ROW_AT(own_row, part * (OWN_KEYS / 4) + n)])
            if (!PLAIN) EACH(n, OWN_KEYS) own[n] = CAPPED != 0 ? softcap * tanh(own[n] * scale / softcap) : own[n] * scale;
#if kept_present
            WITH_MASK(kept_at, kept_read4, kept_load, int, KEPT_OR_FILL)
#endif
#if mask_present
            WITH_MASK(mask_at, mask_read4, mask_load, float, float_add)
#endif
            if (first_key + KEYS > (CAUSAL != 0 ? min(keys, sub_query + causal_offset + 1) : keys)) {
                int seen = (CAUSAL != 0 ? min(keys, query + causal_offset + 1) : keys) - own_key;
                EACH(n, OWN_KEYS) own[n] = n < seen ? own[n] : -INFINITY;
            }
            float before = largest;
            EACH(n, OWN_KEYS) largest = max(largest, own[n]);
            UNROLL for (int apart = SUB_M; apart < LANES; apart *= 2) largest = max(largest, shuffle_xor(largest, apart));
            float origin = score_origin(largest), shrink = quick_exp2((before - origin) * gain);
            total *= shrink;
            if (part == 0) factors[sub_row + own_row] = shrink;
            EACH(n, OWN_KEYS / CHUNK) {
                float weight[CHUNK];
                EACH(m, CHUNK) weight[m] = quick_exp2((own[n * CHUNK + m] - origin) * gain);
                total += ((weight[0] + weight[1]) + (weight[2] + weight[3])) + ((weight[4] + weight[5]) + (weight[6] + weight[7]));
                rows[ROW_AT(own_row, part * (OWN_KEYS / 4) + n)] = CHUNK_OF(
                    pack_factors(weight[0], weight[1]), pack_factors(weight[2], weight[3]),
                    pack_factors(weight[4], weight[5]), pack_factors(weight[6], weight[7]));
            }
        }
        SUBGROUP_BARRIER();

        if (is_busy) {
            EACH_ROW EACH(j, VALUE_BLOCKS) SCALE_ROWS(sums[i][j], factors, sub_row + i * FRAGMENT_M)
            EACH(step, KEYS / FRAGMENT_K) {
                Left weights[SUB_M / FRAGMENT_M];
                EACH_ROW LOAD_LEFT(weights[i], rows, ROW_AT(i * FRAGMENT_M, WEIGHTS_AT(step * FRAGMENT_K)), ROW_PITCH);
                EACH(j, VALUE_BLOCKS) {
                    Right right;
                    LOAD_RIGHT_BY_ROWS(right, staged, STAGED_AT(step * FRAGMENT_K, KEY_CHUNKS + j * FRAGMENT_N / CHUNK), PITCH);
                    EACH_ROW sums[i][j] = multiply_add(weights[i], right, sums[i][j]);
                }
            }
        }
        if (STAGES == 1) BARRIER();
    }

    UNROLL for (int apart = SUB_M; apart < LANES; apart *= 2) total += shuffle_xor(total, apart);
    if (part == 0) factors[sub_row + own_row] = total;
    EACH(piece, WHOLE(VALUE_SIZE, KEYS)) {
        SUBGROUP_BARRIER();
        EACH_ROW EACH(j, VALUE_BLOCKS) if (j * FRAGMENT_N / KEYS == piece)
            STORE_SUMS(sums[i][j], rows, ROW_AT(i * FRAGMENT_M, j * FRAGMENT_N % KEYS / 4), ROW_PITCH);
        SUBGROUP_BARRIER();
        EACH(pass, OWN_KEYS / CHUNK) {
            int row = DIVIDE(pass * LANES + LANE, KEYS / CHUNK), col = MODULO(pass * LANES + LANE, KEYS / CHUNK) * CHUNK;
            if (sub_query + row < queries && piece * KEYS + col < VALUE_SIZE) {
                float run[CHUNK], whole = factors[sub_row + row], inverse = quick_inverse(whole);
                EACH(n, 2) GET_SUMS(run, 4 * n, =, rows[ROW_AT(row, DIVIDE(col, 4) + n)])
                EACH(n, CHUNK / VEC) {
                    float values[VEC];
                    EACH_LANE values[lane] = GETS_ZEROS(whole) ? 0.0f : run[n * VEC + lane] * inverse;
                    y_write(y_at(item, sub_query + row, head, piece * KEYS + col + n * VEC), values)
                }
            }
        }
    }
}
