"""Builds graphs for frontends and rewrites, inferring types and folding constants as it goes."""

import functools
import math
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.ir.codecs import Codec
from gpurt.ir.graph import Node, Op, Operand, Source, constant_operand
from gpurt.ir.limits import check_folded, check_tensor
from gpurt.ir.types import DTYPES, FLOAT16, FLOAT32, UINT32, DType, Shape, TensorType
from gpurt.ops import integers, views
from gpurt.ops.checks import normalize_axes, normalize_axis, require
from gpurt.ops.conv import Conv
from gpurt.ops.elementwise import Call, Elementwise, Input, Literal, Term
from gpurt.ops.functions import result_dtype
from gpurt.ops.matmul import MatMul
from gpurt.ops.movement import Concat, Pad, PadMode
from gpurt.ops.pool import Pool
from gpurt.ops.reduce import Reduce, ReduceKind

Evaluate = Callable[[Op, Sequence[np.ndarray], Sequence[TensorType]], Sequence[np.ndarray]]
Value = Operand | float

_LARGEST_INTERNED_BYTES = 1 << 16


# A model's layers repeat, and each new shape binds them all again.
@functools.lru_cache(maxsize=1024)
def _inferred(op: Op, inputs: tuple[TensorType, ...]) -> tuple[Sequence[TensorType], bool]:
    """The outputs' types, and whether the op is a view that changes nothing."""
    types = op.infer(*inputs)
    for output in types:
        check_tensor(output.dtype, output.shape)
    return types, isinstance(op, views.View) and op.is_identity(inputs[0])


class Constants:
    """Folds constants, and remembers them while any plan uses them, so that plans share weights."""

    def __init__(self, evaluate: Evaluate) -> None:
        self._evaluate = evaluate
        self._known = weakref.WeakValueDictionary[Hashable, Operand]()

    def intern(self, value: np.ndarray) -> Operand:
        if value.nbytes > _LARGEST_INTERNED_BYTES:
            return constant_operand("constant", value)
        key = (value.dtype, value.shape, value.tobytes())
        return self._known.setdefault(key, constant_operand("constant", value))

    def fold(self, op: Op, inputs: tuple[Operand, ...]) -> list[Operand]:
        types, _ = _inferred(op, tuple(operand.type for operand in inputs))
        keys = [(op, inputs, position) for position in range(len(types))]
        known = [operand for key in keys if (operand := self._known.get(key)) is not None]
        if len(known) == len(keys):
            return known
        for output in types:
            check_folded(output.dtype, output.shape, (x.shape for x in inputs))
        values = self._evaluate(op, [x.value for x in inputs if x.value is not None], types)
        name = inputs[0].name if inputs else "constant"
        folded = [constant_operand(name, v, t.domain) for v, t in zip(values, types, strict=True)]
        self._known.update(zip(keys, folded, strict=True))
        return folded


class ValueNeeded(Exception):  # noqa: N818 (a signal to the binder, not a failure)
    """A shape or a branch depends on `operand`, which is known only at run time."""

    def __init__(self, operand: Operand) -> None:
        self.operand = operand


