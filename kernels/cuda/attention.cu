// Attention on the tensor cores of sm_80 and later, in fp16, bf16 or tf32. Scores stay in registers.
//
// A workgroup makes QUERIES queries of one head. Its warps form a grid: each of WARPS_M rows has
// M_BLOCKS blocks of 16 queries, and each of WARPS_N columns has WARP_KEYS keys of every stage.
// Several columns shorten a warp's work when there are too few queries to fill the device; their
// sums meet in shared memory at the end. STAGES stages of keys and values are in flight.
// The other defines are those of portable/attention.c.

#include "async.cuh"
#include "mma.cuh"
#include "online_softmax.cuh"

#define BYTES ((int)sizeof(q_storage))
#define QUERIES (WARPS_M * M_BLOCKS * 16)
#define STAGE_KEYS (WARPS_N * WARP_KEYS)
#define KEY_BLOCKS (WARP_KEYS / 8)
#define VALUE_BLOCKS ((VALUE_SIZE + 15) / 16 * 2)
// Rows are zero-filled to whole mma steps. A spare chunk puts neighbouring rows in different banks.
#define KEY_PITCH ((KEY_SIZE * BYTES + 31) / 32 * 32 + 16)
#define VALUE_PITCH (VALUE_BLOCKS * 8 * BYTES + 16)
#define STAGE_BYTES (STAGE_KEYS * (KEY_PITCH + VALUE_PITCH))
#define SUM_PITCH (VALUE_BLOCKS * 8 + 8)

#define EACH_M UNROLL for (int m = 0; m < M_BLOCKS; ++m)
#define EACH_KEY_BLOCK UNROLL for (int n = 0; n < KEY_BLOCKS; ++n)
#define EACH_VALUE_BLOCK UNROLL for (int n = 0; n < VALUE_BLOCKS; ++n)

// ROWS rows of SIZE elements from row `first` on. Those from `count` on become zeros.
template <int ROWS, int SIZE, int PITCH, typename Storage>
FUNCTION void copy_rows(uint to, const Storage* from, int stride, int first, int count) {
    constexpr int CHUNKS = PITCH / 16 - 1, CHUNK = 16 / sizeof(Storage);
    EACH_OF(pass, (ROWS * CHUNKS + WG - 1) / WG) {
        const int row = DIVIDE(pass * WG + LID, CHUNKS), chunk = MODULO(pass * WG + LID, CHUNKS);
        const int elements = SIZE == CHUNKS * CHUNK ? CHUNK : min(SIZE - chunk * CHUNK, CHUNK);
        const bool inside = first + row < count && elements > 0;
        if (ROWS * CHUNKS % WG == 0 || row < ROWS)
            copy_chunk(to + row * PITCH + chunk * 16, from + (inside ? (first + row) * stride + chunk * CHUNK : 0),
                       inside ? elements * sizeof(Storage) : 0);
    }
}

