// Attention of a single query, split-K over the keys. A workgroup takes ROWS query heads that share
// a head of keys and values, and every `splits`-th chunk of the keys. It leaves, for each query head,
//   partials[item * heads + head, split] = the weighted values (SIZE), the largest score, the total weight
// which decode_merge.c joins. LANES threads read one key's row, VEC elements each, so the workgroup is
// TEAMS teams. Each team takes OWN keys of a chunk, and keeps an online softmax of its own.

#include "attention.h"

#define LANES (SIZE / VEC)
#define TEAMS (WG / LANES)
#define CHUNK (TEAMS * OWN)
#define EACH_ROW UNROLL for (int r = 0; r < ROWS; ++r)
#define EACH_KEY UNROLL for (int i = 0; i < OWN; ++i)

KERNEL decode_attention(INPUT q, INPUT k, INPUT v, OPTIONAL mask, OPTIONAL kept, OUTPUT partials, int heads,
                        int keys, int splits, int all_rows, int causal_offset, float scale, float softcap, float fill) {
    SHARED float parts[ROWS][WG * (OWN > VEC ? OWN : VEC)];  // of the dot products, and at the end of the sums
    SHARED float scores[ROWS][CHUNK];
    int split = DIVIDE(GROUP_ID, all_rows), first = MODULO(GROUP_ID, all_rows) * ROWS;
    int item = DIVIDE(first, heads), head = MODULO(first, heads), key_head = DIVIDE(head, HEADS_PER_KEY);
    int team = DIVIDE(LID, LANES), member = MODULO(LID, LANES), column = member * VEC;

    float query[ROWS][VEC], sums[ROWS][VEC], largest[ROWS], total[ROWS];
    EACH_ROW {
        q_read(query[r], q_at(item, head + r, 0, column));
        EACH_LANE sums[r][lane] = 0.0f;
        largest[r] = -INFINITY;
        total[r] = 0.0f;
    }
    for (int first_key = split * CHUNK; first_key < keys; first_key += splits * CHUNK) {
        float own_keys[OWN][VEC], own_values[OWN][VEC];
        EACH_KEY {
            int key = min(first_key + i * TEAMS + team, keys - 1);
            k_read(own_keys[i], k_at(item, key_head, key, column));
            v_read(own_values[i], v_at(item, key_head, key, column));
        }
        if (team < TEAMS) EACH_KEY EACH_ROW {
            float part = 0.0f;
            EACH_LANE part += query[r][lane] * own_keys[i][lane];
            parts[r][i * TEAMS * LANES + LID] = part;
        }
        BARRIER();
        for (int at = LID; at < ROWS * CHUNK; at += WG) {
            int r = DIVIDE(at, CHUNK), place = MODULO(at, CHUNK), key = first_key + place;
            float score = 0.0f;
            // Each thread starts at another part, to keep out of its neighbours' banks.
            UNROLL for (int n = 0; n < LANES; ++n) score += parts[r][place * LANES + MODULO(n + place, LANES)];
            score *= scale;
            if (CAPPED != 0) score = softcap * tanh(score / softcap);
#if kept_present
            if (kept_load(kept_at(item, head + r, 0, min(key, keys - 1))) == 0) score = fill;
#endif
#if mask_present
            score += mask_load(mask_at(item, head + r, 0, min(key, keys - 1)));
#endif
            scores[r][place] = key < keys && (CAUSAL == 0 || key <= causal_offset) ? score : -INFINITY;
        }
        BARRIER();
        if (team < TEAMS) EACH_ROW {
            float before = largest[r];
            EACH_KEY largest[r] = fmax(largest[r], scores[r][i * TEAMS + team]);
            float origin = score_origin(largest[r]), shrink = exp(before - origin);
            total[r] *= shrink;
            EACH_LANE sums[r][lane] *= shrink;
            EACH_KEY if (first_key + i * TEAMS + team < keys) {
                float weight = exp(scores[r][i * TEAMS + team] - origin);
                total[r] += weight;
                EACH_LANE sums[r][lane] += weight * own_values[i][lane];
            }
        }
    }

    BARRIER();
    if (team < TEAMS) EACH_ROW {
        EACH_LANE parts[r][LID * VEC + lane] = sums[r][lane];
        if (member == 0) scores[r][team] = largest[r];
        if (member == 0) scores[r][TEAMS + team] = total[r];
    }
    BARRIER();
    for (int at = LID; at < ROWS * SIZE; at += WG) {
        int r = DIVIDE(at, SIZE), element = MODULO(at, SIZE);
        float highest = -INFINITY, whole = 0.0f, sum = 0.0f;
        UNROLL for (int n = 0; n < TEAMS; ++n) highest = fmax(highest, scores[r][n]);
        UNROLL for (int n = 0; n < TEAMS; ++n) {
            float weight = exp(scores[r][n] - score_origin(highest));
            whole += weight * scores[r][TEAMS + n];
            sum += weight * parts[r][n * SIZE + element];
        }
        partials_store(partials_at(first + r, split, element), sum);
        if (element < 2) partials_store(partials_at(first + r, split, SIZE + element), element == 0 ? highest : whole);
    }
}
