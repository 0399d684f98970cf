"""Conv and MatMul as the one sum of kernels/portable/product.h, on which fast kernels build."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from gpurt.backends.gpu import geometry
from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.launch import Argument, IndexMap, Launch, Result, Variant
from gpurt.backends.gpu.lowering import Site, packed
from gpurt.backends.gpu.lowerings.reduce import sum_shares
from gpurt.ir.types import FLOAT32, INT32, ceil_div
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul
from gpurt.ops.window import Window
from gpurt.tensor.tensor import Tensor

_POINT = Window.over((1,), (1,))
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
_MOST_VARIANTS, _MOST_CPU_VARIANTS = 8, 3  # for a tuner to try
_STEP_LATENCY = 0.1  # microseconds
_CLEAR_WIN = 1.01  # a split takes memory, so a marginal gain is not worth it
_LAUNCH_MICROSECONDS = {"cuda": 1.5, "vulkan": 2.2, "opencl": 5.0}
_SHARES_PER_MICROSECOND = 10_000  # that a compute unit adds up


@dataclass(frozen=True)
class Product:
    x: Tensor
    w: Tensor  # [..., terms, cols]
    y: Result
    window: Window
    zero_points: tuple[int, int]
    batches: int
    grouped: bool

    @property
    def rows(self) -> int:
        return math.prod(self.y.shape[:-1]) // (1 if self.grouped else self.batches)

    @property
    def cols(self) -> int:
        return self.w.shape[-1]

    @property
    def terms(self) -> int:
        return self.w.shape[-2]

    @property
    def depth(self) -> int:
        return self.terms // self.window.taps


def product_of(op: Conv | MatMul, site: Site) -> Product | None:
    """None for empty sums, and for filters that are not constants."""
    (x, w), y = site.inputs, site.result
    if 0 in (x.size, w.size):
        return None
    if isinstance(op, MatMul):
        x = x.broadcast((*y.shape[:-2], *x.shape[-2:]))
        if math.prod(w.shape[:-2]) == 1:  # then the whole batch is a single tall product
            return Product(x, w, y, _POINT, op.zero_points, 1, grouped=False)
        if w.shape[:-2] != y.shape[:-2]:
            w = w.broadcast((*y.shape[:-2], *w.shape[-2:]))
        return Product(x, w, y, _POINT, op.zero_points, math.prod(y.shape[:-2]), grouped=False)
    if w.value is None:
        return None
    x, y = geometry.as_volume(x), y.viewed(geometry.as_volume)
    matrices = packed(w, _filters_as_matrices, op.groups)
    return Product(x, matrices, y, op.window, op.zero_points, op.groups, grouped=True)


def _filters_as_matrices(filters: np.ndarray, groups: int) -> np.ndarray:
    return filters.reshape(groups, len(filters) // groups, -1).swapaxes(1, 2)


class Tiling(Protocol):
    """How one kernel shares out a product."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> tuple[int, int, int]:
        """TILE_M, TILE_N and TILE_K."""

    def step_microseconds(self, groups: int) -> float:
        """A compute unit's time for one step of so many groups."""

    @property
    def ending_microseconds(self) -> float:
        """Its time for storing one group's sums."""


_Tiling = TypeVar("_Tiling", bound=Tiling)


@dataclass(frozen=True)
class Work:
    """One launch's part of a product."""

    product: Product
    size: tuple[int, int, int]
    share: int  # the steps of one group

    @property
    def splits(self) -> int:
        return ceil_div(ceil_div(self.product.terms, self.size[2]), self.share)

    @property
    def groups(self) -> int:
        product, (m, n, _) = self.product, self.size
        tiles = ceil_div(product.rows, m) * ceil_div(product.cols, n)
        return product.batches * self.splits * tiles

    def launch(
        self, file: str, group_size: int, w: Tensor, y: Result, defines: dict[str, int | str]
    ) -> Launch:
        """`w` is the product's, in the form that the kernel reads."""
        product = self.product
        arguments: dict[str, Argument] = {
            "x": product.x,
            "w": w,
            "y": y,
            "w_matrix": IndexMap.over(w, range(w.rank - 2)),
            "w_line": w.strides[-2],
            "batches": product.batches,
            "rows": product.rows,
            "cols": product.cols,
            "depth": product.depth,
            "splits": self.splits,
            "share": self.share,
            "x_zero": product.zero_points[0],
            "w_zero": product.zero_points[1],
            **geometry.window_pads(product.window),
        }
        defines = {
            **dict(zip(("TILE_M", "TILE_N", "TILE_K"), self.size, strict=True)),
            "POINTWISE": product.window.is_pointwise,
            "GROUPED": product.grouped,
            **geometry.window_defines(product.window),
            **defines,
        }
        vector = math.gcd(geometry.widest_vector(y.tensor), product.cols, 4)
        return Launch(file, self.groups, group_size, arguments, defines, vector)


def variants(
    product: Product,
    site: Site,
    tilings: Iterable[_Tiling],
    launch: Callable[[_Tiling, Work, Result], Launch],
) -> Iterator[Variant]:
    """The most promising tilings and splits, best first."""
    device = site.device
    # A split brings two kernels of its own, which a model of changing shapes would keep compiling.
    splits = _SPLITS if site.sizes_are_fixed else (1,)
    choices = [
        (tiling, Work(product, tiling.size, share))
        for tiling in tilings
        for share in {ceil_div(product.terms, tiling.size[2] * split) for split in splits}
    ]
    if device.is_gpu:
        choices.sort(key=lambda choice: _microseconds(choice[0], choice[1], device))
    else:  # a CPU is easily filled and slow to compile for, so all shapes get the first tiling
        choices.sort(key=lambda choice: choice[1].splits)
    most = _MOST_VARIANTS if device.is_gpu else _MOST_CPU_VARIANTS
    # Among changing shapes, the one tiling that is compiled already may rank last.
    for tiling, work in choices[: most if site.sizes_are_fixed else None]:
        if work.splits == 1:
            yield Variant(tiling.name, launch(tiling, work, product.y))
            continue
        count, *rest = product.y.shape
        dtype = FLOAT32 if product.x.dtype.kind == "f" else INT32
        shares = site.scratch(dtype, (work.splits * count, *rest))
        yield Variant(
            f"{tiling.name} split {work.splits}",
            launch(tiling, work, Result(shares)),
            sum_shares(shares.reshaped((work.splits, count, *rest)), product.y),
            scratch=[shares],
        )


def _microseconds(tiling: Tiling, work: Work, device: Capabilities) -> float:
    """On the busiest compute unit. These figures, and the tilings', were fitted on an H100."""
    groups = ceil_div(work.groups, device.compute_units)
    step = tiling.step_microseconds(groups) + _STEP_LATENCY / groups  # they hide each other's
    own = work.share * step + groups * tiling.ending_microseconds
    if work.splits == 1:
        return own
    shares = work.splits * work.product.y.tensor.size / device.compute_units
    return _CLEAR_WIN * own + _LAUNCH_MICROSECONDS[device.api] + shares / _SHARES_PER_MICROSECOND
