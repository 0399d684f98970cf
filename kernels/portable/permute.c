// Copies between tensors that are contiguous along different axes, through a TILE x TILE square
// in shared memory, so that both the reads and the writes are coalesced:
//   y[plane, r, w] = x[plane, w, r]   for r < reads and w < writes

#define VECTORS_PER_LINE (TILE / VEC)

KERNEL permute(INPUT x, OUTPUT y, MAP x_plane, MAP y_plane, int x_pitch, int y_pitch,
               int reads, int writes) {
    SHARED x_type tile[TILE][TILE + 1];  // the odd width spreads a column over the banks
    int tiles_r = CEIL_DIVIDE(reads, TILE), tiles_w = CEIL_DIVIDE(writes, TILE);
    int first_w = MODULO(GROUP_ID, tiles_w) * TILE;
    int first_r = MODULO(DIVIDE(GROUP_ID, tiles_w), tiles_r) * TILE;
    int plane = DIVIDE(GROUP_ID, tiles_w * tiles_r);
    int along = MODULO(LID, VECTORS_PER_LINE) * VEC;
    x_type values[VEC];

    UNROLL for (int pass = 0; pass < TILE * VECTORS_PER_LINE / WG; ++pass) {
        int w = DIVIDE(pass * WG + LID, VECTORS_PER_LINE);
        if (first_w + w < writes && first_r + along < reads) {
            x_read(values, x_plane(plane) + (first_w + w) * x_pitch + (first_r + along) * x_step);
            EACH_LANE tile[w][along + lane] = values[lane];
        }
    }
    BARRIER();
    UNROLL for (int pass = 0; pass < TILE * VECTORS_PER_LINE / WG; ++pass) {
        int r = DIVIDE(pass * WG + LID, VECTORS_PER_LINE);
        if (first_r + r < reads && first_w + along < writes) {
            EACH_LANE values[lane] = tile[along + lane][r];
            y_write(y_plane(plane) + (first_r + r) * y_pitch + (first_w + along) * y_step, values);
        }
    }
}
