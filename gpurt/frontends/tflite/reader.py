"""Reads a TFLite or Circle flatbuffer. Nothing after this module touches the file's offsets."""

import functools
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import tflite

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.tflite.model import ModelFile, Operator, Signature, Subgraph, Tensor
from gpurt.frontends.tflite.tensor_data import DTYPES, decode, integers
from gpurt.ir.types import Quantization
from gpurt.ops.checks import require

_Item = TypeVar("_Item")
_BUILTIN_CODE_FIELD = 10  # its place in an OperatorCode's table
_ACCESSOR = re.compile(
    r"(?!GetRoot|Init$)[A-Z]\w*(?<!Identifier)(?<!Length)(?<!IsNone)(?<!AsNumpy)"
)


def read_model(content: bytes, name: str) -> ModelFile:
    try:
        return _Reader(content).model()
    except ModelError as error:
        cause = str(error)
    except (struct.error, TypeError, ValueError, OverflowError):  # how flatbuffers fails
        cause = "an offset points outside the file"
    raise ModelError(f"{name} is damaged or cut short: {cause}; download or convert it again")


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content, self.root = content, tflite.Model.GetRootAs(content, 0)
        # Circle only adds operators and types to TFLite's schema, so one reader serves both.
        self.schema = _circle_schema() if content[4:8] == b"CIR0" else vars(tflite)
        self.buffers = [self.buffer(table) for table in _vector(self.root, "Buffers")]
        self.op_types = [self.op_type(code) for code in _vector(self.root, "OperatorCodes")]

    def model(self) -> ModelFile:
        subgraphs = [self.subgraph(table) for table in _vector(self.root, "Subgraphs")]
        require(subgraphs and subgraphs[0].outputs, "it has no graph with outputs")
        signatures = {}
        for table in _vector(self.root, "SignatureDefs"):
            tensors = _at(subgraphs, table.SubgraphIndex(), "subgraph").tensors
            inputs, outputs = (
                {_text(x.Name()): _at(tensors, x.TensorIndex(), "tensor") for x in entries}
                for entries in (_vector(table, "Inputs"), _vector(table, "Outputs"))
            )
            key = _text(table.SignatureKey())
            signatures[key] = Signature(table.SubgraphIndex(), inputs, outputs)
        return ModelFile(subgraphs, signatures)

    def buffer(self, table: Any) -> memoryview:
        if table.Offset() > 1:  # models of over 2 GB keep their data after the flatbuffer
            end = table.Offset() + table.Size()
            require(end <= len(self.content), "a buffer ends after the file does")
            return memoryview(self.content)[table.Offset() : end]
        return memoryview(table.DataAsNumpy() if table.DataLength() else b"")

    def op_type(self, table: Any) -> str:
        # The accessor passes over the wide field when it is small, though writers may set only it.
        at = table._tab.Offset(_BUILTIN_CODE_FIELD)
        wide = struct.unpack_from("<i", self.content, table._tab.Pos + at)[0] if at else 0
        code = wide or table.DeprecatedBuiltinCode()
        name = _names(self.schema["BuiltinOperator"]).get(code, f"builtin number {code}")
        return _text(table.CustomCode()) if name == "CUSTOM" else name

    def subgraph(self, table: Any) -> Subgraph:
        named: dict[str, Tensor] = {}
        for index, entry in enumerate(_vector(table, "Tensors")):
            name = _text(entry.Name()) or f"tensor_{index}"
            while name in named:
                name = f"{name}_{index}"
            named[name] = self.tensor(entry, index, name)
        tensors = list(named.values())
        return Subgraph(
            tensors,
            [_at(tensors, index, "tensor") for index in integers(table, "Inputs")],
            [_at(tensors, index, "tensor") for index in integers(table, "Outputs")],
            [self.operator(entry, tensors) for entry in _vector(table, "Operators")],
        )

    def tensor(self, table: Any, index: int, name: str) -> Tensor:
        type_name = _names(self.schema["TensorType"]).get(table.Type(), f"type {table.Type()}")
        dtype, shape = DTYPES.get(type_name), integers(table, "Shape")
        require(min(shape, default=0) >= 0, f"the tensor {name!r} has a negative size")
        signature = integers(table, "ShapeSignature")
        stored = _at(self.buffers, table.Buffer(), "buffer") if table.Buffer() else memoryview(b"")
        known = dtype is not None and len(stored) > 0
        integer = dtype is not None and dtype.kind in "iu"
        return Tensor(
            index,
            name,
            type_name,
            dtype,
            shape,
            signature if len(signature) == len(shape) else shape,
            _quantization(table.Quantization(), name) if integer else None,
            decode(name, stored, type_name, shape, table.Sparsity()) if known else None,
            table.IsVariable(),
        )

    def operator(self, table: Any, tensors: list[Tensor]) -> Operator:
        inputs = integers(table, "Inputs")
        return Operator(
            _at(self.op_types, table.OpcodeIndex(), "operator code"),
            tuple(None if index == -1 else _at(tensors, index, "tensor") for index in inputs),
            tuple(_at(tensors, index, "tensor") for index in integers(table, "Outputs")),
            self.options(table),
            table.CustomOptionsAsNumpy().tobytes() if table.CustomOptionsLength() else b"",
        )

    def options(self, operator: Any) -> dict[str, Any]:
        union = "BuiltinOptions2" if operator.BuiltinOptions2Type() else "BuiltinOptions"
        kind = _names(self.schema[union]).get(getattr(operator, f"{union}Type")(), "NONE")
        stored = getattr(operator, union)()
        if kind == "NONE" or stored is None:
            return {}
        table = self.schema[kind]()
        table.Init(stored.Bytes, stored.Pos)
        return {
            re.sub(r"(?<=.)([A-Z])", r"_\1", field).lower(): _field(table, field)
            for field in filter(_ACCESSOR.fullmatch, vars(type(table)))
        }


@functools.cache
def _circle_schema() -> dict[str, Any]:
    from circle_schema import circle

    return {name: getattr(module, name, None) for name, module in vars(circle).items()}


@functools.cache
def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if isinstance(value, int)}


def _field(table: Any, name: str) -> Any:
    return list(_vector(table, name)) if hasattr(table, f"{name}Length") else getattr(table, name)()


def _vector(table: Any, field: str) -> Iterator[Any]:
    return map(getattr(table, field), range(getattr(table, f"{field}Length")()))


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def _at(items: Sequence[_Item], index: int, what: str) -> _Item:
    require(0 <= index < len(items), f"it refers to {what} {index}, and has {len(items)}")
    return items[index]


def _quantization(table: Any, name: str) -> Quantization | None:
    if table is not None and table.DetailsType():
        raise UnsupportedError(
            f"the tensor {name!r} is quantised in blocks or by a custom scheme; "
            "convert the model with one scale per tensor or per channel"
        )
    if table is None or not table.ScaleLength():
        return None
    scales, zero_points = tuple(table.ScaleAsNumpy().tolist()), integers(table, "ZeroPoint")
    if len(zero_points) <= 1:
        zero_points = (zero_points or (0,)) * len(scales)
    require(len(zero_points) == len(scales), f"the scales and zero points of {name!r} do not pair")
    if scales == (0,):  # how some converters say that a tensor is not quantised
        return None
    axis = table.QuantizedDimension() if len(scales) > 1 else None
    return Quantization(scales, zero_points, axis)
