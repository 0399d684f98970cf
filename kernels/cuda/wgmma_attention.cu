// Attention on Hopper's tensor cores, in fp16 or bf16. Scores and sums stay in registers.
//
// A job is 64 * WARPGROUPS queries of one head, and a workgroup takes one job after another. One warp
// runs ahead across jobs: it loads their queries into one ring, and into another their keys and
// values in turn, 64 at a time. Rows come in PARTS of 64 columns, with zeros past the tensors' ends.
// The other defines are those of portable/attention.c.

#define TILE_N 64
#define K_TILE_BYTES 128

#include "async.cuh"
#include "online_softmax.cuh"
#include "ring.cuh"
#include "wgmma.cuh"

#define QUERIES (64 * WARPGROUPS)
#define PRODUCER (128 * WARPGROUPS)
#define PART_BYTES (64 * K_TILE_BYTES)
#define KEY_STEPS ((KEY_SIZE + 15) / 16)
#define VALUE_PARTS ((VALUE_SIZE + 63) / 64)

FUNCTION auto& as_tile(float (*blocks)[4]) { return *(float (*)[TILE_N / 2])blocks; }

KERNEL wgmma_attention(TENSOR_MAP q, TENSOR_MAP k, TENSOR_MAP v, OPTIONAL mask, OPTIONAL kept, OUTPUT y, int batch,
                       int heads, int queries, int keys, int causal_offset, float scale, float softcap, float fill) {
    extern __shared__ __align__(1024) uchar memory[];
    const uint barriers = shared_address(memory) + (2 * WARPGROUPS + STAGES) * PARTS * PART_BYTES;
    Ring<2, WARPGROUPS * PARTS * PART_BYTES> query_ring{shared_address(memory), barriers};
    Ring<STAGES, PARTS * PART_BYTES> ring{query_ring.end(), barriers + 2 * 16};
    const int tiles = CEIL_DIVIDE(queries, QUERIES), jobs = batch * heads * tiles;

    struct Job { int item, head, first_query, keys; };
    // Later queries see more keys. Long jobs go first, and each round deals them in the other direction.
    auto number_in = [&](int round) -> int {
        return round * gridDim.x + (CAUSAL && round % 2 ? gridDim.x - 1 - GROUP_ID : GROUP_ID);
    };
    auto job_at = [&](int number) {
        const int tile = CAUSAL ? tiles - 1 - DIVIDE(number, batch * heads) : MODULO(number, tiles);
        const int head = CAUSAL ? MODULO(number, batch * heads) : DIVIDE(number, tiles);
        const int seen = CAUSAL ? min(keys, (tile + 1) * QUERIES + causal_offset) : keys;
        return Job{DIVIDE(head, heads), MODULO(head, heads), tile * QUERIES, seen};
    };

    if (LID == PRODUCER) {
        prefetch_map(q), prefetch_map(k), prefetch_map(v);
        query_ring.init(PRODUCER / 32), ring.init(PRODUCER / 32);
        publish_barriers();
    }
    BARRIER();
    wait_for_inputs();

    // The shuffle tells the compiler that no warp parts here, or it would run the wgmmas one by one.
    const int warpgroup = __shfl_sync(0xffffffffu, LID / 128, 0);
    if (warpgroup == WARPGROUPS) {
        if (LID > PRODUCER) return;
        auto load = [&](auto& into, const TensorMap& map, int part_bytes, int size, int item, int head, int row) {
            into.wait_until_emptied();
            barrier_expect(into.filled(), (size + 63) / 64 * part_bytes);
            EACH_OF(part, (size + 63) / 64)
                tma_load(into.buffer() + part * part_bytes, map, item, head, row, part * 64, into.filled());
            into.advance();
        };
        for (int round = 0; number_in(round) < jobs; ++round) {
            const Job job = job_at(number_in(round));
            load(query_ring, q, WARPGROUPS * PART_BYTES, KEY_SIZE, job.item, job.head, job.first_query);
            NO_UNROLL for (int key = 0; key < job.keys; key += 64) {
                load(ring, k, PART_BYTES, KEY_SIZE, job.item, DIVIDE(job.head, HEADS_PER_KEY), key);
                load(ring, v, PART_BYTES, VALUE_SIZE, job.item, DIVIDE(job.head, HEADS_PER_KEY), key);
            }
        }
        return;
    }

    const int lane = LID % 32;
    auto release = [&](auto& read) {
        if (lane == 0) barrier_arrive(read.emptied());
        read.advance();
    };
    NO_UNROLL for (int round = 0; number_in(round) < jobs; ++round) {
        const Job job = job_at(number_in(round));
        const int own_query = job.first_query + LID / 32 * 16 + lane / 4;
        query_ring.wait_until_filled();
        const uint64 own_queries = describe_rows(query_ring.buffer() + warpgroup * PART_BYTES);

        OnlineSoftmax<VALUE_PARTS * 8> softmax;
        // Inlined twice, so that only a box at the edge of the keys pays for its checks.
        auto attend = [&](const int first_key, const bool at_edge) __attribute__((always_inline)) {
            auto query_of = [&](int i) { return own_query + i / 2 * 8; };
            auto key_of = [&](int n, int i) { return first_key + n * 8 + lane % 4 * 2 + i % 2; };
            float scores[8][4], penalties[8][4];
#if mask_present
            EACH_OF(n, 8) EACH_OF(i, 4) {
                const int key = at_edge ? min(key_of(n, i), keys - 1) : key_of(n, i);
                const int at = mask_at(job.item, job.head, min(query_of(i), queries - 1), key);
                if (at_edge || !MASK_HAS_PAIRS) penalties[n][i] = mask_load(at);
                else if (i % 2 == 0) load_vector<2>(mask + at, &penalties[n][i]);
            }
#endif
            uint filled = 0;
#if kept_present
            EACH_OF(n, 8) EACH_OF(i, 4) {
                const int key = at_edge ? min(key_of(n, i), keys - 1) : key_of(n, i);
                const int at = kept_at(job.item, job.head, min(query_of(i), queries - 1), key);
                if (at_edge || !KEPT_HAS_PAIRS) {
                    if (!kept_load(at)) filled |= score_bit(n, i);
                } else if (i % 2 == 0) {
                    const uchar2 pair = *(const uchar2*)(kept + at);
                    filled |= (pair.x ? 0 : score_bit(n, i)) | (pair.y ? 0 : score_bit(n, i + 1));
                }
            }
#endif
            ring.wait_until_filled();
            pin(as_tile(scores));
            wgmma_fence();
            EACH_OF(step, KEY_STEPS) multiply(
                as_tile(scores), own_queries + (step / 4 * WARPGROUPS * PART_BYTES + step % 4 * 32) / 16,
                describe_rows(ring.buffer()) + (step / 4 * PART_BYTES + step % 4 * 32) / 16, step > 0);
            wgmma_commit();
            wgmma_wait<0>();
            pin(as_tile(scores));
            release(ring);

            auto hidden = [&](int n, int i) {
                return at_edge && (key_of(n, i) >= keys || (CAUSAL && key_of(n, i) > query_of(i) + causal_offset));
            };
            auto seen = [&](int n) { return !at_edge || first_key + n / 2 * 16 < job.keys; };
            softmax.weigh(scores, penalties, scale, softcap, hidden, seen, filled, fill);
            uint weights[4][4];
            EACH_OF(step, 4) pack_weights(weights[step], scores, 2 * step);

            ring.wait_until_filled();
            EACH_OF(step, 4) pin(weights[step]);
            EACH_OF(part, VALUE_PARTS) pin(as_tile(softmax.sums + 8 * part));
            wgmma_fence();
            EACH_OF(step, 4) EACH_OF(part, VALUE_PARTS) multiply_by_rows(
                as_tile(softmax.sums + 8 * part), weights[step],
                describe_rows(ring.buffer()) + (part * PART_BYTES + step * 16 * K_TILE_BYTES) / 16);
            wgmma_commit();
            wgmma_wait<0>();
            EACH_OF(part, VALUE_PARTS) pin(as_tile(softmax.sums + 8 * part));
            release(ring);
        };
        const int seen_by_all = CAUSAL ? min(keys, job.first_query + causal_offset + 1) : keys;
        int key = 0;
        NO_UNROLL for (; key + 64 <= seen_by_all; key += 64) attend(key, false);
        NO_UNROLL for (; key < job.keys; key += 64) attend(key, true);
        release(query_ring);

        softmax.join_totals();
        EACH_OF(row, 2) {
            const int query = own_query + 8 * row;
            const float total = softmax.total[row], inverse = __fdividef(1.0f, total);
            EACH_OF(pair, (VALUE_SIZE + 15) / 16) {
                // Neighbouring threads swap halves of two blocks, so that each has four columns in a row.
                const bool odd = lane % 2;
                float values[4];
                EACH_OF(i, 2) {
                    const float first = softmax.sums[2 * pair][2 * row + i], second = softmax.sums[2 * pair + 1][2 * row + i];
                    const float received = shuffle_xor(odd ? first : second, 1);
                    values[i] = odd ? received : first, values[2 + i] = odd ? second : received;
                }
                EACH_OF(i, 4) values[i] = GETS_ZEROS(total) ? 0.0f : values[i] * inverse;
                EACH_OF(piece, 4 / VEC) {
                    const int col = 16 * pair + 8 * odd + 4 * (lane % 4 / 2) + piece * VEC;
                    if (query < queries && col < VALUE_SIZE) y_write(y_at(job.item, query, job.head, col), values + piece * VEC)
                }
            }
        }
    }
}
