// Appends new keys and values to a cache, and applies the rotary embedding: see ops/kv_cache.py.
// The first `cache_threads` threads each take VEC elements of every `rows`-th position of the cache, and
// the others VEC elements of the queries. A past that is absent is empty, or in its place already.
// With IN_PLACE both are there, so the positions before an item's start are not visited.

#define LANES (SIZE / VEC)
#if cosines_present
#define PAIRS cosines_size2
#define PAIR (INTERLEAVED != 0 ? DIVIDE(element, 2) : MODULO(element, PAIRS))
#define IS_FIRST (INTERLEAVED != 0 ? MODULO(element, 2) == 0 : element < PAIRS)
#define PARTNER (INTERLEAVED != 0 ? element ^ 1 : IS_FIRST ? element + PAIRS : element - PAIRS)
#define ROTATE(values, read, at, head, token)                                                 \
    if (element < 2 * PAIRS) {                                                                \
        float partners[VEC], cosine[VEC], sine[VEC], turn = IS_FIRST ? -1.0f : 1.0f;          \
        read(partners, at(item, head, token, PARTNER));                                       \
        cosines_read(cosine, cosines_at(item, token, PAIR));                                  \
        sines_read(sine, sines_at(item, token, PAIR));                                        \
        EACH_LANE values[lane] = values[lane] * cosine[lane] + partners[lane] * sine[lane] * turn; \
    }
#else
#define ROTATE(values, read, at, head, token)
#endif

KERNEL kv_append(OPTIONAL past_k, OPTIONAL past_v, OPTIONAL k, OPTIONAL v, INPUT starts, OPTIONAL q,
                 OPTIONAL cosines, OPTIONAL sines, OUTPUT present_k, OUTPUT present_v, OPTIONAL_OUTPUT rotated_q,
                 int past, int tokens, int capacity, int rows, int cache_threads, int threads) {
    if (GLOBAL_ID >= threads) return;
    int element = MODULO(GLOBAL_ID, LANES) * VEC;
#if q_present
    if (GLOBAL_ID >= cache_threads) {
        int vector = DIVIDE(GLOBAL_ID - cache_threads, LANES), head = MODULO(vector, q_size1);
        int token = MODULO(DIVIDE(vector, q_size1), tokens), item = DIVIDE(vector, q_size1 * tokens);
        float query[VEC];
        q_read(query, q_at(item, head, token, element));
        ROTATE(query, q_read, q_at, head, token)
        rotated_q_write(rotated_q_at(item, head, token, element), query);
        return;
    }
#endif
    int vector = DIVIDE(GLOBAL_ID, LANES), head = MODULO(vector, HEADS), item = DIVIDE(vector, HEADS * rows);
    starts_type given = starts_load(starts_at(item));
    int start = given < starts_convert(-tokens) ? -tokens : given > starts_convert(capacity) ? capacity : to_int(given);
    int kept = max(min(start, past), 0);
    for (int row = (IN_PLACE != 0 ? kept : 0) + MODULO(DIVIDE(vector, HEADS), rows); row < capacity; row += rows) {
        int k_place = present_k_at(item, head, row, element), v_place = present_v_at(item, head, row, element);
        float key[VEC], value[VEC];
        if (row < kept) {
#if past_k_present
            past_k_read(key, past_k_at(item, head, row, element));
            present_k_write(k_place, key);
#endif
#if past_v_present
            past_v_read(value, past_v_at(item, head, row, element));
            present_v_write(v_place, value);
#endif
            continue;
        }
        EACH_LANE key[lane] = value[lane] = 0.0f;
#if k_present
        if (INSIDE(row - start, tokens)) {
            k_read(key, k_at(item, head, row - start, element));
            v_read(value, v_at(item, head, row - start, element));
            ROTATE(key, k_read, k_at, head, row - start)
        }
#endif
        present_k_write(k_place, key);
        present_v_write(v_place, value);
    }
}
