"""Convolution."""

from dataclasses import dataclass

from gpurt.ir.graph import Op
from gpurt.ir.types import Domain, TensorType, format_shape
from gpurt.ops.checks import gemm_dtype, require, require_domain
from gpurt.ops.window import Window


@dataclass(frozen=True)
class Conv(Op):
    """Correlates a feature with a filter, in 1 to 3 dimensions. A bias is an elementwise add.

    8-bit inputs count less their zero points and give int32. Padding adds nothing to a sum.
    """

    name = "conv"
    takes_epilogue = True
    matrix_inputs = 2
    window: Window
    groups: int = 1
    zero_points: tuple[int, int] = (0, 0)  # of the feature and of the filter

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        x, w = inputs
        require_domain("input", x, Domain.FEATURE)
        require_domain("filter", w, Domain.FILTER)
        dtype = gemm_dtype(x, w, self.zero_points)
        require(
            w.shape[1:-1] == self.window.size,
            f"the filter is {format_shape(w.shape[1:-1])}, "
            f"but the window is {format_shape(self.window.size)}",
        )
        require(
            self.groups > 0
            and x.shape[-1] == w.shape[-1] * self.groups
            and w.shape[0] % self.groups == 0,
            f"{x.shape[-1]} input channels in {self.groups} group(s) do not fit a filter "
            f"with {w.shape[-1]} input and {w.shape[0]} output channels",
        )
        extent = self.window.output_extent(x.shape[1:-1])
        return [TensorType(dtype, (x.shape[0], *extent, w.shape[0]), Domain.FEATURE)]

    def reduction_length(self, *inputs: TensorType) -> int:
        return self.window.taps * inputs[1].shape[-1]
