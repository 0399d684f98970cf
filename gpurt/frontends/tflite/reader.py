"""Reads a TFLite or Circle flatbuffer. Nothing after this module touches the file's offsets."""

import functools
import re
import struct
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import flatbuffers
import tflite
from flatbuffers.number_types import (
    Int32Flags,
    SOffsetTFlags,
    Uint8Flags,
    Uint32Flags,
    VOffsetTFlags,
)

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.tflite.model import DETECTION, ModelFile, Operator, Signature, Subgraph, Tensor
from gpurt.frontends.tflite.tensor_data import DTYPES, decode, from_blocks, integers
from gpurt.ir.types import FLOAT32, Quantization
from gpurt.ops.checks import require

_Item = TypeVar("_Item")
_BLOCKWISE = 2  # in the schema's QuantizationDetails
# Places in tables, for fields that the schema's package lacks or misreads.
_BUILTIN_CODE_FIELD = 10  # of an OperatorCode
_QUANT_SPEC_FIELD = 14  # of FullyConnectedOptions
_STORAGE_FIELD = 24  # of a Tensor: TFLite's external_buffer, and Circle's compression_type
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
        self.buffers = [
            self.stored(x, "Data", x.Offset(), x.Size()) for x in _vector(self.root, "Buffers")
        ]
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

    def stored(self, table: Any, field: str, offset: int, size: int) -> memoryview:
        if offset > 1:  # models of over 2 GB keep their data after the flatbuffer
            require(offset + size <= len(self.content), "a buffer ends after the file does")
            return memoryview(self.content)[offset : offset + size]
        present = getattr(table, f"{field}Length")()
        return memoryview(getattr(table, f"{field}AsNumpy")() if present else b"")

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
        for index, entry in enumerate(_vector(table, "Tensors")):
            if (scheme := entry.Quantization()) is not None and scheme.DetailsType():
                tensors[index] = _widened(tensors[index], scheme, tensors)
        for entry in _vector(table, "Operators"):
            if _at(self.op_types, entry.OpcodeIndex(), "operator code") == DETECTION:
                for index in integers(entry, "Outputs"):  # some converters call them uint8
                    tensors[index] = _as_floats(_at(tensors, index, "tensor"))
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
        is_circle = self.content[4:8] == b"CIR0"
        if table._tab.GetSlot(_STORAGE_FIELD, 0, Uint8Flags if is_circle else Uint32Flags):
            how = "is compressed" if is_circle else "lies in another file"
            raise UnsupportedError(
                f"the data of the tensor {name!r} {how}; convert the model with plain weights"
            )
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
        large_options = table.LargeCustomOptionsOffset(), table.LargeCustomOptionsSize()
        return Operator(
            _at(self.op_types, table.OpcodeIndex(), "operator code"),
            tuple(None if index == -1 else _at(tensors, index, "tensor") for index in inputs),
            tuple(_at(tensors, index, "tensor") for index in integers(table, "Outputs")),
            self.options(table),
            bytes(self.stored(table, "CustomOptions", *large_options)),
            tuple(_at(tensors, index, "tensor") for index in integers(table, "Intermediates")),
        )

    def options(self, operator: Any) -> dict[str, Any]:
        union = "BuiltinOptions2" if operator.BuiltinOptions2Type() else "BuiltinOptions"
        kind = _names(self.schema[union]).get(getattr(operator, f"{union}Type")(), "NONE")
        stored = getattr(operator, union)()
        if kind == "NONE" or stored is None:
            return {}
        table = self.schema[kind]()
        table.Init(stored.Bytes, stored.Pos)
        _refuse_newer_fields(table)
        return {
            re.sub(r"(?<=.)([A-Z])", r"_\1", field).lower(): _field(table, field)
            for field in filter(_ACCESSOR.fullmatch, vars(type(table)))
        }


def _refuse_newer_fields(options: Any) -> None:
    """An option that the schema's package does not know could change the result."""
    kind, table = type(options).__name__, options._tab
    vtable = table.Pos - table.Get(SOffsetTFlags, table.Pos)
    for field in range(
        4 + 2 * _field_count(type(options).__module__, kind), table.Get(VOffsetTFlags, vtable), 2
    ):
        if not (at := table.Offset(field)):
            continue
        is_quant_spec = (kind, field) == ("FullyConnectedOptions", _QUANT_SPEC_FIELD)
        if not is_quant_spec or table.VectorLen(at):
            option = "a quant_spec" if is_quant_spec else f"the unknown field {field // 2 - 2}"
            raise UnsupportedError(
                f"an operator's {kind} have {option}, which is not supported; "
                "convert the model without it"
            )


@functools.cache
def _field_count(module: str, table: str) -> int:
    """With the deprecated fields, which have places but no accessors."""
    builder = flatbuffers.Builder(0)
    getattr(sys.modules[module], f"{table}Start")(builder)
    return len(builder.current_vtable)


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


def _as_floats(tensor: Tensor) -> Tensor:
    floats = replace(tensor, type_name="FLOAT32", dtype=FLOAT32)
    return replace(floats, quantization=None, data=None, scaled=None)


def _widened(tensor: Tensor, scheme: Any, tensors: list[Tensor]) -> Tensor:
    """Weights that have a scale for each block pass for floats."""
    details = scheme.Details()
    if scheme.DetailsType() != _BLOCKWISE or details is None or tensor.data is None:
        raise UnsupportedError(
            f"the tensor {tensor.name!r} is quantised by an unsupported scheme; convert the model "
            "with one scale per tensor or per channel, or per block of constant weights"
        )
    scales, zero_points, size = (details.GetSlot(field, 0, Int32Flags) for field in (4, 6, 8))
    at = details.Offset(10)
    listed = details.GetVectorAsNumpy(Int32Flags, at).tolist() if at else []
    block = listed or [*(1,) * (tensor.data.ndim - 1), size]
    zeros = None if zero_points < 0 else _at(tensors, zero_points, "tensor")
    scaled = from_blocks(tensor, block, _at(tensors, scales, "tensor"), zeros)
    return replace(_as_floats(tensor), data=tensor.data, scaled=scaled)


def _quantization(table: Any, name: str) -> Quantization | None:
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
