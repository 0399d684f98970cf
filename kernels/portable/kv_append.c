// Appends new keys and values to a cache, and applies the rotary embedding: see ops/kv_cache.py.
// The first `cache_threads` threads each take one element of every `rows`-th position of the cache, and
// the others one element of the queries. A past that is absent is empty, or in its place already.
// With IN_PLACE both are there, so the positions before an item's start are not visited.

#if cosines_present
#define PAIRS cosines_size2
#define PAIR (INTERLEAVED != 0 ? DIVIDE(element, 2) : MODULO(element, PAIRS))
#define IS_FIRST (INTERLEAVED != 0 ? MODULO(element, 2) == 0 : element < PAIRS)
#define PARTNER (INTERLEAVED != 0 ? element ^ 1 : IS_FIRST ? element + PAIRS : element - PAIRS)
#define ROTATED(load, at, head, token)                                                     \
    (element >= 2 * PAIRS ? load(at(item, head, token, element)) :                         \
     load(at(item, head, token, element)) * cosines_load(cosines_at(item, token, PAIR)) +  \
     load(at(item, head, token, PARTNER)) * sines_load(sines_at(item, token, PAIR)) * (IS_FIRST ? -1.0f : 1.0f))
#else
#define ROTATED(load, at, head, token) load(at(item, head, token, element))
#endif

KERNEL kv_append(OPTIONAL past_k, OPTIONAL past_v, OPTIONAL k, OPTIONAL v, INPUT starts, OPTIONAL q,
                 OPTIONAL cosines, OPTIONAL sines, OUTPUT present_k, OUTPUT present_v, OPTIONAL_OUTPUT rotated_q,
                 int past, int tokens, int capacity, int rows, int cache_threads, int threads) {
    if (GLOBAL_ID >= threads) return;
    int element = MODULO(GLOBAL_ID, SIZE);
#if q_present
    if (GLOBAL_ID >= cache_threads) {
        int vector = DIVIDE(GLOBAL_ID - cache_threads, SIZE), head = MODULO(vector, q_size1);
        int token = MODULO(DIVIDE(vector, q_size1), tokens), item = DIVIDE(vector, q_size1 * tokens);
        rotated_q_store(rotated_q_at(item, head, token, element), ROTATED(q_load, q_at, head, token));
        return;
    }
#endif
    int vector = DIVIDE(GLOBAL_ID, SIZE), head = MODULO(vector, HEADS), item = DIVIDE(vector, HEADS * rows);
    starts_type given = starts_load(starts_at(item));
    int start = given < starts_convert(-tokens) ? -tokens : given > starts_convert(capacity) ? capacity : to_int(given);
    int kept = max(min(start, past), 0);
    for (int row = (IN_PLACE != 0 ? kept : 0) + MODULO(DIVIDE(vector, HEADS), rows); row < capacity; row += rows) {
        int k_place = present_k_at(item, head, row, element), v_place = present_v_at(item, head, row, element);
        if (row < kept) {
#if past_k_present
            present_k_store(k_place, past_k_load(past_k_at(item, head, row, element)));
#endif
#if past_v_present
            present_v_store(v_place, past_v_load(past_v_at(item, head, row, element)));
#endif
            continue;
        }
        float key = 0.0f, value = 0.0f;
#if k_present
        if (INSIDE(row - start, tokens)) {
            key = ROTATED(k_load, k_at, head, row - start);
            value = v_load(v_at(item, head, row - start, element));
        }
#endif
        present_k_store(k_place, key);
        present_v_store(v_place, value);
    }
}
