"""Lays weights out for a GEMM on the device: kernels/portable/lay_out.c."""

from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, workgroups_for
from gpurt.backends.gpu.launch import Argument, Launch, Variant
from gpurt.tensor.tensor import ConstantTensor, DeferredConstant, Tensor

FEWEST_ON_DEVICE = 1 << 22  # weights; fewer take the host less time than compiling a kernel does


def lay_out(
    y: Tensor, run: int, along_k: bool, arguments: dict[str, Argument], **defines: int | str
) -> Launch:
    """`y` is [N, K] or, given a `run`, wgmma's image. Threads are neighbours `along_k`, or N."""
    rows, depth = (y.shape[1], y.shape[0] * y.shape[2]) if run else y.shape
    return Launch(
        "portable/lay_out.c",
        workgroups_for(rows * depth // 8),
        WORKGROUP_SIZE,
        {"y": y, "rows": rows, "depth": depth, **arguments},
        {"RUN": run, "ALONG_K": along_k, **defines},
        8,
    )


def made_on_device(packing: Tensor, filters: Tensor, run: int = 0) -> Tensor:
    """Has a large packing of `filters`, [N, ..., K], made from the weights as the file has them.

    It must be those filters again, densely, or else wgmma's image of them.
    """
    assert isinstance(packing, DeferredConstant)
    assert isinstance(filters, ConstantTensor)
    n, k, value = filters.shape[0], filters.shape[-1], filters.maker()
    if not FEWEST_ON_DEVICE <= n * k == filters.size or k % 8 or packing.dtype.itemsize != 2:
        return packing

    def task(y: Tensor) -> Variant:
        matrix = value().reshape(n, k)
        along_k = not matrix.T.flags.c_contiguous
        w = ConstantTensor(y.root.backend, matrix.dtype, matrix if along_k else matrix.T)
        arguments: dict[str, Argument] = {"w": w if along_k else w.transposed((1, 0))}
        arguments |= {"first": 0, "N": n, "K": k, "chunks": 0}
        laid_out = y if run else y.reshaped((n, k))
        return Variant("lay out", lay_out(laid_out, run, along_k, arguments, BITS=16))

    packing.on_device = task
    return packing
