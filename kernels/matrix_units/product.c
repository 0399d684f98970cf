// The fp16 and bf16 GEMM on cooperative matrices (tensor cores), outside CUDA. ../portable/product.h gives the sum.
// Here w is [N, K], and both inputs move in 16-byte chunks along K. The workgroup's 2 x 2 subgroups
// each make a quarter of the tile, in fragments of FRAGMENT_M x FRAGMENT_N x FRAGMENT_K.
// The API's header says how to load and multiply those.

#include "../portable/product.h"
#ifdef __OPENCL_VERSION__
#include "opencl_ptx.h"
#else
#include "vulkan.h"
#endif

#define CHUNKS_K (TILE_K / 8)
#define X_CHUNKS (TILE_M * CHUNKS_K)
#define W_CHUNKS (TILE_N * CHUNKS_K)
#define PITCH (CHUNKS_K + CHUNKS_OF_PADDING)
#define STAGED_AT(stage, row, chunk) (((stage) * (TILE_M + TILE_N) + (row)) * PITCH + (chunk))

#define EACH_ROW UNROLL for (int i = 0; i < TILE_M / 2 / FRAGMENT_M; ++i)
#define EACH_COL UNROLL for (int j = 0; j < TILE_N / 2 / FRAGMENT_N; ++j)

// Sums leave through shared memory, one row of fragments from every subgroup at a time.
#define OUT_PITCH (TILE_N + 8)
#define OUT_VECTORS (2 * FRAGMENT_M * TILE_N / VEC)
#define OUT_STAGED_ROW(pass) DIVIDE(ITEM(pass), TILE_N / VEC)
#define OUT_COL(pass) (MODULO(ITEM(pass), TILE_N / VEC) * VEC)
#define OUT_ROW(pass) \
    (first_row + DIVIDE(OUT_STAGED_ROW(pass), FRAGMENT_M) * (TILE_M / 2) + i * FRAGMENT_M + MODULO(OUT_STAGED_ROW(pass), FRAGMENT_M))

KERNEL cooperative_gemm(INPUT x, INPUT w, RESULT y, MAP w_matrix, int w_pitch, int batches, int M,
                      int N, int channels, int splits, int k_tiles_per_split, int pad_d, int pad_h, int pad_w) {
    SHARED Chunk staged[STAGED_AT(2, 0, 0)];
    SHARED float leaving[2 * FRAGMENT_M * OUT_PITCH];
    LOCATE_TILE();
    int down = SUBGROUP >> 1, across = SUBGROUP & 1, chunk = MODULO(LID, CHUNKS_K);

    Corner corners[PASSES(X_CHUNKS)];
    EACH_PASS(X_CHUNKS) {
        int row = CLAMPED_ROW(first_row + STAGED_ROW(pass, CHUNKS_K));
        LOCATE_ROW(corners[pass], row)
    }

    Sums sums[TILE_M / 2 / FRAGMENT_M][TILE_N / 2 / FRAGMENT_N];
    EACH_ROW EACH_COL sums[i][j] = NO_SUMS;
    NO_UNROLL for (int k_tile = 0; k_tile <= k_tiles; ++k_tile) {
        int k = (first_k_tile + k_tile) * TILE_K + chunk * 8, stage = k_tile & 1;
        Chunk x_next[PASSES(X_CHUNKS)], w_next[PASSES(W_CHUNKS)];
        bool there[PASSES(X_CHUNKS)];
        if (k_tile < k_tiles) {
            EACH_PASS(W_CHUNKS) {
                int col = min(first_col + STAGED_ROW(pass, CHUNKS_K), N - 1);
                w_next[pass] = LOAD_CHUNK(w, w_matrix(batch) + col * w_pitch + (WITHIN_K(k) ? k : 0));
            }
            LOCATE_K(k);
            EACH_PASS(X_CHUNKS) {
                there[pass] = IS_THERE(corners[pass], k);
                x_next[pass] = LOAD_CHUNK(x, POSITION(corners[pass], there[pass]));
            }
        }
        if (k_tile > 0) UNROLL for (int first = 0; first < CHUNKS_K; first += FRAGMENT_K / 8) {
            Right right[TILE_N / 2 / FRAGMENT_N];
            EACH_COL LOAD_RIGHT(right[j], staged, STAGED_AT(1 - stage, TILE_M + across * (TILE_N / 2) + j * FRAGMENT_N, first), PITCH);
            EACH_ROW {
                Left left;
                LOAD_LEFT(left, staged, STAGED_AT(1 - stage, down * (TILE_M / 2) + i * FRAGMENT_M, first), PITCH);
                EACH_COL sums[i][j] = multiply_add(left, right[j], sums[i][j]);
            }
        }
        if (k_tile < k_tiles) {
            EACH_PASS(W_CHUNKS)
                staged[STAGED_AT(stage, TILE_M + STAGED_ROW(pass, CHUNKS_K), chunk)] = WITHIN_K(k) ? w_next[pass] : NO_CHUNK;
            EACH_PASS(X_CHUNKS)
                staged[STAGED_AT(stage, STAGED_ROW(pass, CHUNKS_K), chunk)] = there[pass] ? x_next[pass] : NO_CHUNK;
        }
        BARRIER();
    }

    EACH_ROW {
        y_declare(PASSES(OUT_VECTORS))
        EACH_PASS(OUT_VECTORS)
            y_fetch(pass, row_shift + CLAMPED_ROW(OUT_ROW(pass)), col_shift + min(first_col + OUT_COL(pass), N - VEC))
        EACH_COL STORE_SUMS(sums[i][j], leaving, down * FRAGMENT_M * OUT_PITCH + across * (TILE_N / 2) + j * FRAGMENT_N, OUT_PITCH);
        BARRIER();
        EACH_PASS(OUT_VECTORS) {
            int row = OUT_ROW(pass), col = first_col + OUT_COL(pass);
            float values[VEC];
            EACH_LANE values[lane] = leaving[OUT_STAGED_ROW(pass) * OUT_PITCH + OUT_COL(pass) + lane];
            if (row < M && col < N) y_emit(values, pass, row_shift + row, col_shift + col)
        }
        BARRIER();
    }
}
