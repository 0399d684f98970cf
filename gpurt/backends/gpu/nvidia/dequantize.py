"""Many rows times packed or tied weights in tf32 or 16 bits: mma.sync reads those with K last."""

from collections.abc import Iterator

from gpurt.backends.gpu.gemm.dequantize import through_matmul
from gpurt.backends.gpu.launch import Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.nvidia.tensor_cores import has_mma
from gpurt.ir.types import is_narrow_float
from gpurt.ops.linear import Linear


@lowering(Linear, priority=50)
def dequantized_mma(op: Linear, context: LoweringContext) -> Iterator[Variant]:
    if has_mma(context.device):
        in_tf32 = context.target.options.precision == "tf32" and not context.node.keeps_fp32
        yield from through_matmul(op, context, in_tf32 or is_narrow_float(context.inputs[0].dtype))