KERNEL attention(INPUT q, INPUT k, INPUT v, OPTIONAL mask, OPTIONAL kept, OUTPUT y, int heads, int queries,
                 int keys, int causal_offset, float scale, float softcap, float fill) {
    extern __shared__ __align__(128) uchar memory[];
    const int tiles = CEIL_DIVIDE(queries, QUERIES), first_query = MODULO(GROUP_ID, tiles) * QUERIES;
    const int head = MODULO(DIVIDE(GROUP_ID, tiles), heads), item = DIVIDE(GROUP_ID, tiles * heads);
    const int lane = LID % 32, warp_m = LID / 32 % WARPS_M, warp_n = LID / 32 / WARPS_M;
    const int warp_row = warp_m * M_BLOCKS * 16, warp_query = first_query + warp_row;
    const int group_keys = CAUSAL ? min(keys, first_query + QUERIES + causal_offset) : keys;
    const int warp_keys = warp_query >= queries ? 0
                          : CAUSAL ? min(keys, warp_query + M_BLOCKS * 16 + causal_offset) : keys;
    const float gain = OnlineSoftmax<VALUE_BLOCKS>::gain(scale);

    auto stage_offset = [&](int stage) { return QUERIES * KEY_PITCH + MODULO(stage, STAGES) * STAGE_BYTES; };
    auto load_stage = [&](int stage) {
        if (stage * STAGE_KEYS < group_keys) {
            const uint to = shared_address(memory) + stage_offset(stage);
            const int key_head = DIVIDE(head, HEADS_PER_KEY);
            copy_rows<STAGE_KEYS, KEY_SIZE, KEY_PITCH>(
                to, k + k_at(item, key_head, 0, 0), k_stride2, stage * STAGE_KEYS, keys);
            copy_rows<STAGE_KEYS, VALUE_SIZE, VALUE_PITCH>(
                to + STAGE_KEYS * KEY_PITCH, v + v_at(item, key_head, 0, 0), v_stride2, stage * STAGE_KEYS, keys);
        }
        commit_chunks();
    };
    wait_for_inputs();
    copy_rows<QUERIES, KEY_SIZE, KEY_PITCH>(shared_address(memory), q + q_at(item, head, 0, 0), q_stride2, first_query, queries);
    EACH_OF(stage, STAGES - 1) load_stage(stage);

    OnlineSoftmax<VALUE_BLOCKS> softmax[M_BLOCKS];

    for (int stage = 0; stage * STAGE_KEYS < group_keys; ++stage) {
        const int first_key = stage * STAGE_KEYS + warp_n * WARP_KEYS;
        auto query_of = [&](int m, int i) { return warp_query + m * 16 + i / 2 * 8 + lane / 4; };
        auto key_of = [&](int n, int i) { return first_key + n * 8 + lane % 4 * 2 + i % 2; };
        float penalties[M_BLOCKS][KEY_BLOCKS][4];
#if mask_present
        EACH_M EACH_KEY_BLOCK EACH_OF(i, 4) penalties[m][n][i] =
            mask_load(mask_at(item, head, min(query_of(m, i), queries - 1), min(key_of(n, i), keys - 1)));
#endif
        uint filled[M_BLOCKS] = {};
#if kept_present
        EACH_M EACH_KEY_BLOCK EACH_OF(i, 4)
            if (!kept_load(kept_at(item, head, min(query_of(m, i), queries - 1), min(key_of(n, i), keys - 1))))
                filled[m] |= score_bit(n, i);
#endif
        wait_for_chunks<STAGES - 2>();
        BARRIER();
        load_stage(stage + STAGES - 1);
        const int keys_at = stage_offset(stage) + warp_n * WARP_KEYS * KEY_PITCH;
        const int values_at = stage_offset(stage) + STAGE_KEYS * KEY_PITCH + warp_n * WARP_KEYS * VALUE_PITCH;

        // Inlined twice, so that only a stage at the edge of the keys pays for its checks.
        auto attend = [&](const bool at_edge) __attribute__((always_inline)) {
            auto is_seen = [&](int n) { return !at_edge || first_key + n / 2 * 16 < warp_keys; };
            float scores[M_BLOCKS][KEY_BLOCKS][4] = {};
            EACH_OF(step, KEY_PITCH / 32) {
                uint left[M_BLOCKS][4], right[4];
                EACH_M load_fragments<q_storage>(
                    left[m], shared_address(memory) + (warp_row + m * 16 + lane % 16) * KEY_PITCH + step * 32 + lane / 16 * 16);
                EACH_KEY_BLOCK if (n % 2 == 0 && is_seen(n)) {
                    load_fragments<q_storage>(
                        right, shared_address(memory) + keys_at + (n * 8 + lane / 16 * 8 + lane % 8) * KEY_PITCH
                                   + step * 32 + lane / 8 % 2 * 16);
                    EACH_M EACH_OF(i, 2) multiply(scores[m][n + i], left[m], right + 2 * i);
                }
            }

            EACH_M {
                auto hidden = [&](int n, int i) {
                    return at_edge && (key_of(n, i) >= keys || (CAUSAL && key_of(n, i) > query_of(m, i) + causal_offset));
                };
                softmax[m].weigh(scores[m], penalties[m], scale, softcap, hidden, is_seen, filled[m], fill);
            }

            EACH_OF(step, KEY_BLOCKS * BYTES / 4) {
                uint weights[M_BLOCKS][4], right[4];
                if constexpr (BYTES == 2) {
                    if (!is_seen(2 * step)) continue;
                    EACH_M pack_weights(weights[m], scores[m], 2 * step);
                    EACH_VALUE_BLOCK if (n % 2 == 0) {
                        load_transposed_fragments(
                            right, shared_address(memory) + values_at + (step * 16 + lane % 16) * VALUE_PITCH + (n + lane / 16) * 16);
                        EACH_M EACH_OF(i, 2) multiply(softmax[m].sums[n + i], weights[m], right + 2 * i);
                    }
                } else {
                    // A tf32 operand has the keys lane % 4 + {0, 4}. Any order will do if the values follow it.
                    if (!is_seen(step)) continue;
                    EACH_M EACH_OF(i, 4) weights[m][i] = round_to_tf32(scores[m][step][i % 2 * 2 + i / 2]);
                    const uchar* pair = memory + values_at + (step * 8 + lane % 4 * 2) * VALUE_PITCH;
                    EACH_VALUE_BLOCK {
                        EACH_OF(i, 2) right[i] = round_to_tf32(((const float*)(pair + i * VALUE_PITCH))[n * 8 + lane / 4]);
                        EACH_M multiply(softmax[m].sums[n], weights[m], right);
                    }
                }
            }
        };
        if (first_key >= warp_keys) continue;
        if (first_key + WARP_KEYS > (CAUSAL ? min(keys, warp_query + causal_offset + 1) : keys)) attend(true);
        else attend(false);
    }

    // Through shared memory, to join the columns of warps and to store whole vectors.
    struct Partials {
        float sums[WARPS_N][QUERIES][SUM_PITCH], largest[WARPS_N][QUERIES], total[WARPS_N][QUERIES];
    }& partials = *(Partials*)memory;
    wait_for_chunks<0>();
    BARRIER();
    EACH_M softmax[m].join_totals();
    EACH_M EACH_OF(row, 2) {
        const int at = warp_row + m * 16 + row * 8 + lane / 4;
        if (lane % 4 == 0) {
            partials.largest[warp_n][at] = softmax[m].largest[row];
            partials.total[warp_n][at] = softmax[m].total[row];
        }
        EACH_VALUE_BLOCK store_vector<2>(&partials.sums[warp_n][at][n * 8 + lane % 4 * 2], &softmax[m].sums[n][2 * row]);
    }
    BARRIER();
    UNROLL for (int first = 0; first < QUERIES * VALUE_SIZE; first += WG * VEC) {
        const int row = DIVIDE(first + LID * VEC, VALUE_SIZE), col = MODULO(first + LID * VEC, VALUE_SIZE);
        if (row >= QUERIES || first_query + row >= queries) continue;
        float highest = -INFINITY, whole = 0.0f, values[VEC] = {};
        EACH_OF(n, WARPS_N) highest = fmaxf(highest, partials.largest[n][row]);
        EACH_OF(n, WARPS_N) {
            const float weight = WARPS_N == 1 ? 1.0f : quick_exp2((partials.largest[n][row] - score_origin(highest)) * gain);
            const float* partial = (const float*)__builtin_assume_aligned(&partials.sums[n][row][col], VEC < 4 ? 4 * VEC : 16);
            whole += weight * partials.total[n][row];
            EACH_OF(i, VEC) values[i] += weight * partial[i];
        }
        const float inverse = __fdividef(1.0f, whole);
        EACH_OF(i, VEC) values[i] = GETS_ZEROS(whole) ? 0.0f : values[i] * inverse;
        y_write(y_at(item, first_query + row, head, col), values);
    }
}
