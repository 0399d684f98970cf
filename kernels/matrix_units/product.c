// The GEMM on cooperative matrices, in fp16, bf16 or 8 bits. ../portable/chunks.h gives the sum and the tile.
//
// The next K-tile waits in registers while this one is multiplied. With two STAGES it goes to the
// other half of shared memory, and with one it takes this one's place after a second barrier.
//
// NVIDIA's Vulkan compiler keeps the sums in memory, at eight times the cost, if it fails to unroll
// a loop over them. Another loop within the one that multiplies is enough for that.

#include "../portable/chunks.h"
#include "../portable/zero_points.h"
#include "fragments.h"

// A row holds all the stages. Its pitch is odd, so eight rows' chunks lie in different banks.
#define PITCH (STAGES * CHUNKS + 1)
#define STAGED_AT(row, chunk) ((row) * PITCH + stage * CHUNKS + (chunk))
#define EACH_ROW EACH(i, SUB_M / FRAGMENT_M)
#define EACH_COL EACH(j, SUB_N / FRAGMENT_N)
#define STEPS (CHUNKS / FRAGMENT_CHUNKS / K_PARTS)
#define AS_IT_IS(col) (col)

// The sums leave through the same memory, in strips of FRAGMENT_M rows. A thread takes a RUN of columns.
#define STRIP_PITCH ((SUB_N + HAS_W_ZERO * FRAGMENT_N + 8) / 4)
#define STRIP_AT(subgroup, row, col) (((subgroup) * FRAGMENT_M + (row)) * STRIP_PITCH + DIVIDE(col, 4))
#define RUNS (FRAGMENT_M * SUB_N / RUN)
#define TURNS ((RUNS + K_PARTS * LANES - 1) / (K_PARTS * LANES))
#define OWN_RUN ((turn * K_PARTS + k_part) * LANES + LANE)
#define RUN_ROW DIVIDE(OWN_RUN, SUB_N / RUN)
#define RUN_COL (MODULO(OWN_RUN, SUB_N / RUN) * RUN)
#define OUT_ROW (first_row + sub_row + i * FRAGMENT_M + RUN_ROW)
#define OUT_COL (first_col + sub_col + RUN_COL + piece * VEC)
#define EACH_RUN EACH(turn, TURNS) if ((turn + 1) * K_PARTS * LANES <= RUNS || OWN_RUN < RUNS)
#define EACH_PIECE EACH(piece, RUN / VEC)
#if K_PARTS == 1
#define STRIP_BARRIER SUBGROUP_BARRIER
#else
#define STRIP_BARRIER BARRIER
#endif

// Loading regardless, from a safe place, lets all of a K-tile's loads be in flight together.
#define FETCH(k_tile) {                                                                   \
    LOCATE_CHUNK(k_tile);                                                                 \
    fetched = elements;                                                                   \
    EACH_PASS(TILE_N) w_next[pass] = LOAD_CHUNK(w, column[pass] + w_distance);            \
    EACH_PASS(TILE_M) {                                                                   \
        there[pass] = IS_IN_X;                                                            \
        x_next[pass] = LOAD_CHUNK(x, there[pass] ? corner[pass] + x_distance : 0);        \
    }                                                                                     \
}
#define ONLY(is_there, chunk) (!(is_there) ? NO_CHUNK : MODULO(channels, CHUNK) == 0 ? chunk : cut_chunk(chunk, fetched))
// A workgroup that has a compute unit to itself must not queue its first fragments behind those loads.
#define FETCHES_LATE (RESIDENT_WORKGROUPS == 1 && K_PARTS == 1 && STEPS >= 4)

