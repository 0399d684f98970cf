"""Validates and tunes a tiled GEMM in plain CUDA C++, and uses it before a ReLU in a model."""

import gpurt

kernel = gpurt.Kernel("gemm.cu", tunables={"TILE": [8, 16, 32]}, reference=lambda a, b: a @ b,
    launch=lambda a, b, *, TILE: dict(threads=(b.shape[1], len(a)), group_size=(TILE, TILE),
                                      scalars=[len(a), b.shape[1], len(b)]))
print(kernel.validate([((1, 3), (3, 2)), ((45, 70), (70, 33))]))
kernel.tune([((256, 256), (256, 256))])
kernel.register("com.example.Gemm")

b = gpurt.GraphBuilder()
y = b.elementwise("relu", b.custom("Gemm", b.input("a", (200, 300)), b.input("b", (300, 100))))
print(gpurt.validate(b.build({"y": y}), backends=["cuda"]))
