"""Builds graphs for frontends and rewrites, inferring types and folding constants as it goes."""

import functools
import math
import weakref
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.ir.codecs import Codec
from gpurt.ir.dims import Dim, bound, current, dims_in, mapped, same
from gpurt.ir.graph import Node, Op, Operand, Source, constant_operand
from gpurt.ir.limits import check_folded, check_tensor
from gpurt.ir.ranges import Range
from gpurt.ir.types import (
    DTYPES,
    FLOAT32,
    INT64,
    UINT32,
    DType,
    Shape,
    TensorType,
    computed_in,
)
from gpurt.ops import integers, size_arithmetic, views
from gpurt.ops.checks import normalize_axes, normalize_axis, require
from gpurt.ops.conv import Conv
from gpurt.ops.elementwise import Call, Elementwise, Input, Literal, Term
from gpurt.ops.formulas import Formula, formula_of
from gpurt.ops.functions import result_dtype
from gpurt.ops.matmul import MatMul
from gpurt.ops.movement import Concat, Pad, PadMode
from gpurt.ops.pool import Pool
from gpurt.ops.reduce import Reduce, ReduceKind

Evaluate = Callable[[Op, Sequence[np.ndarray], Sequence[TensorType]], Sequence[np.ndarray]]
Value = Operand | float

_LARGEST_INTERNED_BYTES = 1 << 16
_DEEPEST_SIZE_ARITHMETIC = 8


class _Inferred(NamedTuple):
    types: Sequence[TensorType]
    is_identity: bool  # a view that changes nothing
    varies: bool  # its attributes hold a Dim, so it cannot be folded


# A model's layers repeat. A Dim hashes with its size class, which so has the guards of any hit.
@functools.lru_cache(maxsize=1024)
def _inferred(op: Op, inputs: tuple[TensorType, ...]) -> _Inferred:
    types = op.infer(*inputs)
    for output in types:
        check_tensor(output.dtype, output.shape)
    is_identity = isinstance(op, views.View) and op.is_identity(inputs[0])
    return _Inferred(types, is_identity, bool(dims_in(op)))


def forget_types() -> None:
    """For when a user's op gets a new definition."""
    _inferred.cache_clear()


class Constants:
    """Folds constants, and remembers them while any plan uses them, so that plans share weights."""

    def __init__(self, evaluate: Evaluate) -> None:
        self.evaluate = evaluate
        self._known = weakref.WeakValueDictionary[Hashable, Operand]()

    def intern(self, value: np.ndarray) -> Operand:
        if value.nbytes > _LARGEST_INTERNED_BYTES:
            return constant_operand("constant", value)
        key = (value.dtype, value.shape, value.tobytes())
        return self._known.setdefault(key, constant_operand("constant", value))

    def counting(self, count: int, dtype: DType) -> Operand:
        """One operand however long it is, so that what layers compute from it is seen to repeat."""
        if (known := self._known.get(key := (count, dtype))) is None:
            known = self._known[key] = self.intern(np.arange(count, dtype=dtype))
        return known

    def fold(self, op: Op, inputs: tuple[Operand, ...]) -> list[Operand]:
        types = _inferred(op, tuple(operand.type for operand in inputs)).types
        keys = [(op, inputs, position) for position in range(len(types))]
        known = [operand for key in keys if (operand := self._known.get(key)) is not None]
        if len(known) == len(keys):
            return known
        for output in types:
            check_folded(output.dtype, output.shape, (x.shape for x in inputs))
        values = self.evaluate(op, [x.value for x in inputs if x.value is not None], types)
        name = inputs[0].name if inputs else "constant"
        folded = [constant_operand(name, v, t.domain) for v, t in zip(values, types, strict=True)]
        self._known.update(zip(keys, folded, strict=True))
        return folded


class SizeList(NamedTuple):
    """Integers that serve as sizes."""

    dtype: DType
    shape: Shape
    entries: tuple[Any, ...]  # row-major


class Values(NamedTuple):
    """Any other run-time value. A plan serves this one alone."""

    dtype: DType
    shape: Shape
    content: bytes


NeededValue = SizeList | Values


class ValueNeededError(Exception):
    """Tells the binder that a shape or a branch depends on what is known only at run time."""

    def __init__(self, operand: Operand, entries: Sequence[Any] | None, is_input: bool) -> None:
        self.operand = operand
        self.entries = entries  # if it serves as sizes: those that are known, and None for the rest
        self.is_input = is_input  # then it is to be known from the start, and joins no list


