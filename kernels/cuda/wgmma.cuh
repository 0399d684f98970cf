// Hopper's wgmma: sums[64, TILE_N] += A[64, 32 bytes] * B[TILE_N, 32 bytes], with A and B
// in shared memory. MMA_SHAPE, MMA_OPTIONS and SUM_CONSTRAINT name the element types.

#define REGISTERS_32 "%3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18"
#define REGISTERS_64 REGISTERS_32 ", %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34"
#define REGISTERS_96 REGISTERS_64 ", %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50"
#define REGISTERS_128 REGISTERS_96 ", %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66"
#define REGISTERS_160 REGISTERS_128 ", %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82"
#define REGISTERS_192 REGISTERS_160 ", %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98"
#define REGISTERS_224 REGISTERS_192 ", %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114"
#define REGISTERS_256 REGISTERS_224 ", %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129, %130"

#define FOUR(i) SUM_CONSTRAINT(sums[i]), SUM_CONSTRAINT(sums[i + 1]), SUM_CONSTRAINT(sums[i + 2]), SUM_CONSTRAINT(sums[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define OPERANDS_32 SIXTEEN(0)
#define OPERANDS_64 OPERANDS_32, SIXTEEN(16)
#define OPERANDS_96 OPERANDS_64, SIXTEEN(32)
#define OPERANDS_128 OPERANDS_96, SIXTEEN(48)
#define OPERANDS_160 OPERANDS_128, SIXTEEN(64)
#define OPERANDS_192 OPERANDS_160, SIXTEEN(80)
#define OPERANDS_224 OPERANDS_192, SIXTEEN(96)
#define OPERANDS_256 OPERANDS_224, SIXTEEN(112)

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define TEXT_(a) #a
#define TEXT(a) TEXT_(a)

FUNCTION void multiply(SUM (&sums)[TILE_N / 2], uint64 a, uint64 b, int accumulate) {
    // The descriptors are listed as outputs only so that their operand numbers come first.
    asm volatile(
        "{ .reg .pred keep; setp.ne.b32 keep, %2, 0;"
        " wgmma.mma_async.sync.aligned.m64n" TEXT(TILE_N) MMA_SHAPE
        " {" JOIN(REGISTERS_, TILE_N) "}, %0, %1, keep" MMA_OPTIONS "; }"
        : "+l"(a), "+l"(b), "+r"(accumulate), JOIN(OPERANDS_, TILE_N));
}

#if TILE_N == 64
// sums += A * B in 16-bit floats, where A is in registers, and B has a row for each of the 16 k.
FUNCTION void multiply_by_rows(SUM (&sums)[32], const uint (&a)[4], uint64 b) {
    uint unused = 0, accumulate = 1;  // outputs only to keep the operand numbers as above
    asm volatile(
        "{ .reg .pred keep; setp.ne.b32 keep, %2, 0; wgmma.mma_async.sync.aligned.m64n64" MMA_SHAPE
        " {" REGISTERS_64 "}, {%35, %36, %37, %38}, %1, keep, 1, 1, 1; }"
        : "+r"(unused), "+l"(b), "+r"(accumulate), OPERANDS_64 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));
}
FUNCTION void pin(uint (&a)[4]) { asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory"); }
#endif

#if HAS_W_ZERO
FUNCTION void multiply_by_ones(int (&sums)[4], uint64 a, uint64 ones, int accumulate) {
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, %6, 0;"
                 " wgmma.mma_async.sync.aligned.m64n8" MMA_SHAPE " {%0, %1, %2, %3}, %4, %5, keep; }"
                 : FOUR(0) : "l"(a), "l"(ones), "r"(accumulate));
}
FUNCTION void pin_four(int (&sums)[4]) { asm volatile("" : FOUR(0)::"memory"); }
#endif

FUNCTION void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FUNCTION void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> FUNCTION void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from reading sums before the wait that makes them valid.
FUNCTION void pin(SUM (&sums)[TILE_N / 2]) { asm volatile("" : JOIN(OPERANDS_, TILE_N)::"memory"); }

// Describes rows of K_TILE_BYTES, swizzled as the tensor maps and the packed weights are.
FUNCTION uint64 describe_rows(uint address) {
    const uint64 swizzle = K_TILE_BYTES == 128 ? 1 : K_TILE_BYTES == 64 ? 2 : 3;
    const uint64 eight_rows = 8 * K_TILE_BYTES / 16;
    return swizzle << 62 | eight_rows << 32 | (1u << 16 | (address & 0x3ffff) / 16);
}
