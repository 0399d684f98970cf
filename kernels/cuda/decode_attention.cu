// ../portable/decode_attention.c and its merge as one kernel, on tensor cores. A cluster takes ROWS query
// heads that share a head of keys and values. Its warps take turns at blocks of 16 keys, DEPTH blocks at
// once, which go from memory straight into mma.sync's fragments:
//   scores = q k'    a lane has 16-byte chunks of the key lane / 4, and the same chunks of a query
//   sums += p v      a lane has the chunk lane / 4 of four keys' values, so mma j makes element j of each chunk
// The warps' softmaxes are joined in shared memory, and then the workgroups' in each other's.

#include "async.cuh"
#include "factors.cuh"
#include "mma.cuh"
#include "../portable/attention.h"

#define WARPS (WG / 32)
#define CHUNKS (SIZE / 8)
#define KEY_CHUNKS ((CHUNKS + 3) / 4)
#define VALUE_CHUNKS ((CHUNKS + 7) / 8)
#define SHARE (ROWS * SIZE / CLUSTER)  // of the outputs, which a workgroup finishes
#define EACH(i, count) UNROLL for (int i = 0; i < (count); ++i)

struct alignas(16) Chunk { uint word[4]; };
struct alignas(16) Partial { float sum, largest, total; };

template <typename Storage> FUNCTION Chunk chunk_or_zeros(const Storage* row, int chunk, bool wanted) {
    const uint4 words = wanted && chunk < CHUNKS ? *(const uint4*)(row + 8 * chunk) : uint4{};
    return {words.x, words.y, words.z, words.w};
}

template <int COUNT, typename Get> FUNCTION Partial joined(Get partial) {
    Partial all{0.f, -INFINITY, 0.f};
    EACH(i, COUNT) all.largest = fmaxf(all.largest, partial(i).largest);
    EACH(i, COUNT) {
        const float weight = __expf(partial(i).largest - score_origin(all.largest));
        all.sum += weight * partial(i).sum;
        all.total += weight * partial(i).total;
    }
    return all;
}