class Compressed(Operand):
    """A constant that some ops can read as it is stored. Its `value` is made on demand."""

    def __init__(self, name: str, dtype: DType, stored: np.ndarray) -> None:
        self.name, self.dtype, self.shape, self.stored = name, dtype, stored.shape, stored

    @property
    def is_constant(self) -> bool:
        return True

    @abstractmethod
    def applied(self, b: "Builder", op: Op, inputs: Sequence[Operand]) -> Operand | None:
        """The result of an op whose last input it is, or None if that takes its value."""

    @abstractmethod
    def rows(self, b: "Builder", indices: Operand) -> Operand | None:
        """Likewise, of a gather along its first axis."""


class Builder:
    def __init__(
        self, constants: Constants | None, needed_values: Sequence[NeededValue] | None = None
    ) -> None:
        """`needed_values` are given, in order, for the needed values. Only the binder has any."""
        self.nodes: list[Node] = []
        self.sources: tuple[Source, ...] = ()  # what new nodes are attributed to
        self.values_used = 0
        self.folded: dict[Hashable, Sequence[Operand]] = {}  # by a statement's recipe and inputs
        self.key: Operand | None = None  # an input of the graph, once something is drawn
        self.draws = 0  # numbers the draws, so that those of one run differ
        self._constants = constants
        self._needed_values = needed_values
        self._size_lists: dict[SizeList, Operand] = {}

    def add(self, op: Op, *inputs: Operand) -> Sequence[Operand]:
        types, is_identity, varies = _inferred(op, tuple(operand.type for operand in inputs))
        last = inputs[-1] if inputs else None
        if isinstance(last, Compressed) and (
            y := last if is_identity else last.applied(self, op, inputs)
        ):
            return [y]
        if self._constants is not None and not varies:
            if all(operand.is_constant for operand in inputs):
                return self._constants.fold(op, inputs)
            if self._needed_values is not None and any(x.sizes for x in inputs):
                entries = self._entries(op, inputs, types[0], size_arithmetic.entries_of)
                if entries is not None:
                    return [self.size_list(SizeList(*types[0][:2], entries))]
        if is_identity:
            return inputs
        outputs = tuple(Operand(self.sources[0].name, *output) for output in types)
        node = Node(op, inputs, outputs, self.sources)
        for operand in outputs:
            operand.definition = node
        self.nodes.append(node)
        return outputs

    def _entries(
        self, op: Op, inputs: Sequence[Operand], y: TensorType, of: Callable[[Operand], Any]
    ) -> tuple[Any, ...] | None:
        if self._constants is None or not all(
            size_arithmetic.is_size_list(x) for x in (y, *(x.type for x in inputs))
        ):
            return None
        given = list(map(of, inputs))
        if any(own is None for own in given):
            return None
        return size_arithmetic.result_entries(op, inputs, given, y, self._constants.evaluate)

    def sizes(self, values: Sequence[int] | int, dtype: DType = INT64) -> Operand:
        """A list of sizes, or a single one, as a tensor."""
        if isinstance(values, Sequence):
            return self.size_list(SizeList(dtype, (len(values),), tuple(values)))
        return self.size_list(SizeList(dtype, (), (values,)))

    def size_list(self, sizes: SizeList) -> Operand:
        dtype, shape, entries = sizes
        if self._needed_values is None or not any(isinstance(entry, Dim) for entry in entries):
            return self.constant(np.array(list(map(int, entries)), dtype).reshape(shape))
        if sizes not in self._size_lists:
            table = self.tabulated(dtype, shape, np.reshape, entries, shape)
            self._size_lists[sizes] = replace(table, name="sizes", sizes=entries)
        return self._size_lists[sizes]

    def tabulated(
        self, dtype: DType, shape: Shape, compute: Callable[..., Any], *arguments: Any
    ) -> Operand:
        """`compute(*arguments)`. If those hold Dims, the host computes it for every run."""
        if self._needed_values is None or not dims_in(arguments):
            return self.constant(compute(*mapped(arguments, int)), dtype)
        return Operand(
            "table", dtype, shape, fed=lambda: np.asarray(compute(*current(arguments)), dtype)
        )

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

    def counting(self, count: int, dtype: DType) -> Operand:
        if self._constants is None:
            return self.constant(np.arange(count), dtype)
        return self._constants.counting(count, dtype)

    def full(self, shape: Shape, value: Any, dtype: DType) -> Operand:
        return self.broadcast(self.constant(value, dtype), shape)

    def value_of(self, operand: Operand) -> np.ndarray:
        """For branches and attributes. A run-time value splits the plan, and Dims are pinned."""
        if operand.value is not None:
            return operand.value
        # A flag has two values, however many the sizes behind it have.
        if operand.dtype.kind != "b" and (formula := self.formula_of(operand)):
            return np.asarray(mapped(formula, int).value())
        given = self._needed_value(operand, None)
        if isinstance(given, SizeList):
            return np.array(list(map(int, given.entries)), given.dtype).reshape(given.shape)
        return np.frombuffer(given.content, given.dtype).reshape(given.shape)

    def formula_of(self, operand: Operand) -> Formula | None:
        return None if self._constants is None else formula_of(operand, self._constants.evaluate)

    def integers_of(self, operand: Operand) -> list[int]:
        """For sizes. Those that a run decides are Dims, and split the plan here."""
        if operand.sizes is not None:
            return list(operand.sizes)
        if operand.is_constant or not size_arithmetic.is_size_list(operand.type):
            return [int(value) for value in self.value_of(operand).reshape(-1)]
        given = self._needed_value(operand, self._partly_known(operand, _DEEPEST_SIZE_ARITHMETIC))
        assert isinstance(given, SizeList)
        return list(given.entries)

    def _needed_value(self, operand: Operand, entries: Sequence[Any] | None) -> NeededValue:
        if self.values_used == len(self._needed_values or ()):
            raise ValueNeededError(operand, entries, is_input=False)
        self.values_used += 1
        return (self._needed_values or ())[self.values_used - 1]

    def _partly_known(self, x: Operand, depth: int) -> tuple[Any, ...]:
        """Its entries, with None for those that depend on data."""
        known, node = size_arithmetic.entries_of(x), x.definition
        if known is None and node is None and not self._needed_values and x.size == 1 and not x.fed:
            # Naming a loop's counter itself keeps the relation between i and i + 1.
            raise ValueNeededError(x, (None,), is_input=True)
        if known is None and node and depth:
            of = functools.partial(self._partly_known, depth=depth - 1)
            known = self._entries(node.op, node.inputs, x.type, of)
        return (None,) * x.size if known is None else known

    def random_key(self) -> tuple[Operand, int]:
        """The run's key (see ops/random.py), and a number for this draw."""
        self.key = self.key or Operand("random key", UINT32, (2,))
        self.draws += 1
        return self.key, self.draws

    def call(self, function: str, *arguments: Value) -> Operand:
        """A function of ops/functions.py. Numbers take the type of the operands beside them."""
        typed = arguments[1:] if function == "where" else arguments
        like = next((x.dtype for x in typed if isinstance(x, Operand)), FLOAT32)
        dtype = result_dtype(
            function, [x.dtype if isinstance(x, Operand) else like for x in arguments]
        )
        # A narrow float is computed in fp32, so a formula's numbers keep their digits.
        number_dtype = computed_in(like)
        arguments = tuple(
            self.cast(self.sizes(cast(int, x)), like) if isinstance(x, Dim) else x
            for x in arguments
        )
        operands = [x for x in arguments if isinstance(x, Operand)]
        widest = max(operands, key=lambda x: (x.rank, not x.is_constant, not same(x.size, 1)))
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

    def slice(self, x: Operand, ranges: Mapping[int, range | Range]) -> Operand:
        """Keeps, on each given axis, the indices of its range."""
        given = (ranges.get(axis, Range(0, size)) for axis, size in enumerate(x.shape))
        kept = [Range(indices.start, indices.stop, indices.step) for indices in given]
        counts = tuple(indices.count for indices in kept)
        starts = tuple(r.start if count else 0 for r, count in zip(kept, counts, strict=True))
        steps = tuple(r.step if bound(n) > 1 else 1 for r, n in zip(kept, counts, strict=True))
        return self.apply(views.Slice(starts, counts, steps), x)

    def concat(self, parts: Sequence[Operand], axis: int) -> Operand:
        require(parts, "there is nothing to concatenate")
        op = Concat(normalize_axis(axis, parts[0].rank))
        op.infer(*(part.type for part in parts))
        filled = [part for part in parts if part.shape[op.axis]] or [parts[0]]
        return filled[0] if len(filled) == 1 else self.apply(op, *filled)

    def pad(
        self, x: Operand, pads: Sequence[tuple[int, int]], mode: PadMode = "constant", fill: Any = 0
    ) -> Operand:
        if all(same(pad, 0) for pair in pads for pad in pair):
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
