"""What a GEMM computes, apart from where its tensors lie."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from gpurt.backends.gpu.geometry import widest_vector
from gpurt.backends.gpu.launch import Result
from gpurt.ir.dims import gcd
from gpurt.ir.types import DType
from gpurt.ops.window import Window

POINT = Window.over((1, 1, 1), (1, 1, 1))


class Epilogue(NamedTuple):
    """What storing an output element involves."""

    itemsize: int
    vector: int  # the most elements that one store can move
    residuals: int  # inputs that are not constants
    terms: int


@dataclass(frozen=True)
class Gemm:
    """For each batch, y[m, n] = sum over k of x[m, k] * w[k, n].

    A convolution is an implicit GEMM: m is an output pixel, and k = tap * channels + channel.
    """

    m: int
    n: int
    channels: int
    dtype: DType  # of x
    epilogue: Epilogue
    window: Window = POINT
    batches: int = 1
    batches_along_n: bool = False  # in y, as conv groups are; otherwise they are stacked along M
    # These matter to TMA alone.
    is_matrix: bool = False  # x's rows are evenly spaced, and need no im2col
    width: int = 1  # of the output image
    band_n: int = 0  # in a grouped convolution, the columns that read the same channels

    @classmethod
    def into(
        cls,
        y: Result,
        channels: int,
        dtype: DType,
        window: Window = POINT,
        batches: int = 1,
        batches_along_n: bool = False,
    ) -> "Gemm":
        m, n = math.prod(y.shape[:-1]), y.shape[-1]
        m, n = (m, n // batches) if batches_along_n else (m // batches, n)
        vector, terms = gcd(widest_vector(y.tensor), n), len(y.epilogue or ())
        epilogue = Epilogue(y.tensor.dtype.itemsize, vector, len(y.residuals), terms)
        return cls(m, n, channels, dtype, epilogue, window, batches, batches_along_n)

    @property
    def k(self) -> int:
        return self.window.taps * self.channels

    @property
    def tap_bytes(self) -> int:
        return self.channels * self.dtype.itemsize
