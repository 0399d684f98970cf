// C[M, N] = A[M, K] B[K, N], all row-major. A block of TILE x TILE threads makes one tile of C.

#include <cuda_runtime.h>

template <int TILE>
__global__ void gemm(const float* A, const float* B, float* C, int M, int N, int K) {
    __shared__ float a[TILE][TILE];
    __shared__ float b[TILE][TILE];
    const int x = threadIdx.x, y = threadIdx.y;
    const int row = blockIdx.y * TILE + y, col = blockIdx.x * TILE + x;

    float sum = 0.0f;
    for (int first = 0; first < K; first += TILE) {
        a[y][x] = row < M && first + x < K ? A[row * K + first + x] : 0.0f;
        b[y][x] = col < N && first + y < K ? B[(first + y) * N + col] : 0.0f;
        __syncthreads();
        for (int k = 0; k < TILE; ++k) sum += a[y][k] * b[k][x];
        __syncthreads();  // before the next tiles overwrite these
    }
    if (row < M && col < N) C[row * N + col] = sum;
}
