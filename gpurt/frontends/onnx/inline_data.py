"""Takes the large tensors' data out of a serialised model, so that protobuf does not copy it.

Each such tensor then names its place in the model's own file, as if that were external data.
"""

from collections.abc import Iterator
from typing import NamedTuple

from onnx import StringStringEntryProto, TensorProto

from gpurt.ir.mapped_files import Content

OWN_FILE = "\0own file"  # as a location; no path has a NUL
SMALLEST_IN_PLACE = 1 << 12  # bytes

# The fields that lead to tensors, by their numbers in onnx.proto.
_LEADS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # wire types
_DEEPEST = 100  # protobuf's own limit


class _Field(NamedTuple):
    number: int
    start: int
    payload: int  # where that starts, if it is delimited; else the field's end
    end: int


def without_large_data(content: Content) -> bytes:
    """Raises ValueError or IndexError if it is no protobuf."""
    return _stripped(content, "model", 0, len(content), 0)


def _stripped(content: Content, kind: str, start: int, end: int, depth: int) -> bytes:
    if kind == "tensor":
        return _tensor(content, start, end)
    parts = []
    for field in _fields(content, start, end) if depth < _DEEPEST else ():
        if field.end - field.payload >= SMALLEST_IN_PLACE and field.number in _LEADS[kind]:
            inner = _LEADS[kind][field.number]
            body = _stripped(content, inner, field.payload, field.end, depth + 1)
            header = _encoded(field.number << 3 | _DELIMITED) + _encoded(len(body))
            parts += [content[start : field.start], header, body]
            start = field.end
    return b"".join([*parts, content[start:end]])


def _tensor(content: Content, start: int, end: int) -> bytes:
    # Packed floats are stored just as raw ones are.
    numbers = TensorProto.RAW_DATA_FIELD_NUMBER, TensorProto.FLOAT_DATA_FIELD_NUMBER
    found = [field for field in _fields(content, start, end) if field.number in numbers]
    if len(found) != 1 or (length := (data := found[0]).end - data.payload) < SMALLEST_IN_PLACE:
        return content[start:end]
    tensor = TensorProto.FromString(content[start : data.start] + content[data.end : end])
    is_raw = data.number == numbers[0] or tensor.data_type == TensorProto.FLOAT
    if tensor.data_location == TensorProto.EXTERNAL or not is_raw:
        return content[start:end]
    place = {"location": OWN_FILE, "offset": data.payload, "length": length}
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.extend(StringStringEntryProto(key=k, value=str(place[k])) for k in place)
    return bytes(tensor.SerializeToString())


def _fields(content: Content, at: int, end: int) -> Iterator[_Field]:
    while at < end:
        start, (tag, at) = at, _decoded(content, at)
        wire_type, length = tag & 7, 0
        if wire_type in _FIXED_BYTES:
            at += _FIXED_BYTES[wire_type]
        elif wire_type in (_VARINT, _DELIMITED):
            value, at = _decoded(content, at)
            length = value if wire_type == _DELIMITED else 0
        else:
            raise ValueError("an unknown wire type")
        if at + length > end:
            raise ValueError("a field leaves its message")
        yield _Field(tag >> 3, start, at, at + length)
        at += length


def _decoded(content: Content, at: int) -> tuple[int, int]:
    """A varint, and where it ends."""
    value = 0
    for i in range(10):
        value |= (content[at + i] & 127) << 7 * i
        if content[at + i] < 128:
            return value, at + i + 1
    raise ValueError("an endless varint")


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encoded(value >> 7)
