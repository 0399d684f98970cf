"""Reads a compute shader's interface from its SPIR-V, and fits it to gpurt's pipelines.

There, set 0 has the one uniform block at binding 0, and the storage buffers from binding 1 on.
"""

import itertools
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gpurt.backends.gpu.native import Extent, Parameter
from gpurt.errors import InputError
from gpurt.ir.types import BFLOAT16, UINT32, DType

_HEADER_WORDS = 5
_CAPABILITY, _GROUP_NON_UNIFORM = 17, 61
# Opcodes, decorations and storage classes, as the specification numbers them.
_NAME, _MEMBER_NAME, _EXECUTION_MODE, _EXECUTION_MODE_ID = 5, 6, 16, 331
_BOOL, _INT, _FLOAT, _VECTOR, _ARRAY, _RUNTIME_ARRAY, _STRUCT = 20, 21, 22, 23, 28, 29, 30
_POINTER, _CONSTANT, _SPEC_TRUE, _SPEC_FALSE, _SPEC_CONSTANT, _SPEC_COMPOSITE = (
    32,
    43,
    48,
    49,
    50,
    51,
)
_VARIABLE, _ARRAY_LENGTH, _DECORATE, _MEMBER_DECORATE = 59, 68, 71, 72
_SPEC_ID, _ARRAY_STRIDE, _BUILT_IN, _BINDING, _SET, _OFFSET = 1, 6, 11, 33, 34, 35
_OPAQUE, _UNIFORM, _WORKGROUP, _PUSH_CONSTANT, _STORAGE_BUFFER = 0, 2, 4, 9, 12
_LOCAL_SIZE, _LOCAL_SIZE_ID, _WORKGROUP_SIZE = 17, 38, 25


class Member(NamedTuple):
    """A value in the push constants or in the uniform block."""

    parameter: Parameter
    is_pushed: bool
    offset: int


class Shader(NamedTuple):
    spirv: bytes
    buffers: list[Parameter]  # by set, then by binding
    members: list[Member]  # the push constants first
    workgroup: Extent
    shared_bytes: int  # at least
    reads_lengths: bool


def adapted(spirv: bytes, constants: Mapping[int, float], workgroup: Extent | None) -> Shader:
    """Specialisation constants get their values as their defaults."""
    module = _Module(spirv)
    for target, at in module.decorations[_SPEC_ID].items():
        if module.words[at] in constants:
            module.specialise(target, constants[module.words[at]])
    own = module.workgroup(workgroup)
    if workgroup not in (None, own):
        raise InputError(f"the shader's workgroup is {own}, and `group_size` is {workgroup}")
    buffers, members = module.rebind_buffers(), module.members()
    shared = sum(module.size(type_) for _, type_ in module.variables(_WORKGROUP))
    return Shader(module.words.tobytes(), buffers, members, own, shared, module.reads_lengths)


def uses_subgroups(spirv: bytes) -> bool:
    """A module starts with its capabilities, of two words each."""
    words = memoryview(spirv).cast("I")[_HEADER_WORDS:]
    pairs = zip(words[::2], words[1::2], strict=False)
    capabilities = itertools.takewhile(lambda pair: pair[0] == 2 << 16 | _CAPABILITY, pairs)
    return any(name == _GROUP_NON_UNIFORM for _, name in capabilities)


