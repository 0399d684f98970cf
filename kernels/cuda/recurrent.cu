// A recurrent cell on tensor cores (see gpurt/ops/recurrent.py), for eight sequences at a time.
//
// The weights stay in registers, as the left factors. A warp has eight units with all their gates,
// and K_PARTS warps share out the hidden state, so a thread ends with every gate of one unit in two
// sequences. SLICES workgroups have all the units. They are one workgroup or a CLUSTER, and then
// send each other the hidden state after every step; or else a launch takes a single step.

#include "../portable/cells.h"
#include "async.cuh"
#include "factors.cuh"
#include "mma.cuh"

#define EACH(i, count) UNROLL for (int i = 0; i < (count); ++i)
#define BLOCKS ((GATES + 1) / 2)              // of 16 rows: two gates of eight units
#define PADDED_UNITS (K_PARTS * PAIRS * 32)   // a warp multiplies PAIRS pairs of instructions
#define PITCH (PADDED_UNITS * 2 | 64)         // bytes; two sequences' chunks then cover all the banks
#define STATE_BYTES (8 * PITCH)
#define MADE_UNITS (SLICES * UNIT_WARPS * 8)
#ifdef CLUSTER
#define IN_CLUSTER 1
#else
#define IN_CLUSTER 0
#endif

#define RESETS_FIRST 0
#define ONLY_RESET 0
#define PROJECTED(gate) shares[parity][gate][i]
#define FED_BACK(gate) sums[(gate) / 2][(gate) % 2 * 2 + i]
#define EXTRA(gate) extras[gate]

KERNEL recurrent(INPUT projected, INPUT w, INPUT extra, INPUT h, OPTIONAL c, OUTPUT all_h,
                 OPTIONAL_OUTPUT all_c, int steps, int batch, int units) {
    __shared__ __align__(128) uchar states[2][STATE_BYTES];  // [sequence, unit], for two steps in turn
    __shared__ float4 partials[K_PARTS][UNIT_WARPS][BLOCKS][32];
    __shared__ __align__(8) uint64 arrivals[2];
    const int thread = MODULO(LID, 32), warp = MODULO(DIVIDE(LID, 32), UNIT_WARPS), k_part = DIVIDE(LID, 32 * UNIT_WARPS);
    const int group = MODULO(GROUP_ID, SLICES) * UNIT_WARPS + warp, first_item = DIVIDE(GROUP_ID, SLICES) * 8;
    const int unit = min(group * 8 + thread / 4, units - 1);  // spare threads repeat the last, and store nothing
    const bool is_unit = group * 8 + thread / 4 < units;
    auto item = [&](int i) { return min(first_item + thread % 4 * 2 + i, batch - 1); };

    uint weights[2 * PAIRS][BLOCKS][4];
    EACH(k, 2 * PAIRS) EACH(block, BLOCKS)
        load_vector<4>((const uint*)w + 4 * ((((group * K_PARTS + k_part) * 2 * PAIRS + k) * BLOCKS + block) * 32 + thread), weights[k][block]);
#if IN_CLUSTER
    if (LID == 0) {
        EACH(i, 2) barrier_init(shared_address(arrivals + i), 1), barrier_expect(shared_address(arrivals + i), MADE_UNITS * 16);
        publish_barriers();
    }
#endif
    wait_for_inputs();

    float shares[2][GATES][2], extras[GATES], hidden[2], cell[2] = {};
    auto fetch = [&](int parity, int step) {
        if (k_part == 0 && step < steps)
            EACH(gate, GATES) EACH(i, 2) shares[parity][gate][i] = projected_load(projected_at(step, item(i), gate, unit));
    };
    EACH(parity, 2) fetch(parity, parity);
    EACH(gate, GATES) extras[gate] = extra_load(extra_at(gate, unit));
    EACH(i, 2) hidden[i] = h_load(h_at(item(i), unit));
#if c_present
    EACH(i, 2) cell[i] = c_load(c_at(item(i), unit));
#endif
    UNROLL for (int first = 0; first < 4 * PADDED_UNITS; first += WG) {
        const int row = DIVIDE(first + LID, PADDED_UNITS / 2), k = MODULO(first + LID, PADDED_UNITS / 2) * 2;
        float pair[2];
        EACH(i, 2) pair[i] = k + i < units ? h_load(h_at(min(first_item + row, batch - 1), k + i)) : 0.0f;
        if (row < 8) *(uint*)(states[0] + row * PITCH + 2 * k) = pack_factors(pair[0], pair[1]);
        if (row < 8 && k >= MADE_UNITS) *(uint*)(states[1] + row * PITCH + 2 * k) = 0;
    }
    BARRIER();
#if IN_CLUSTER
    asm volatile("barrier.cluster.arrive.release.aligned;" ::: "memory");
    cluster_wait();
#endif

    NO_UNROLL for (int even = 0; even < steps; even += 2) EACH(parity, 2) {
        const int step = even + parity;
        if (step >= steps) break;
#if IN_CLUSTER
        if (step > 0) {
            barrier_wait(shared_address(arrivals + parity), (step - 1) >> 1 & 1);
            if (LID == 0) barrier_expect(shared_address(arrivals + parity), MADE_UNITS * 16);
        }
#endif
        float chains[4][BLOCKS][4] = {}, sums[BLOCKS][4];
        EACH(pair, PAIRS) {
            uint right[4];
            load_vector<4>((const uint*)(states[parity] + thread / 4 * PITCH + (k_part * PAIRS + pair) * 64 + thread % 4 * 16), right);
            EACH(k, 2) EACH(block, BLOCKS) multiply(chains[pair % 2 * 2 + k][block], weights[2 * pair + k][block], right + 2 * k);
        }
        EACH(block, BLOCKS) EACH(i, 4) sums[block][i] = (chains[0][block][i] + chains[1][block][i]) + (chains[2][block][i] + chains[3][block][i]);
        if (K_PARTS > 1) {
            if (k_part > 0) EACH(block, BLOCKS) store_vector<4>((float*)&partials[k_part][warp][block][thread], sums[block]);
            BARRIER();
        }

        if (k_part == 0) {
            UNROLL for (int part = 1; part < K_PARTS; ++part) EACH(block, BLOCKS) {
                float theirs[4];
                load_vector<4>((const float*)&partials[part][warp][block][thread], theirs);
                EACH(i, 4) sums[block][i] += theirs[i];
            }
            EACH(i, 2) ADVANCE(hidden[i], cell[i])

            if (step + 1 < steps) {
                // Transposed, a thread has two units of one sequence, and four threads have a chunk.
                uint own = is_unit ? pack_factors(hidden[0], hidden[1]) : 0;
                asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(own));
                uchar* place = states[1 - parity] + thread / 4 * PITCH + group * 16;
#if IN_CLUSTER
                uint chunk[4];
                EACH(i, 4) chunk[i] = __shfl_sync(0xffffffffu, own, i, 4);
                UNROLL for (int first = 0; first < SLICES; first += 4) if (first + thread % 4 < SLICES)
                    send_words(first + thread % 4, shared_address(place), shared_address(arrivals + 1 - parity), chunk);
#else
                ((uint*)place)[thread % 4] = own;
#endif
            }
            EACH(i, 2) if (is_unit && first_item + thread % 4 * 2 + i < batch) {
                all_h_store(all_h_at(step, item(i), unit), hidden[i]);
#if all_c_present
                all_c_store(all_c_at(step, item(i), unit), cell[i]);
#endif
            }
            fetch(parity, step + 2);
        }
        if (!IN_CLUSTER) BARRIER();
    }
}
