// One warp's mma.sync of 16 rows by 8 columns, over 32 bytes of each. MMA_SHAPE names the types.

FUNCTION uint round_to_tf32(float value) {  // tensor cores would cut the extra bits off
    uint rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
    return rounded;
}

// Four blocks of 8 rows by 16 bytes. Lane i gives the address of row i % 8 of block i / 8.
template <typename Storage> FUNCTION void load_fragments(uint (&four)[4], uint address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3]) : "r"(address) : "memory");
    if (sizeof(Storage) == 4) UNROLL for (int i = 0; i < 4; ++i) four[i] = round_to_tf32(float_from_bits(four[i]));
}

FUNCTION void load_transposed_fragments(uint (&four)[4], uint address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(four[0]), "=r"(four[1]), "=r"(four[2]), "=r"(four[3]) : "r"(address) : "memory");
}

FUNCTION void multiply(SUM* sums, const uint (&a)[4], const uint* b) {
    asm("mma.sync.aligned.m16n8" MMA_SHAPE " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : SUM_CONSTRAINT(sums[0]), SUM_CONSTRAINT(sums[1]), SUM_CONSTRAINT(sums[2]), SUM_CONSTRAINT(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}