class _Module:
    def __init__(self, spirv: bytes) -> None:
        self.words = memoryview(bytearray(spirv)).cast("I")
        self.starts: dict[int, int] = {}  # of the instruction that defines each id
        self.decorations = defaultdict[int, dict[int, int]](dict)  # where each value's word is
        self.offsets: dict[tuple[int, int], int] = {}
        self.names: dict[tuple[int, ...], str] = {}
        self.local_size: tuple[int, list[int]] = (_LOCAL_SIZE, [1, 1, 1])
        self.reads_lengths = False
        at = _HEADER_WORDS
        while at < len(self.words):
            self._read(at)
            at += self.words[at] >> 16

    def _instruction(self, at: int) -> tuple[int, list[int]]:
        count, opcode = divmod(self.words[at], 1 << 16)
        return opcode, self.words[at + 1 : at + count].tolist()

    def _read(self, at: int) -> None:
        opcode, operands = self._instruction(at)
        if opcode in (_NAME, _MEMBER_NAME):
            ids = 1 if opcode == _NAME else 2
            text = struct.pack(f"{len(operands) - ids}I", *operands[ids:])
            self.names[tuple(operands[:ids])] = text.rstrip(b"\0").decode()
        elif opcode == _DECORATE:
            self.decorations[operands[1]][operands[0]] = at + 3
        elif opcode == _MEMBER_DECORATE and operands[2] == _OFFSET:
            self.offsets[operands[0], operands[1]] = operands[3]
        elif opcode in (_EXECUTION_MODE, _EXECUTION_MODE_ID):
            if operands[1] in (_LOCAL_SIZE, _LOCAL_SIZE_ID):
                self.local_size = operands[1], operands[2:]
        elif _BOOL <= opcode <= _POINTER:
            self.starts[operands[0]] = at
        elif _CONSTANT <= opcode <= _SPEC_COMPOSITE or opcode == _VARIABLE:
            self.starts[operands[1]] = at
        self.reads_lengths |= opcode == _ARRAY_LENGTH

    def _defined(self, identifier: int) -> tuple[int, list[int]]:
        return self._instruction(self.starts[identifier]) if identifier in self.starts else (0, [])

    def specialise(self, target: int, value: float) -> None:
        at, (opcode, (type_, *_)) = self.starts[target], self._defined(target)
        if opcode != _SPEC_CONSTANT:
            self.words[at] += (_SPEC_TRUE if value else _SPEC_FALSE) - opcode
            return
        dtype = self._element(type_)[0] or UINT32
        converted = np.asarray(value).astype(dtype)
        if dtype.kind in "iu" and converted != value:
            name = self.names.get((target,), "a specialisation constant")
            raise InputError(f"{name} holds {dtype}, and is given {value}")
        data = converted.tobytes().ljust(4, b"\xff" if dtype.kind == "i" and value < 0 else b"\0")
        self.words[at + 3 : at + 3 + len(data) // 4] = memoryview(data).cast("I")

    def workgroup(self, wanted: Extent | None) -> Extent:
        """Sizes that are specialisation constants take those that are `wanted`."""
        mode, parts = self.local_size
        for target, at in self.decorations[_BUILT_IN].items():
            if self.words[at] == _WORKGROUP_SIZE:
                mode, parts = _LOCAL_SIZE_ID, self._defined(target)[1][2:]
        if mode == _LOCAL_SIZE_ID:
            ids = {x: self.words[at] for x, at in self.decorations[_SPEC_ID].items()}
            for part, size in zip(parts, wanted or (), strict=False):
                for target in (x for x in ids if ids[x] == ids.get(part)):
                    self.specialise(target, size)
            parts = [self._defined(part)[1][2] for part in parts]
        x, y, z = parts
        return x, y, z

    def variables(self, storage: int) -> Iterator[tuple[int, int]]:
        """Each with its type."""
        for identifier in self.starts:
            opcode, operands = self._defined(identifier)
            if opcode == _VARIABLE and operands[2] == storage:
                yield identifier, self._defined(operands[0])[1][2]

    def rebind_buffers(self) -> list[Parameter]:
        if any(self.variables(_OPAQUE)):
            raise InputError("the shader has images or samplers, and only buffers can be passed")
        slots = defaultdict[tuple[int, int], list[tuple[int, int]]](list)
        for variable, block in self.variables(_STORAGE_BUFFER):
            places = (self.decorations[kind][variable] for kind in (_SET, _BINDING))
            slots[self.words[next(places)], self.words[next(places)]].append((variable, block))
        parameters = []
        for binding, slot in enumerate(sorted(slots), start=1):
            for variable, block in slots[slot]:
                if self._defined(block)[0] != _STRUCT:
                    raise InputError(f"binding {slot[1]} is an array of buffers; give each its own")
                self._rebind(variable, binding)
            (_, block), *aliases = slots[slot]
            first, *others = self._defined(block)[1][1:]
            dtype, lanes = (None, 1) if aliases or others else self._element(first)
            parameters.append(Parameter(f"binding {slot[1]}", "buffer", dtype, lanes))
        return parameters

    def _rebind(self, variable: int, binding: int) -> None:
        self.words[self.decorations[_SET][variable]] = 0
        self.words[self.decorations[_BINDING][variable]] = binding

    def members(self) -> list[Member]:
        uniforms = list(self.variables(_UNIFORM))
        if len(uniforms) > 1:
            raise InputError(f"the shader has {len(uniforms)} uniform blocks; join them into one")
        for variable, _ in uniforms:
            self._rebind(variable, 0)
        return [
            Member(parameter, is_pushed, offset)
            for is_pushed, blocks in ((True, self.variables(_PUSH_CONSTANT)), (False, uniforms))
            for _, block in blocks
            for parameter, offset in self._values(block, "", 0)
        ]

    def _values(self, type_: int, name: str, offset: int) -> Iterator[tuple[Parameter, int]]:
        """Structures and arrays are taken apart."""
        opcode, operands = self._defined(type_)
        if opcode == _STRUCT:
            for i, member in enumerate(operands[1:]):
                own = self.names.get((type_, i), f"member {i}")
                yield from self._values(member, own, offset + self.offsets[type_, i])
        elif opcode == _ARRAY:
            stride = self.words[self.decorations[_ARRAY_STRIDE][type_]]
            for i in range(self._length(operands[2])):
                yield from self._values(operands[1], f"{name}[{i}]", offset + i * stride)
        else:
            dtype, lanes = self._element(type_)
            if dtype is None:
                raise InputError(f"{name} is no number or vector, and cannot be passed")
            yield Parameter(name, "scalar", dtype, lanes, dtype.itemsize * lanes), offset

    def _length(self, constant: int) -> int:
        """One that the driver must work out from specialisation constants counts as 1."""
        opcode, operands = self._defined(constant)
        return operands[2] if opcode in (_CONSTANT, _SPEC_CONSTANT) else 1

    def _element(self, type_: int) -> tuple[DType | None, int]:
        """And its lanes."""
        opcode, operands = self._defined(type_)
        if opcode in (_ARRAY, _RUNTIME_ARRAY):
            return self._element(operands[1])
        if opcode == _VECTOR:
            return self._element(operands[1])[0], operands[2]
        if opcode == _INT:
            return np.dtype(f"{'ui'[operands[2]]}{operands[1] // 8}"), 1
        if opcode == _FLOAT and operands[1] > 8:  # a third operand names another encoding
            return BFLOAT16 if operands[2:] else np.dtype(f"f{operands[1] // 8}"), 1
        return None, 1

    def size(self, type_: int) -> int:
        """Without padding."""
        opcode, operands = self._defined(type_)
        if opcode == _ARRAY:
            return self._length(operands[2]) * self.size(operands[1])
        if opcode == _STRUCT:
            return sum(map(self.size, operands[1:]))
        dtype, lanes = self._element(type_)
        return (4 if dtype is None else dtype.itemsize) * lanes