class Builder:
    def __init__(
        self, constants: Constants | None, needed_values: Sequence[np.ndarray] = ()
    ) -> None:
        """`needed_values` are given, in order, to the calls of `value_of` on run-time operands."""
        self.nodes: list[Node] = []
        self.sources: tuple[Source, ...] = ()  # what new nodes are attributed to
        self.values_used = 0
        self.folded: dict[Hashable, Sequence[Operand]] = {}  # by a statement's recipe and inputs
        self.key: Operand | None = None  # an input of the graph, once something is drawn
        self.draws = 0  # numbers the draws, so that those of one run differ
        self._constants = constants
        self._needed_values = needed_values

    def add(self, op: Op, *inputs: Operand) -> Sequence[Operand]:
        if self._constants is not None and all(operand.is_constant for operand in inputs):
            return self._constants.fold(op, inputs)
        types, is_identity = _inferred(op, tuple(operand.type for operand in inputs))
        if is_identity:
            return inputs
        outputs = tuple(Operand(self.sources[0].name, *output) for output in types)
        node = Node(op, inputs, outputs, self.sources)
        for operand in outputs:
            operand.definition = node
        self.nodes.append(node)
        return outputs

    def apply(self, op: Op, *inputs: Operand) -> Operand:
        (output,) = self.add(op, *inputs)
        return output

    def constant(self, value: Any, dtype: DType | None = None) -> Operand:
        array = np.asarray(value, dtype)
        if array.dtype not in DTYPES:
            raise UnsupportedError(f"tensors of {array.dtype} are not supported")
        if self._constants is None:
            return constant_operand("constant", array)
        return self._constants.intern(array)

    def full(self, shape: Shape, value: Any, dtype: DType) -> Operand:
        return self.broadcast(self.constant(value, dtype), shape)

    def value_of(self, operand: Operand) -> np.ndarray:
        """The operand's value, for shapes and branches. A run-time value splits the plan here."""
        if operand.value is not None:
            return operand.value
        if self.values_used == len(self._needed_values):
            raise ValueNeeded(operand)
        self.values_used += 1
        return self._needed_values[self.values_used - 1]

    def random_key(self) -> tuple[Operand, int]:
        """The run's key (see ops/random.py), and a number for this draw."""
        self.key = self.key or Operand("random key", UINT32, (2,))
        self.draws += 1
        return self.key, self.draws

    def integers_of(self, operand: Operand) -> list[int]:
        return [int(value) for value in self.value_of(operand).reshape(-1)]

    def call(self, function: str, *arguments: Value) -> Operand:
        """A function of ops/functions.py. Numbers take the type of the operands beside them."""
        typed = arguments[1:] if function == "where" else arguments
        like = next((x.dtype for x in typed if isinstance(x, Operand)), FLOAT32)
        dtype = result_dtype(
            function, [x.dtype if isinstance(x, Operand) else like for x in arguments]
        )
        # fp16 is computed in fp32, so a formula's numbers keep their digits.
        number_dtype = FLOAT32 if like == FLOAT16 else like
        operands = [x for x in arguments if isinstance(x, Operand)]
        widest = max(operands, key=lambda x: (x.rank, not x.is_constant, x.size != 1))
        terms: list[Term] = []
        inputs: list[Operand] = []
        for argument in arguments:
            if not isinstance(argument, Operand):
                terms.append(Literal.of(argument, number_dtype))
            elif argument is not widest and argument.value is not None and argument.size == 1:
                terms.append(Literal.of(argument.value, argument.dtype))
            else:
                terms.append(Input(argument.dtype, len(inputs)))
                inputs.append(argument)
        call = Call(dtype, function, tuple(range(len(terms))))
        return self.apply(Elementwise((*terms, call)), *inputs)

    def cast(self, x: Operand, dtype: DType) -> Operand:
        if x.dtype == dtype:
            return x
        return self.apply(Elementwise((Input(x.dtype, 0), Call(dtype, "cast", (0,)))), x)

    def clip(self, x: Operand, low: Value | None, high: Value | None) -> Operand:
        x = x if low is None else self.call("max", x, low)
        return x if high is None else self.call("min", x, high)

    def reshape(self, x: Operand, shape: Sequence[int]) -> Operand:
        """One size may be -1."""
        known = math.prod(size for size in shape if size != -1)
        if list(shape).count(-1) == 1 and known > 0 and x.size % known == 0:
            shape = [x.size // known if size == -1 else size for size in shape]
        return self.apply(views.Reshape(tuple(shape)), x)

    def transpose(self, x: Operand, axes: Sequence[int]) -> Operand:
        return self.apply(views.Transpose(normalize_axes(axes, x.rank)), x)

    def broadcast(self, x: Operand, shape: Sequence[int]) -> Operand:
        return self.apply(views.Broadcast(tuple(shape)), x)

    def slice(self, x: Operand, ranges: dict[int, range]) -> Operand:
        """Keeps, on each given axis, the indices of its range."""
        kept = [ranges.get(axis, range(size)) for axis, size in enumerate(x.shape)]
        starts = tuple(indices.start if indices else 0 for indices in kept)
        steps = tuple(indices.step if len(indices) > 1 else 1 for indices in kept)
        return self.apply(views.Slice(starts, tuple(map(len, kept)), steps), x)

    def concat(self, parts: Sequence[Operand], axis: int) -> Operand:
        require(parts, "there is nothing to concatenate")
        op = Concat(normalize_axis(axis, parts[0].rank))
        op.infer(*(part.type for part in parts))
        filled = [part for part in parts if part.shape[op.axis]] or [parts[0]]
        return filled[0] if len(filled) == 1 else self.apply(op, *filled)

    def pad(
        self, x: Operand, pads: Sequence[tuple[int, int]], mode: PadMode = "constant", fill: Any = 0
    ) -> Operand:
        if not any(map(any, pads)):
            return x
        return self.apply(Pad(tuple(pads), mode, Literal.of(fill, x.dtype)), x)

    def reduce(
        self, kind: ReduceKind, x: Operand, axes: Sequence[int], keep_axes: bool = True
    ) -> Operand:
        reduced = tuple(sorted(normalize_axes(axes, x.rank)))
        if reduced and kind == "mean" and x.dtype.kind in "iu":
            y = integers.mean(self, x, reduced)
        else:
            y = self.apply(Reduce(kind, reduced), x) if reduced else x
        if keep_axes:
            return y
        return self.reshape(y, [size for axis, size in enumerate(y.shape) if axis not in reduced])

    def matmul(self, a: Operand, b: Operand) -> Operand:
        """As numpy.matmul, vectors included."""
        require(a.rank and b.rank, "cannot multiply scalars as matrices")
        rows = a if a.rank > 1 else self.reshape(a, (1, a.size))
        columns = b if b.rank > 1 else self.reshape(b, (b.size, 1))
        y = self.apply(MatMul(), rows, columns)
        return self.reshape(y, y.shape[:-2] + a.shape[-2:-1] + (b.shape[-1:] if b.rank > 1 else ()))

    def conv(self, op: Conv, x: Operand, w: Operand, features: Codec, filters: Codec) -> Operand:
        feature = self.apply(views.FeatureEncode(features), x)
        y = self.apply(op, feature, self.apply(views.FilterEncode(filters), w))
        return self.apply(views.FeatureDecode(features), y)

    def pool(self, op: Pool, x: Operand, features: Codec) -> Operand:
        y = self.apply(op, self.apply(views.FeatureEncode(features), x))
        return self.apply(views.FeatureDecode(features), y)
