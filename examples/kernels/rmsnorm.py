"""Validates and tunes an RMSNorm in plain OpenCL C, and uses it after a Transpose in a model."""

import gpurt

kernel = gpurt.Kernel("rmsnorm.cl", tunables={"TILE": [32, 64, 128, 256]},
    reference=lambda x, gain: gain * x / ((x * x).mean(-1, keepdims=True) + 1e-6) ** 0.5,
    launch=lambda x, gain, *, TILE: dict(groups=len(x), group_size=TILE, scalars=[x.shape[1]]))
print(kernel.validate([((3, 5), (5,)), ((7, 1000), (1000,))]))
kernel.tune([((64, 1024), (1024,))])
kernel.register("com.example.RmsNorm")

b = gpurt.GraphBuilder()
y = b.custom("RmsNorm", b.transpose(b.input("x", (1024, 64)), (1, 0)), b.input("gain", (1024,)))
print(gpurt.validate(b.build({"y": y}), backends=["opencl"]))
