"""What an operator's lowering is given, and how it registers itself."""

import itertools
import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import tflite
from flatbuffers import flexbuffers

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.node_inputs import NodeInputs
from gpurt.frontends.tflite.model import Operator, Tensor
from gpurt.frontends.tflite.tensor_data import DTYPES
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, INT32, INT64, DType, Quantization
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.custom import registered
from gpurt.ops.quantized import Scheme, checked_scheme

_Number = TypeVar("_Number", bool, int, float)
_REQUIRED: Any = object()
# By the schema's ActivationFunctionType: NONE, RELU, RELU_N1_TO_1 and RELU6.
_CLAMPS: dict[int, tuple[float | None, float | None]] = {
    0: (None, None),
    1: (0, None),
    2: (-1, 1),
    3: (0, 6),
}
TANH = 4


@dataclass
class TfliteNode(NodeInputs):
    """One operator with its operands."""

    operator: Operator
    inputs: Sequence[Operand | None]
    feeds_quantizer: bool = False  # then one bit's difference in a float could change an integer

    def ranked(self, position: int, *ranks: int) -> Operand:
        operand = self[position]
        wanted = " or ".join(map(str, ranks))
        require(operand.rank in ranks, f"input {position} must have {wanted} axes, got {operand!r}")
        return operand

    def integers(self, b: Builder, position: int, count: int | None = None) -> list[int]:
        """An input that gives sizes or axes."""
        operand = self[position]
        require(
            operand.dtype.kind in "iu" and count in (None, operand.size),
            f"input {position} must be {count or 'some'} integer(s), got {operand!r}",
        )
        return b.integers_of(operand)

    @property
    def type(self) -> str:
        return self.operator.type

    @property
    def output_dtype(self) -> DType:
        return dtype_of(self.operator.outputs[0])

    def index_dtype(self, option: str) -> DType:
        """The type of the last output, which an option may name too."""
        named = {tflite.TensorType.INT32: INT32, tflite.TensorType.INT64: INT64}
        return named.get(self.option(option, None), dtype_of(self.operator.outputs[-1]))

    def option(self, name: str, default: Any = _REQUIRED) -> Any:
        if name not in self.operator.options and default is _REQUIRED:
            raise ModelError(f"the option {name} is missing")
        return self.operator.options.get(name, default)

    def custom_option(
        self, name: str, kind: Callable[[float], _Number], default: _Number | None = None
    ) -> _Number:
        """An entry of a custom operator's options, where those are a FlexBuffers map."""
        try:
            entry = flexbuffers.GetRoot(self.operator.custom_options).AsMap[name]
            return kind(entry.AsFloat)
        except KeyError:
            if default is None:
                raise ModelError(f"the option {name} is missing") from None
            return default
        except (IndexError, ValueError, TypeError, OverflowError, struct.error):
            raise ModelError("its options are damaged") from None

    def quantization(self, position: int) -> Quantization | None:
        tensor = self.operator.inputs[position] if self.optional(position) else None
        return None if tensor is None else tensor.quantization

    def is_quantized(self, position: int = 0) -> bool:
        return self.quantization(position) is not None and self[position].dtype.itemsize <= 2

    def scheme(self, position: int = 0) -> Scheme:
        """How an input that has one scale is quantised."""
        return scheme_of(self[position].dtype, self.quantization(position), f"input {position}")

    @property
    def output_scheme(self) -> Scheme:
        return scheme_of(self.output_dtype, self.operator.outputs[0].quantization, "the output")

    @property
    def clamp(self) -> tuple[float | None, float | None]:
        """The bounds of the fused activation."""
        kind = self.option("fused_activation_function", 0)
        if kind not in _CLAMPS:
            raise UnsupportedError(f"the fused activation number {kind} is not supported here")
        return _CLAMPS[kind]

    def float_function(self, name: str, x: Operand) -> str:
        """The function that multiplies or divides `x` as this node must."""
        strict = self.feeds_quantizer and x.dtype == FLOAT32 and name in ("mul", "div")
        return f"strict_{name}" if strict else name

    def activated(self, b: Builder, y: Operand) -> Operand:
        """`y`, which is not quantised, after the fused activation."""
        if self.option("fused_activation_function", 0) == TANH:
            return b.call("tanh", y)
        return b.clip(y, *self.clamp)


def dtype_of(tensor: Tensor) -> DType:
    if tensor.dtype is None:
        raise UnsupportedError(
            f"the tensor {tensor.name!r} holds {tensor.type_name}; "
            f"convert the model to use only {', '.join(sorted(DTYPES))}"
        )
    return tensor.dtype


def scheme_of(dtype: DType, quantization: Quantization | None, role: str) -> Scheme:
    if quantization is None or len(quantization.scales) != 1:
        raise ModelError(f"{role} must be quantised, with one scale")
    (scale,), (zero_point,) = quantization.scales, quantization.zero_points
    require(0 < scale < math.inf, f"{role} has the scale {scale}")
    return checked_scheme(dtype, scale, zero_point)


Lowering = Callable[[Builder, TfliteNode], Operand | Sequence[Operand]]


class Lowerings(NamedTuple):
    """By operator type."""

    plain: dict[str, Lowering]  # for floats, and integers that stand for themselves
    quantized: dict[tuple[str, int], Lowering]  # and by the bits of a quantised first data input
    data_inputs: dict[str, int | None]  # that input's position; None if quantisation is no matter
    stateful: set[str]  # they give, after their outputs, the next values of their variable inputs


LOWERINGS = Lowerings({}, {}, {}, set())


def operator(
    *op_types: str, data_input: int | None = 0, stateful: bool = False
) -> Callable[[Lowering], Lowering]:
    """`data_input=None` is for operators that treat quantised integers like any others."""

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.plain.update(dict.fromkeys(op_types, lowering))
        LOWERINGS.data_inputs.update(dict.fromkeys(op_types, data_input))
        LOWERINGS.stateful.update(op_types if stateful else ())
        return lowering

    return register


def quantized_operator(
    *op_types: str, bits: Sequence[int] = (8, 16)
) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.quantized.update(dict.fromkeys(itertools.product(op_types, bits), lowering))
        return lowering

    return register


def _users_op(b: Builder, node: TfliteNode) -> Sequence[Operand]:
    """Its options are a FlexBuffers map of its attributes."""
    made, options = registered(node.type), node.operator.custom_options
    assert made is not None
    try:
        attributes = flexbuffers.GetRoot(options).AsMap.Value if options else {}
    except (IndexError, ValueError, TypeError, OverflowError, RecursionError, struct.error):
        raise ModelError("its options are no FlexBuffers map") from None
    return b.add(made.op(attributes), *node.all)


def lowering_of(node: TfliteNode) -> Lowering:
    if node.type not in LOWERINGS.plain:
        return _users_op
    position = LOWERINGS.data_inputs[node.type]
    if position is None or not node.is_quantized(position):
        return LOWERINGS.plain[node.type]
    key = node.type, 8 * node[position].dtype.itemsize
    if key not in LOWERINGS.quantized:
        raise UnsupportedError(
            f"it is not supported for quantised {node[position].dtype}; "
            "convert the model with this operator left in float32"
        )
    return LOWERINGS.quantized[key]