KERNEL cooperative_gemm(INPUT x, INPUT w, RESULT y, OPTIONAL starts, OPTIONAL edges, int w_zero,
                        MAP x_batch, MAP w_batch, int M, int N, int channels, int batches,
                        int splits, int rows_per_split, int rows_per_batch, int cols_per_batch,
                        int out_d, int out_h, int out_w, int pad_d, int pad_h, int pad_w) {
    SHARED Chunk staged[SHARED_CHUNKS];
    LOCATE_TILE();
    int sub = MODULO(SUBGROUP, SUBS), k_part = K_PARTS == 1 ? 0 : DIVIDE(SUBGROUP, SUBS);
    int sub_row = DIVIDE(sub, SUBS_N) * SUB_M, sub_col = MODULO(sub, SUBS_N) * SUB_N;
    int chunk = MODULO(LID, CHUNKS), staged_row = DIVIDE(LID, CHUNKS);
#if CHUNKS == 4 && ROWS_PER_PASS % 8 == 0
    // Eight threads store at once. Their two rows must be four apart to cover all the banks.
    staged_row = (staged_row & ~7) | (staged_row & 1) << 2 | (staged_row >> 1 & 3);
#endif
    LOCATE_ROWS(AS_IT_IS)

    Chunk x_next[PASSES(TILE_M)], w_next[PASSES(TILE_N)];
    bool there[PASSES(TILE_M)];
    int fetched;
    FETCH(first_k_tile)
    Sums sums[SUB_M / FRAGMENT_M][SUB_N / FRAGMENT_N + HAS_W_ZERO];  // the last are the sums of x
    EACH_ROW EACH(j, SUB_N / FRAGMENT_N + HAS_W_ZERO) sums[i][j] = NO_SUMS;
    NO_UNROLL for (int k_tile = first_k_tile; k_tile < end_k_tile; ++k_tile) {
        int stage = MODULO(k_tile, STAGES);
        EACH_PASS(TILE_N) if (IS_STAGED(TILE_N)) staged[STAGED_AT(TILE_M + STAGED_ROW, chunk)] = ONLY(fetched > 0, w_next[pass]);
        EACH_PASS(TILE_M) if (IS_STAGED(TILE_M)) staged[STAGED_AT(STAGED_ROW, chunk)] = ONLY(there[pass], x_next[pass]);
        if (!FETCHES_LATE && k_tile + 1 < end_k_tile) FETCH(k_tile + 1)
        BARRIER();
        EACH(step, STEPS) {
            int first = (step * K_PARTS + k_part) * FRAGMENT_CHUNKS;
            Right right[SUB_N / FRAGMENT_N];
            Left left[SUB_M / FRAGMENT_M];
            EACH_COL LOAD_RIGHT(right[j], staged, STAGED_AT(TILE_M + sub_col + j * FRAGMENT_N, first), PITCH);
            EACH_ROW LOAD_LEFT(left[i], staged, STAGED_AT(sub_row + i * FRAGMENT_M, first), PITCH);
#if FETCHES_LATE
            if (step == 0 && k_tile + 1 < end_k_tile) FETCH(k_tile + 1)
#endif
            if (STAGES == 1 && step == STEPS - 1) BARRIER();
            EACH_ROW EACH_COL sums[i][j] = multiply_add(left[i], right[j], sums[i][j]);
#if HAS_W_ZERO
            EACH_ROW sums[i][SUB_N / FRAGMENT_N] = multiply_add(left[i], BYTES_OF_ONE, sums[i][SUB_N / FRAGMENT_N]);
#endif
        }
    }
    if (STAGES > 1) BARRIER();

    EACH_ROW {
        y_declare(TURNS * RUN / VEC)
        EACH_RUN EACH_PIECE
            y_fetch(turn * (RUN / VEC) + piece, ROW_SHIFT + min(OUT_ROW, M - 1), COL_SHIFT + min(OUT_COL, N - VEC))
        if (i > 0) STRIP_BARRIER();
        EACH(j, SUB_N / FRAGMENT_N + HAS_W_ZERO) STORE_SUMS(sums[i][j], staged, STRIP_AT(SUBGROUP, 0, j * FRAGMENT_N), STRIP_PITCH);
        STRIP_BARRIER();
        EACH_RUN {
            Sum run[RUN];
            EACH(n, RUN / 4) GET_SUMS(run, 4 * n, =, staged[STRIP_AT(sub, RUN_ROW, RUN_COL) + n])
            EACH(part, K_PARTS) {
                if (part > 0) EACH(n, RUN / 4) GET_SUMS(run, 4 * n, +=, staged[STRIP_AT(part * SUBS + sub, RUN_ROW, RUN_COL) + n])
#if HAS_W_ZERO
                EACH(n, RUN) run[n] -= w_zero * to_int(staged[STRIP_AT(part * SUBS + sub, RUN_ROW, SUB_N)].x);
#endif
            }
            EACH_PIECE if (OUT_ROW < M && OUT_COL < N) {
                Sum values[VEC];
                EACH_LANE values[lane] = run[piece * VEC + lane];
#if starts_present
                int start[VEC];
                starts_read(start, START_ROW(OUT_ROW) * starts_size1 + OUT_COL)
                EACH_LANE values[lane] += split == 0 ? start[lane] : 0;
#endif
                y_emit(values, turn * (RUN / VEC) + piece, ROW_SHIFT + OUT_ROW, COL_SHIFT + OUT_COL)
            }
        }
    }
}
