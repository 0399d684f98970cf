"""The public way to make a Graph in Python."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from gpurt.errors import ModelError
from gpurt.ir.codecs import Codec
from gpurt.ir.graph import Graph, Operand, Source
from gpurt.ir.types import DTYPES, Domain
from gpurt.ops.activations import ACTIVATIONS
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axis, require
from gpurt.ops.conv import Conv
from gpurt.ops.custom import REGISTERED, registered
from gpurt.ops.pool import Pool, PoolKind
from gpurt.ops.reduce import ReduceKind, Softmax
from gpurt.ops.window import Padding, Window


class GraphBuilder:
    """Each method adds a node and returns its result, which has a `.dtype` and a `.shape`.

    `name` is what placements, profiles and errors call the node.
    """

    def __init__(self) -> None:
        self._builder = Builder(constants=None)
        self._inputs: dict[str, Operand] = {}
        self._counts = Counter[str]()

    def input(self, name: str, shape: Sequence[int], dtype: npt.DTypeLike = "float32") -> Operand:
        require(
            name and name not in self._inputs, f"an input needs a name of its own, got {name!r}"
        )
        require(np.dtype(dtype) in DTYPES, f"tensors of {dtype} are not supported")
        require(min(shape, default=0) >= 0, f"{name!r} cannot have the shape {shape}")
        self._inputs[name] = Operand(name, np.dtype(dtype), tuple(map(int, shape)))
        return self._inputs[name]

    def constant(self, value: npt.ArrayLike) -> Operand:
        return self._builder.constant(np.array(value))

    def build(self, outputs: dict[str, Operand]) -> Graph:
        require(outputs and all(outputs), "a graph needs outputs, each with a name")
        for name, operand in outputs.items():
            if self._inputs.get(name, operand) is not operand:
                raise ModelError(f"{name!r} names both an input and another value")
        return Graph(dict(self._inputs), (), dict(outputs)).with_nodes(self._builder.nodes)

    def conv(
        self,
        x: Operand,
        filters: Operand,
        bias: Operand | None = None,
        *,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        padding: Padding = "valid",
        groups: int = 1,
        layout: str = "NCHW",
        filter_layout: str = "OIHW",
        name: str | None = None,
    ) -> Operand:
        """`padding` is "valid", "same", or a (before, after) pair for each spatial axis."""
        b = self._at(name, "Conv")
        features, codec = Codec(Domain.FEATURE, layout), Codec(Domain.FILTER, filter_layout)
        window = Window.over(
            _spatial(x, features), _spatial(filters, codec), strides, dilations, padding
        )
        y = b.conv(Conv(window, groups), x, filters, features, codec)
        if bias is None:
            return y
        channel_axis = features.encoding(y.rank)[-1]
        sizes = [size if axis == channel_axis else 1 for axis, size in enumerate(y.shape)]
        return b.call("add", y, b.reshape(bias, sizes))

    def pool(
        self,
        kind: PoolKind,
        x: Operand,
        size: Sequence[int],
        *,
        strides: Sequence[int] | None = None,
        padding: Padding = "valid",
        layout: str = "NCHW",
        name: str | None = None,
    ) -> Operand:
        """`kind` is "max", "average" or "sum". Padding takes no part."""
        features = Codec(Domain.FEATURE, layout)
        window = Window.over(_spatial(x, features), size, strides, None, padding)
        return self._at(name, "Pool").pool(Pool(kind, window), x, features)

    def matmul(self, a: Operand, b: Operand, *, name: str | None = None) -> Operand:
        return self._at(name, "MatMul").matmul(a, b)

    def elementwise(
        self, function: str, *arguments: Operand | float, name: str | None = None
    ) -> Operand:
        """A scalar function ("add", "exp", "where"...) or an activation ("relu", "gelu"...)."""
        b = self._at(name, function.title().replace("_", ""))
        require(any(isinstance(x, Operand) for x in arguments), f"{function} needs a tensor")
        if function in ACTIVATIONS and len(arguments) == 1 and isinstance(arguments[0], Operand):
            return ACTIVATIONS[function](b, arguments[0])
        return b.call(function, *arguments)

    def cast(self, x: Operand, dtype: npt.DTypeLike, *, name: str | None = None) -> Operand:
        require(np.dtype(dtype) in DTYPES, f"tensors of {dtype} are not supported")
        return self._at(name, "Cast").cast(x, np.dtype(dtype))

    def reduce(
        self, kind: ReduceKind, x: Operand, axes: Sequence[int], *, name: str | None = None
    ) -> Operand:
        """`kind` is "sum", "mean", "prod", "max" or "min". Reduced axes stay, with size 1."""
        return self._at(name, "Reduce").reduce(kind, x, axes)

    def softmax(self, x: Operand, axis: int = -1, *, name: str | None = None) -> Operand:
        return self._at(name, "Softmax").apply(Softmax(normalize_axis(axis, x.rank)), x)

    def concat(self, parts: Sequence[Operand], axis: int, *, name: str | None = None) -> Operand:
        return self._at(name, "Concat").concat(parts, axis)

    def reshape(self, x: Operand, shape: Sequence[int], *, name: str | None = None) -> Operand:
        return self._at(name, "Reshape").reshape(x, shape)

    def transpose(self, x: Operand, axes: Sequence[int], *, name: str | None = None) -> Operand:
        return self._at(name, "Transpose").transpose(x, axes)

    def slice(self, x: Operand, axis: int, part: slice, *, name: str | None = None) -> Operand:
        axis = normalize_axis(axis, x.rank)
        return self._at(name, "Slice").slice(x, {axis: range(x.shape[axis])[part]})

    def custom(self, op: str, *inputs: Operand, name: str | None = None, **attributes: Any) -> Any:
        """An op of `register_op` or `Kernel.register`. Several results come as a tuple."""
        if (made := registered(op)) is None:
            raise ModelError(f"no op {op!r} is registered; there are {list(REGISTERED)}")
        require(inputs and all(isinstance(x, Operand) for x in inputs), f"{op} takes tensors")
        results = self._at(name, op.rpartition(".")[2]).add(made.op(attributes), *inputs)
        return results[0] if len(results) == 1 else tuple(results)

    def _at(self, name: str | None, op_type: str) -> Builder:
        self._counts[op_type] += 1
        self._builder.sources = (
            Source(name or f"{op_type.lower()}{self._counts[op_type]}", op_type),
        )
        return self._builder


def _spatial(x: Operand, codec: Codec) -> tuple[int, ...]:
    return tuple(x.shape[axis] for axis in codec.encoding(x.rank)[1:-1])