KERNEL mma_decode_attention(INPUT q, INPUT k, INPUT v, OPTIONAL mask, OPTIONAL kept, OUTPUT y, int heads,
                            int keys, int causal_offset, float scale, float softcap, float fill) {
    extern SHARED Partial inbox[];  // [CLUSTER][SHARE], and then the warps' sums, largest scores and totals
    __shared__ uint64 inbox_filled;
    const auto of_warp = (float (*)[ROWS][SIZE + 2])(inbox + CLUSTER * SHARE);
    const int rank = MODULO(GROUP_ID, CLUSTER), first = DIVIDE(GROUP_ID, CLUSTER) * ROWS;
    const int item = DIVIDE(first, heads), head = MODULO(first, heads), key_head = DIVIDE(head, HEADS_PER_KEY);
    const int warp = LID / 32, row = LID % 32 / 4, part = LID % 4, own_head = head + min(row, ROWS - 1);
    const int first_key = (warp * CLUSTER + rank) * 16, apart = WARPS * CLUSTER * 16;
    const uint filled = shared_address(&inbox_filled);
    if (LID == 0) barrier_init(filled, 1), publish_barriers();
    BARRIER();
    // Straight after the initialisation, which a whole warp may issue, racecheck would see a race.
    if (LID == 0) barrier_expect(filled, CLUSTER * SHARE * sizeof(Partial));
    cluster_arrive();

    // All but the cache's last row is older than the kernel before, and a prefetch cannot go stale.
    EACH(d, DEPTH) if (const int key = first_key + d * apart + LID % 16; key < keys)
        EACH(c, VALUE_CHUNKS) prefetch_l2(LID % 32 < 16 ? k + k_at(item, key_head, key, 64 * c) : v + v_at(item, key_head, key, 64 * c));
    wait_for_inputs();

    Chunk query[KEY_CHUNKS];
    EACH(c, KEY_CHUNKS) query[c] = chunk_or_zeros(q + q_at(item, own_head, 0, 0), part + 4 * c, true);
    float sums[VALUE_CHUNKS][8][4] = {}, largest = -INFINITY, total = 0.f;
    NO_UNROLL for (int start = first_key; start < keys; start += DEPTH * apart) {
        auto key_of = [&](int d, int i) { return start + d * apart + i / 2 * 8 + 2 * part + i % 2; };
        Chunk own_keys[DEPTH][2][KEY_CHUNKS], values[DEPTH][4][VALUE_CHUNKS];
        float scores[DEPTH][4], masks[DEPTH][4] = {};
        bool filled_in[DEPTH][4] = {};
        EACH(d, DEPTH) {
            EACH(side, 2) EACH(c, KEY_CHUNKS) {
                const int key = start + d * apart + side * 8 + row;
                own_keys[d][side][c] = chunk_or_zeros(k + k_at(item, key_head, key, 0), part + 4 * c, key < keys);
            }
            EACH(i, 4) {
                const int key = key_of(d, i);
                EACH(c, VALUE_CHUNKS) values[d][i][c] = chunk_or_zeros(v + v_at(item, key_head, key, 0), row + 8 * c, key < keys);
#if mask_present
                masks[d][i] = mask_load(mask_at(item, own_head, 0, min(key, keys - 1)));
#endif
#if kept_present
                filled_in[d][i] = !kept_load(kept_at(item, own_head, 0, min(key, keys - 1)));
#endif
            }
        }

        const float before = largest;
        EACH(d, DEPTH) EACH(side, 2) {
            float products[4] = {};
            if (start + d * apart < keys) EACH(c, KEY_CHUNKS) EACH(j, 2) {
                const uint left[4] = {query[c].word[2 * j], 0, query[c].word[2 * j + 1], 0};
                multiply(products, left, own_keys[d][side][c].word + 2 * j);
            }
            EACH(j, 2) {
                const int i = 2 * side + j, key = key_of(d, i);
                float score = products[j] * scale;
                if (CAPPED) score = softcap * tanhf(score / softcap);
                score = (filled_in[d][i] ? fill : score) + masks[d][i];
                scores[d][i] = key < keys && (!CAUSAL || key <= causal_offset) ? score : -INFINITY;
                largest = fmaxf(largest, scores[d][i]);
            }
        }
        EACH(level, 2) largest = fmaxf(largest, shuffle_xor(largest, 1 << level));
        const float origin = score_origin(largest), shrink = __expf(before - origin);
        total *= shrink;
        EACH(c, VALUE_CHUNKS) EACH(j, 8) EACH(i, 2) sums[c][j][i] *= shrink;
        EACH(d, DEPTH) if (start + d * apart < keys) {
            float weights[4];
            EACH(i, 4) total += weights[i] = __expf(scores[d][i] - origin);
            const uint left[4] = {pack_factors(weights[0], weights[1]), 0, pack_factors(weights[2], weights[3]), 0};
            EACH(c, VALUE_CHUNKS) EACH(j, 8) {
                uint right[2];
                EACH(i, 2) right[i] = __byte_perm(values[d][2 * i][c].word[j / 2], values[d][2 * i + 1][c].word[j / 2], j % 2 ? 0x7632 : 0x5410);
                multiply(sums[c][j], left, right);
            }
        }
    }

    EACH(level, 2) total += shuffle_xor(total, 1 << level);
    if (row < ROWS) {
        EACH(c, VALUE_CHUNKS) EACH(i, 2) if (const int chunk = 8 * c + 2 * part + i; chunk < CHUNKS)
            EACH(j, 8) of_warp[warp][row][8 * chunk + j] = sums[c][j][i];
        if (part < 2) of_warp[warp][row][SIZE + part] = part ? total : largest;
    }
    BARRIER();
    cluster_wait();  // after this, the other workgroups' inboxes exist
    for (int at = LID; at < ROWS * SIZE; at += WG) {
        const Partial own = joined<WARPS>([&](int w) {
            const float* sums = of_warp[w][at / SIZE];
            return Partial{sums[at % SIZE], sums[SIZE], sums[SIZE + 1]};
        });
        const uint words[4] = {bits_from_float(own.sum), bits_from_float(own.largest), bits_from_float(own.total)};
        send_words(at / SHARE, shared_address(inbox + rank * SHARE + at % SHARE), filled, words);
    }
    barrier_wait(filled, 0);
    for (int at = LID; at < SHARE; at += WG) {
        const Partial all = joined<CLUSTER>([&](int from) { return inbox[from * SHARE + at]; });
        const int output = rank * SHARE + at;
        y_store(y_at(item, 0, head + output / SIZE, output % SIZE), GETS_ZEROS(all.total) ? 0.f : all.sum / all.total);
    }
}
