// The implicit GEMM with constant weights, on Hopper's wgmma:
//   y[row, col] = sum over K-tiles t of A[row, t] . w[t, col],   row < M, col < N
// A K-tile is K_TILE_BYTES of one tap's channels. TMA gathers A from x (with IM2COL, from the windows of
// an image, or IN_VOLUME of three axes), and w is packed as the very bytes that shared memory should hold.
//
// A producer warp loads K-tiles into a ring of STAGES, running ahead across tiles, while WARPGROUPS consumer
// warpgroups each multiply 64 * M_BLOCKS rows by TILE_N columns. For large tiles the producer is a whole
// warpgroup, so that it can hand the consumers its registers.
//
// SPLIT > 1      Split-K over a cluster of that many workgroups, each of which finishes a part of the tile.
// TEAMS = 2      Ping-pong: two teams of consumers take tiles in turn, and one stores while the other multiplies.
// PAIR = 2       A cluster makes two tiles of the same columns. Each workgroup multicasts half of the
//                weights to both, so a stage is empty only when both have read it.
// M_FIRST        Tiles are counted along M first, so that those in flight share their weights.
// TILE_TAPS > 1  One load of A serves that many taps along W, each of which starts at a later row of it.
//                Tiles then count positions in image rows that are HALO longer than y's, and drop the extra sums.
// BAND_N > 1     A grouped convolution: each BAND_N columns read their own BAND_CHANNELS, and w has zeros
//                for those of other conv groups. A zero does not hide an infinity, so a thread that finds a NaN
//                among its sums makes them again, from `image` and `filters`, over their own conv groups alone.

#include "async.cuh"
#include "ring.cuh"
#include "wgmma.cuh"
#define WARP_N TILE_N
#define BLOCK_SPACING 64
#include "fragments.cuh"

#define TILE_M (64 * M_BLOCKS * WARPGROUPS)
#define CONSUMERS (128 * WARPGROUPS)
#define PRODUCER (TEAMS * CONSUMERS)
#define MEMBER (TEAMS > 1 ? LID % CONSUMERS : LID)
#define HALO ((TILE_TAPS - 1) * DILATION_W)
#define A_BYTES ((TILE_M + HALO + 7) / 8 * 8 * K_TILE_BYTES)
#define B_BYTES (TILE_N * K_TILE_BYTES)
#define STAGE_BYTES (A_BYTES + TILE_TAPS * B_BYTES)
#define ONES_BYTES (HAS_W_ZERO ? 1024 : 0)
#define ROW_SHIFT 0
#define COL_SHIFT 0

FUNCTION void release(uint emptied) {
    if (PAIR == 1 && LID % 32 == 0) barrier_arrive(emptied);
    if (PAIR > 1 && LID % 32 < PAIR) barrier_arrive_at(LID % 32, emptied);
}

FUNCTION int warp_row(int thread) { return thread / 128 * (64 * M_BLOCKS) + thread / 32 % 4 * 16; }

