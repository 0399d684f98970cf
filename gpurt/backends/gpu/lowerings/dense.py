"""Dense copies, for users' kernels that take a tensor as a bare pointer."""

import numpy as np

from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowerings.elementwise import map_launch
from gpurt.backends.gpu.lowerings.movement import tiled_copy
from gpurt.ir.dims import same
from gpurt.ir.types import FLOAT64, DType
from gpurt.tensor.tensor import ConstantTensor, RootTensor, Tensor


def zero_launch(y: Tensor) -> Launch:
    y = y.as_bits()
    return map_launch(y, None, ConstantTensor(y.root.backend, y.dtype, np.zeros((), y.dtype)))


def _copy(x: Tensor, y: Tensor) -> Launch:
    if y.dtype == FLOAT64:
        x, y = x.as_bits(), y.as_bits()
    return tiled_copy(x, y) or map_launch(y, None, x)


class DenseCopies:
    """Gives row-major tensors, in the model's own type, and aligned as an allocation is."""

    def __init__(self) -> None:
        self._before: list[Launch] = []
        self._after: list[Launch] = []
        self._scratch: list[RootTensor] = []

    def input(self, x: Tensor, dtype: DType) -> Tensor:
        if (dense := self._dense(x, dtype)) is not x:
            self._before.append(_copy(x, dense))
        return dense

    def output(self, y: Tensor, dtype: DType) -> Tensor:
        if (dense := self._dense(y, dtype)) is not y:
            self._after.append(_copy(dense, y))
        return dense

    def start(self, y: Tensor, source: Tensor | None) -> None:
        """The kernel finds the source's values in its output, or zeros."""
        self._before.append(zero_launch(y) if source is None else _copy(source, y))

    def around(self, name: str, launch: Launch) -> Variant:
        return Variant(name, *self._before, launch, *self._after, scratch=self._scratch)

    def _dense(self, x: Tensor, dtype: DType) -> Tensor:
        if x.dtype == dtype and x.descriptor.is_dense and same(x.descriptor.offset, 0):
            return x
        self._scratch.append(RootTensor(x.root.backend, dtype, x.shape))
        return self._scratch[-1]
