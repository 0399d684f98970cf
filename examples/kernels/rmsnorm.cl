// y[row, col] = gain[col] * x[row, col] / sqrt(mean of the row's squares + 1e-6)
// A workgroup of TILE threads makes one row. TILE is a power of two.

__kernel void rmsnorm(__global const float* x, __global const float* gain, __global float* y, int cols) {
    __local float partial[TILE];
    const int lane = get_local_id(0);
    x += get_group_id(0) * cols;
    y += get_group_id(0) * cols;

    float sum = 0.0f;
    for (int col = lane; col < cols; col += TILE) sum += x[col] * x[col];
    partial[lane] = sum;
    for (int apart = TILE / 2; apart > 0; apart /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < apart) partial[lane] += partial[lane + apart];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const float scale = rsqrt(partial[0] / cols + 1e-6f);
    for (int col = lane; col < cols; col += TILE) y[col] = gain[col] * x[col] * scale;
}