KERNEL wgmma_gemm(TENSOR_MAP x, INPUT w, RESULT y, OPTIONAL residual, OPTIONAL starts,
                     OPTIONAL edges, OPTIONAL image, OPTIONAL filters, int w_zero, int M, int N,
                     int k_tiles, int k_tiles_per_tap, int out_d, int out_h, int out_w, int pad_d, int pad_h, int pad_w) {
    extern __shared__ __align__(1024) uchar memory[];
    const uint ones = shared_address(memory) + STAGES * STAGE_BYTES, inbox = ones + ONES_BYTES;
    const uint inbox_filled = inbox + (SPLIT > 1 ? TILE_M * TILE_N * 4 : 0);
    const uint turns = inbox_filled + 16;  // a barrier for each team
    Ring<STAGES, STAGE_BYTES> ring{shared_address(memory), turns + 16};

    const int padded_w = out_w + HALO, positions = HALO ? DIVIDE(M, out_w) * padded_w : M;
    auto row_at = [&](int position) {
        const int across = MODULO(position, padded_w);
        return !HALO ? position : across < out_w ? DIVIDE(position, padded_w) * out_w + across : M;
    };
    const int tiles_n = CEIL_DIVIDE(N, TILE_N), tiles_m = CEIL_DIVIDE(positions, PAIR * TILE_M), tiles = tiles_m * tiles_n;
    const int rank = MODULO(GROUP_ID, SPLIT), side = MODULO(GROUP_ID, PAIR), first_tile = DIVIDE(GROUP_ID, SPLIT * PAIR);
    const int first_k_tile = DIVIDE(rank * k_tiles, SPLIT), end_k_tile = DIVIDE((rank + 1) * k_tiles, SPLIT);
    const int tile_step = PERSISTENT ? DIVIDE(gridDim.x, PAIR) : tiles;
    auto start_of = [&](int tile) { return ((M_FIRST ? MODULO(tile, tiles_m) : DIVIDE(tile, tiles_n)) * PAIR + side) * TILE_M; };
    auto col_of = [&](int tile) { return (M_FIRST ? DIVIDE(tile, tiles_m) : MODULO(tile, tiles_n)) * TILE_N; };
#if filters_present
    auto finish_within_conv_groups = [&](int row, int col) {
        if (row >= M || col >= N) return;
        const int top = MODULO(DIVIDE(row, out_w), out_h) * STRIDE_H - pad_h, left = MODULO(row, out_w) * STRIDE_W - pad_w;
        const int n = DIVIDE(row, out_w * out_h), group_cols = DIVIDE(N, DIVIDE(image_size4, filters_size4));
        float values[VEC] = {};
        NO_UNROLL for (int term = 0; term < KERNEL_H * KERNEL_W * filters_size4; ++term) {
            const int tap = DIVIDE(term, filters_size4), channel = MODULO(term, filters_size4);
            const int h = top + tap / KERNEL_W * DILATION_H, v = left + tap % KERNEL_W * DILATION_W;
            const bool inside = INSIDE(h, image_size2) && INSIDE(v, image_size3);
            EACH_LANE {
                const int own = DIVIDE(col + lane, group_cols) * filters_size4 + channel;
                values[lane] += (inside ? image_load(image_at(n, 0, h, v, own)) : 0.f) *
                                filters_load(filters_at(col + lane, 0, tap / KERNEL_W, tap % KERNEL_W, channel));
            }
        }
        y_finish(values, row, col);
    };
#endif

    if (LID == PRODUCER) {
        prefetch_map(x);
        ring.init(PAIR * CONSUMERS / 32);
        if (SPLIT > 1) {
            barrier_init(inbox_filled, 1);
            barrier_expect(inbox_filled, TILE_M * TILE_N * 4);
        }
        if (TEAMS > 1) barrier_init(turns, CONSUMERS / 32), barrier_init(turns + 8, CONSUMERS / 32);
        publish_barriers();
    }
#if HAS_W_ZERO
    if (LID < ONES_BYTES / 8) ((uint64*)(memory + STAGES * STAGE_BYTES))[LID] = 0x0101010101010101;
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    BARRIER();
    if (SPLIT * PAIR > 1) cluster_arrive();
    if (PAIR > 1) cluster_wait();  // after this, the other workgroup's barriers exist

    // The shuffle tells the compiler that no warp parts here, so it counts tiles in uniform registers.
    const int warpgroup = __shfl_sync(0xffffffffu, LID / 128, 0);
    if (warpgroup == PRODUCER / 128) {
#if CONSUMER_REGISTERS
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
#endif
        if (LID > PRODUCER) return;
        const int packed_cols = CEIL_DIVIDE(N, 32) * 32;
        auto weights = [&](int k_tile, int tap, int col) {
            return (const uchar*)w + (uint64)((k_tile * TILE_TAPS + tap) * packed_cols + col) * K_TILE_BYTES;
        };
        auto weight_bytes = [&](int col) { return min(TILE_N, packed_cols - col) * K_TILE_BYTES; };
        auto load_weights = [&](const auto& into, int k_tile, int col) {
            barrier_expect(into.filled(), (TILE_M + HALO) * K_TILE_BYTES + TILE_TAPS * weight_bytes(col));
            const int bytes = weight_bytes(col) / PAIR;
            UNROLL for (int tap = 0; tap < TILE_TAPS; ++tap)
                (PAIR > 1 ? copy_bulk_multicast : copy_bulk)(into.buffer() + A_BYTES + tap * B_BYTES + side * bytes,
                                                           weights(k_tile, tap, col) + side * bytes, bytes, into.filled());
        };

#ifdef W_IS_COMPUTED
        wait_for_inputs();
#endif
        // Constant weights depend on no earlier kernel, so they are on their way while that still runs.
        int early = min(STAGES, end_k_tile - first_k_tile);
        const int early_col = col_of(first_tile);
        NO_UNROLL for (auto each = ring; each.stage < early && each.parity == 0; each.advance())
            load_weights(each, first_k_tile + each.stage, early_col);
        if ((M_FIRST ? MODULO(first_tile, tiles_m) == 0 : first_tile < tiles_n) && side == 0)
            NO_UNROLL for (int k_tile = first_k_tile + early; k_tile < end_k_tile; ++k_tile)
                UNROLL for (int tap = 0; tap < TILE_TAPS; ++tap) prefetch_bulk(weights(k_tile, tap, early_col), weight_bytes(early_col));
        wait_for_inputs();

        for (int tile = first_tile; tile < tiles; tile += tile_step) {
            // The second tile of a pair may lie past the end. It is multiplied, but never stored.
            const int start = PAIR > 1 ? min(start_of(tile), positions - 1) : start_of(tile), col = col_of(tile);
#if IM2COL
            const int w0 = MODULO(start, padded_w) * STRIDE_W - pad_w;
            const int h0 = MODULO(DIVIDE(start, padded_w), out_h) * STRIDE_H - pad_h, image_number = DIVIDE(start, padded_w * out_h);
#endif
            int tap = DIVIDE(first_k_tile, k_tiles_per_tap) * TILE_TAPS, part = MODULO(first_k_tile, k_tiles_per_tap);
            NO_UNROLL for (int k_tile = first_k_tile; k_tile < end_k_tile; ++k_tile, ring.advance()) {
                if (early > 0) {
                    --early;
                } else {
                    ring.wait_until_emptied();
                    load_weights(ring, k_tile, col);
                }
                const int channel = DIVIDE(col, BAND_N) * BAND_CHANNELS + part * (K_TILE_BYTES / sizeof(w_storage));
#if IN_VOLUME
                tma_load_im2col(ring.buffer(), x, DIVIDE(image_number, out_d), MODULO(image_number, out_d) * STRIDE_D - pad_d, h0, w0,
                                channel, DIVIDE(tap, KERNEL_H * KERNEL_W) * DILATION_D, MODULO(DIVIDE(tap, KERNEL_W), KERNEL_H) * DILATION_H,
                                MODULO(tap, KERNEL_W) * DILATION_W, ring.filled());
#elif IM2COL
                tma_load_im2col(ring.buffer(), x, image_number, h0, w0, channel, DIVIDE(tap, KERNEL_W) * DILATION_H,
                          MODULO(tap, KERNEL_W) * DILATION_W, ring.filled());
#else
                tma_load(ring.buffer(), x, start, channel, ring.filled());
#endif
                if (++part == k_tiles_per_tap) part = 0, tap += TILE_TAPS;
            }
        }
        // The other workgroup still signals to this one's barriers.
        if (PAIR > 1) for (int stage = 0; stage < STAGES; ++stage, ring.advance()) ring.wait_until_emptied();
        return;
    }

#if CONSUMER_REGISTERS
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMER_REGISTERS));
#endif
    if (SPLIT > 1) cluster_wait();  // after this, the other workgroups' inboxes exist
    wait_for_inputs();
    const int team = TEAMS > 1 ? warpgroup / WARPGROUPS : 0;
    int turn_parity = team ^ 1;  // the first team does not wait: see Ring
    if (TEAMS > 1) ring.skip(team * k_tiles);
    for (int tile = first_tile + team * tile_step; tile < tiles; tile += TEAMS * tile_step) {
        const int start = start_of(tile), first_col = col_of(tile);
#define PIECE_ROW(piece) row_at(start + warp_row(MEMBER) + run_row((piece) / PIECES_PER_RUN, LID % 32))
#define PIECE_COL(piece) (first_col + run_col((piece) / PIECES_PER_RUN, LID % 32) + (piece) % PIECES_PER_RUN * VEC)
        SUM sums[M_BLOCKS][TILE_N / 2], x_sums[M_BLOCKS][4];
#if starts_present
        LOAD_STARTS(rank == 0);
        UNROLL for (int block = 0; block < M_BLOCKS; ++block) pin(sums[block]);
#endif
#if SPLIT == 1
        y_declare(PIECES);
        FETCH_FIRST_PIECES();
#if residual_present && PIECES > AHEAD
        // Registers hold too little of this input of the epilogue to cover the latency of memory.
        const int per_line = 128 / sizeof(residual_storage), per_row = (TILE_N + per_line - 1) / per_line;
        UNROLL for (int i = MEMBER; i < TILE_M * per_row; i += CONSUMERS) {
            const int row = row_at(start + i / per_row), col = first_col + i % per_row * per_line;
            if (row < M && col < N) prefetch_l2(residual + residual_row(row) + col * residual_step);
        }
#endif
#else
        // This workgroup finishes all the runs of SENDERS threads, and its threads take turns at them.
#undef PIECE_ROW
#undef PIECE_COL
#define SENDERS (CONSUMERS / SPLIT)
#define TURNS ((RUNS + SPLIT - 1) / SPLIT)
#define TURN_RUN(piece) ((piece) / PIECES_PER_RUN * SPLIT + LID / SENDERS)
#define PIECE_ROW(piece) row_at(start + warp_row(sender) + run_row(TURN_RUN(piece), sender % 32))
#define PIECE_COL(piece) (first_col + run_col(TURN_RUN(piece), sender % 32) + (piece) % PIECES_PER_RUN * VEC)
#define INBOX_SLOT(from, run, vec) ((((from) * RUNS + (run)) * (RUN / 4) + (vec)) * SENDERS + LID % SENDERS)
        const int sender = rank * SENDERS + LID % SENDERS;
        y_declare(TURNS * PIECES_PER_RUN);
        UNROLL for (int piece = 0; piece < TURNS * PIECES_PER_RUN; ++piece) FETCH_PIECE(piece)
#endif

        if (TEAMS > 1) barrier_wait(turns + 8 * team, turn_parity), turn_parity ^= 1;
        uint in_use = 0;  // the barrier of the stage that the wgmmas in flight still read
        NO_UNROLL for (int k_tile = first_k_tile; k_tile < end_k_tile; ++k_tile, ring.advance()) {
            ring.wait_until_filled();
            const uint64 a = describe_rows(ring.buffer() + (warpgroup - team * WARPGROUPS) * (64 * M_BLOCKS * K_TILE_BYTES));
            const uint64 b = describe_rows(ring.buffer() + A_BYTES);
            wgmma_fence();
            UNROLL for (int tap = 0; tap < TILE_TAPS; ++tap) UNROLL for (int step = 0; step < STEPS; ++step)
                UNROLL for (int block = 0; block < M_BLOCKS; ++block) {
                    const uint64 left = a + ((block * 64 + tap * DILATION_W) * K_TILE_BYTES + step * 32) / 16;
                    const bool begun = tap > 0 || step > 0 || k_tile > first_k_tile;
                    multiply(sums[block], left, b + (tap * B_BYTES + step * 32) / 16, starts_present || begun);
#if HAS_W_ZERO
                    multiply_by_ones(x_sums[block], left, describe_rows(ones), begun);
#endif
                }
            wgmma_commit();
            wgmma_wait<1>();
            if (k_tile > first_k_tile) release(in_use);
            in_use = ring.emptied();
        }
        if (TEAMS > 1) {
            if (LID % 32 == 0) barrier_arrive(turns + 8 * (team ^ 1));
            ring.skip(k_tiles);
        }
        wgmma_wait<0>();
        UNROLL for (int block = 0; block < M_BLOCKS; ++block) pin(sums[block]);
        if (PERSISTENT || PAIR > 1) release(in_use);
#if HAS_W_ZERO
        UNROLL for (int block = 0; block < M_BLOCKS; ++block) pin_four(x_sums[block]);
        SUBTRACT_W_ZERO();
#endif

#if SPLIT == 1
        EMIT_ALL_PIECES();
#if filters_present
        float all = 0;  // but for columns beyond N, whose weights are whatever shared memory held
        UNROLL for (int piece = 0; piece < PIECES; ++piece)
            if (PIECE_COL(piece) < N) EACH_LANE all += RUN_SUM(piece / PIECES_PER_RUN, piece % PIECES_PER_RUN * VEC + lane);
        if (isnan(all)) NO_UNROLL for (int piece = 0; piece < PIECES; ++piece) finish_within_conv_groups(PIECE_ROW(piece), PIECE_COL(piece));
#endif
#else
        UNROLL for (int run = 0; run < RUNS; ++run)
            UNROLL for (int vec = 0; vec < RUN / 4; ++vec) {
                SUM four[4];
                UNROLL for (int i = 0; i < 4; ++i) four[i] = RUN_SUM(run, vec * 4 + i);
                send_words(LID / SENDERS, inbox + 16 * INBOX_SLOT(rank, run, vec), inbox_filled, (const uint*)four);
            }
        barrier_wait(inbox_filled, 0);
        const SUM* received = (const SUM*)(memory + STAGES * STAGE_BYTES + ONES_BYTES);
        UNROLL for (int first = 0; first < TURNS * PIECES_PER_RUN; first += PIECES_PER_RUN) {
            if (TURN_RUN(first) >= RUNS) break;
            SUM totals[RUN] = {};
            UNROLL for (int from = 0; from < SPLIT; ++from)
                UNROLL for (int vec = 0; vec < RUN / 4; ++vec) {
                    SUM four[4];
                    load_vector<4>(received + 4 * INBOX_SLOT(from, TURN_RUN(first), vec), four);
                    UNROLL for (int i = 0; i < 4; ++i) totals[vec * 4 + i] += four[i];
                }
            UNROLL for (int part = 0; part < PIECES_PER_RUN; ++part) EMIT_PIECE(first + part, totals + part * VEC)
#if filters_present
            float all = 0;
            UNROLL for (int i = 0; i < RUN; ++i) all += totals[i];
            if (isnan(all))
                NO_UNROLL for (int piece = first; piece < first + PIECES_PER_RUN; ++piece) finish_within_conv_groups(PIECE_ROW(piece), PIECE_COL(piece));
#endif
        }
#endif
    }
}
