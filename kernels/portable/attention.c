// Attention on any strides, with no score matrix in memory. A workgroup makes QUERIES queries of one
// head, TILE keys at a time. Its threads form a grid that is ACROSS wide; the thread at (down,
// across) has the queries down + DOWN * i, and every ACROSS-th key and output element.
//
// ROWS                     queries for each thread
// KEY_SIZE, VALUE_SIZE     the head sizes, which pass through shared memory TILE elements at a time
// HEADS_PER_KEY            how many heads of q share one of k and v
// CAUSAL, CAPPED, ZERO_ROWS  the op's options

#include "attention.h"

#define TILE 32
#define ACROSS 8
#define DOWN (WG / ACROSS)
#define QUERIES (DOWN * ROWS)
#define COLS (TILE / ACROSS)
#define VALUE_TILES ((VALUE_SIZE + TILE - 1) / TILE)
#define EACH_ROW UNROLL for (int i = 0; i < ROWS; ++i)
#define EACH_COL UNROLL for (int j = 0; j < COLS; ++j)

// Fills `rows` rows of a shared tile, with zeros where `value` would be out of range. All of a
// thread's loads come before its stores, so that it waits for memory just once.
#define FILL(tile, rows, first_row, row_count, first_element, size, value) {      \
    float loaded[(rows) * TILE / WG];                                             \
    UNROLL for (int n = 0; n < (rows) * TILE / WG; ++n) {                         \
        int tile_row = (first_row) + n * (WG / TILE) + DIVIDE(LID, TILE);         \
        int element = (first_element) + MODULO(LID, TILE);                        \
        loaded[n] = tile_row < (row_count) && element < (size) ? (value) : 0.0f;  \
    }                                                                             \
    UNROLL for (int n = 0; n < (rows) * TILE / WG; ++n)                           \
        tile[n * (WG / TILE) + DIVIDE(LID, TILE)][MODULO(LID, TILE)] = loaded[n]; \
}

KERNEL attention(INPUT q, INPUT k, INPUT v, OPTIONAL mask, OPTIONAL kept, OUTPUT y, int heads, int queries,
                 int keys, int causal_offset, float scale, float softcap, float fill) {
    SHARED float left[QUERIES][TILE + 1];  // part of the queries, then the weights
    SHARED float right[TILE][TILE + 1];    // part of the keys, then of the values
    SHARED float partial[QUERIES][ACROSS + 1];
    int tiles = CEIL_DIVIDE(queries, QUERIES), first_query = MODULO(GROUP_ID, tiles) * QUERIES;
    int head = MODULO(DIVIDE(GROUP_ID, tiles), heads), item = DIVIDE(GROUP_ID, tiles * heads);
    int key_head = DIVIDE(head, HEADS_PER_KEY), down = DIVIDE(LID, ACROSS), across = MODULO(LID, ACROSS);

    float largest[ROWS], total[ROWS], sums[VALUE_TILES][ROWS][COLS];
    EACH_ROW {
        largest[i] = -INFINITY;
        total[i] = 0.0f;
        UNROLL for (int part = 0; part < VALUE_TILES; ++part) EACH_COL sums[part][i][j] = 0.0f;
    }

    int seen_keys = CAUSAL != 0 ? min(keys, first_query + QUERIES + causal_offset) : keys;
    for (int first_key = 0; first_key < seen_keys; first_key += TILE) {
        float scores[ROWS][COLS];
        EACH_ROW EACH_COL scores[i][j] = 0.0f;
        for (int first = 0; first < KEY_SIZE; first += TILE) {
            FILL(left, QUERIES, first_query, queries, first, KEY_SIZE, q_load(q_at(item, head, tile_row, element)))
            FILL(right, TILE, first_key, keys, first, KEY_SIZE, k_load(k_at(item, key_head, tile_row, element)))
            BARRIER();
            for (int e = 0; e < TILE; ++e)
                EACH_ROW EACH_COL scores[i][j] += left[down + DOWN * i][e] * right[across + ACROSS * j][e];
            BARRIER();
        }

        EACH_ROW {
            int query = min(first_query + down + DOWN * i, queries - 1);
            float own_largest = -INFINITY;
            EACH_COL {
                int key = first_key + across + ACROSS * j;
                float score = scores[i][j] * scale;
                if (CAPPED != 0) score = softcap * tanh(score / softcap);
#if kept_present
                if (kept_load(kept_at(item, head, query, min(key, keys - 1))) == 0) score = fill;
#endif
#if mask_present
                score += mask_load(mask_at(item, head, query, min(key, keys - 1)));
#endif
                scores[i][j] = key < keys && (CAUSAL == 0 || key <= query + causal_offset) ? score : -INFINITY;
                own_largest = fmax(own_largest, scores[i][j]);
            }
            partial[down + DOWN * i][across] = own_largest;
        }
        BARRIER();

        EACH_ROW {
            float before = largest[i];
            for (int n = 0; n < ACROSS; ++n) largest[i] = fmax(largest[i], partial[down + DOWN * i][n]);
            float origin = score_origin(largest[i]), shrink = exp(before - origin);
            total[i] *= shrink;
            EACH_COL {
                float weight = exp(scores[i][j] - origin);
                total[i] += weight;
                left[down + DOWN * i][across + ACROSS * j] = weight;
                UNROLL for (int part = 0; part < VALUE_TILES; ++part) sums[part][i][j] *= shrink;
            }
        }

        UNROLL for (int part = 0; part < VALUE_TILES; ++part) {
            FILL(right, TILE, first_key, keys, part * TILE, VALUE_SIZE, v_load(v_at(item, key_head, tile_row, element)))
            BARRIER();
            for (int key = 0; key < TILE; ++key)
                EACH_ROW EACH_COL sums[part][i][j] += left[down + DOWN * i][key] * right[key][across + ACROSS * j];
            BARRIER();
        }
    }

    EACH_ROW partial[down + DOWN * i][across] = total[i];
    BARRIER();
    EACH_ROW {
        int query = first_query + down + DOWN * i;
        float whole = 0.0f;
        for (int n = 0; n < ACROSS; ++n) whole += partial[down + DOWN * i][n];
        UNROLL for (int part = 0; part < VALUE_TILES; ++part) EACH_COL {
            int element = part * TILE + across + ACROSS * j;
            if (query < queries && element < VALUE_SIZE)
                y_store(y_at(item, query, head, element), GETS_ZEROS(whole) ? 0.0f : sums[part][i][j] / whole);
        }
    }
}
