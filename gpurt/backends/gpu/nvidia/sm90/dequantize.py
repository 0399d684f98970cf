"""Many rows times packed or tied weights: those are laid out as the image that wgmma reads."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpurt.backends.gpu.gemm.dequantize import Slab, in_slabs
from gpurt.backends.gpu.launch import Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.nvidia.sm90.gemm import wgmma_gemm
from gpurt.backends.gpu.nvidia.tensor_cores import has_wgmma
from gpurt.ops.linear import Linear
from gpurt.ops.matmul import MatMul
from gpurt.tensor.tensor import ConstantTensor, Tensor


@lowering(Linear, priority=60)
def dequantized_wgmma(op: Linear, context: LoweringContext) -> Iterator[Variant]:
    if has_wgmma(context.device) and context.inputs[0].dtype.itemsize == 2:
        yield from in_slabs(op, context, _multiply)


def _multiply(slab: Slab) -> Iterator[Variant]:
    # Only the shape of its image is used, so that is never made.
    blank = np.broadcast_to(np.zeros((), slab.scratch.dtype), (slab.gemv.k, slab.width))
    product = slab.as_matmul(ConstantTensor(slab.scratch.backend, blank.dtype, blank))
    for gemm in wgmma_gemm(MatMul(), product):
        (launch,) = gemm.launches
        if isinstance(w := launch.arguments["w"], Tensor) and launch.defines["K_TILE_BYTES"] == 128:
            image = slab.held(w.shape)
            arguments, defines = launch.arguments | {"w": image}, {"W_IS_COMPUTED": 1}
            launch = replace(launch, arguments=arguments, defines=launch.defines | defines)
            yield Variant(gemm.name, slab.filling(image, int(launch.defines["RUN"])), launch)
