"""A kernel launch, as a lowering describes it. docs/reference/kernels.md has the kernel's side."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gpurt.backends.base import Task
from gpurt.ir.dims import Dim, SizeClass, bound, dims_in, same
from gpurt.ir.types import DType, Shape
from gpurt.ops.elementwise import Expression
from gpurt.ops.window import Window
from gpurt.tensor.tensor import ConstantTensor, RootTensor, Tensor, TensorView


class IndexMap(NamedTuple):
    """For a MAP parameter: turns a row-major count over `shape` into an element's position."""

    shape: Shape
    strides: tuple[int, ...]

    @classmethod
    def over(cls, tensor: Tensor, axes: Sequence[int]) -> "IndexMap":
        return cls(tuple(tensor.shape[i] for i in axes), tuple(tensor.strides[i] for i in axes))


@dataclass(frozen=True)
class Result:
    """For a RESULT parameter: an output, and the expression that values pass on their way to it."""

    tensor: Tensor
    epilogue: Expression | None = None
    sides: tuple[Tensor, ...] = ()  # the epilogue's inputs in memory, in the output's shape
    accumulated: bool = True  # whether the kernel's own values are the epilogue's first input

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.tensor, *self.sides)

    @property
    def residuals(self) -> list[Tensor]:
        return [side for side in self.sides if not isinstance(side.root, ConstantTensor)]

    def named_sides(self, name: str) -> dict[str, Tensor]:
        return {f"{name}_side{position}": side for position, side in enumerate(self.sides)}

    def with_tensors(self, tensors: Sequence[Tensor]) -> "Result":
        return replace(self, tensor=tensors[0], sides=tuple(tensors[1:]))

    def viewed(self, view: Callable[[Tensor], Tensor]) -> "Result":
        """The output and the sides, all through the same view."""
        return self.with_tensors([view(tensor) for tensor in self.tensors])


def has_depth(shape: Shape, window: Window) -> bool:
    return not (
        same(shape[1], 1) and window.size[0] == 1 and all(same(x, 0) for x in window.pads[0])
    )


class TensorMap(TensorView):
    """For a TENSOR_MAP parameter: a tensor as Hopper's TMA reads it, a box at a time.

    A box is `rows` rows of `row_bytes`, along the last two axes. With a window, a row is one tap of
    an output pixel.
    """

    def __init__(self, tensor: Tensor, rows: int, row_bytes: int, window: Window | None) -> None:
        super().__init__(tensor.root, tensor.descriptor)
        self.rows, self.row_bytes, self.window = rows, row_bytes, window

    @property
    def is_volume(self) -> bool:
        """Whether its windows have three axes."""
        return self.window is not None and has_depth(self.shape, self.window)

    @property
    def varies(self) -> bool:
        """Then it is encoded for each run's sizes, and lies in memory, not in an argument."""
        return bool(dims_in((self.descriptor, self.window)))


class SizedTable(RootTensor):
    """A table that the host computes again whenever a run's sizes differ from the last one's."""

    def __init__(
        self,
        backend: str,
        dtype: DType,
        shape: Shape,
        size_class: SizeClass,
        compute: Callable[[], np.ndarray],
    ) -> None:
        super().__init__(backend, dtype, shape)
        self.size_class, self.compute = size_class, compute
        self.holds: object = None  # the sizes for which it was last written


Argument = Tensor | Result | IndexMap | int | float | None


@dataclass(frozen=True)
class Launch:
    file: str  # under kernels/
    workgroups: int  # if a Dim, the grid has its bound, and the spare workgroups leave at once
    workgroup_size: int
    arguments: dict[str, Argument]  # by the names in the kernel's signature
    defines: dict[str, int | str] = field(default_factory=dict)  # always compiled in
    vector: int = 1  # VEC: how many elements the _read, _write and _finish accessors move
    shared_bytes: int = 0  # dynamic shared memory (CUDA)
    spread_bytes: int = 0  # to ask for instead, if no other launch could use the room
    needs_l1: bool = False  # more than it needs to start early (CUDA)

    def __post_init__(self) -> None:
        """What is compiled in pins its sizes."""
        self.defines.update({k: int(x) for k, x in self.defines.items() if isinstance(x, Dim)})
        for name in ("workgroup_size", "vector"):
            object.__setattr__(self, name, int(getattr(self, name)))
        for name in ("shared_bytes", "spread_bytes"):
            object.__setattr__(self, name, bound(getattr(self, name)))

    @property
    def outline(self) -> Hashable:
        """Launches that differ in this have different sources. It is much quicker to make."""
        return (self.file, self.workgroup_size, self.vector, *self.defines.items())

    def named_tensors(self) -> dict[str, Tensor]:
        """By the names of their buffers in the kernel."""
        named: dict[str, Tensor] = {}
        for name, argument in self.arguments.items():
            if isinstance(argument, Result):
                named |= {name: argument.tensor, **argument.named_sides(name)}
            elif isinstance(argument, Tensor):
                named[name] = argument
        return named

    def tensors(self) -> Iterator[Tensor]:
        return iter(self.named_tensors().values())


class Variant(Task):
    """Launches that run one after another and together carry out a step."""

    def __init__(self, name: str, *launches: Launch, scratch: Sequence[RootTensor] = ()) -> None:
        self.name, self.scratch = name, scratch
        self.launches = [launch for launch in launches if bound(launch.workgroups) > 0]

    @property
    def kernel_files(self) -> list[str]:
        return list(dict.fromkeys(launch.file for launch in self.launches))
