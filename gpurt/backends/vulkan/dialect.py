"""Kernel signatures in GLSL, which wants buffers, numbers and shared arrays at file scope."""

import re
import struct
from collections.abc import Sequence

from gpurt.backends.gpu.codegen.dialect import (
    BufferParameter,
    Buffers,
    Dialect,
    ScalarParameter,
    Scalars,
    Source,
)
from gpurt.ir import types
from gpurt.ir.dims import Dim
from gpurt.ir.types import DType, is_float, round_up
from gpurt.tensor.descriptor import ROOT_ALIGNMENT

_MAIN = "void main() {"
_SHARED = re.compile(r"^[ \t]*SHARED\b[^;]*;", re.MULTILINE)
_SHARED_OR_CONDITION = re.compile(rf"{_SHARED.pattern}|^[ \t]*#\s*(?:if|el|endif).*", re.MULTILINE)
_LINE_MARK = re.compile(r"^#line (\d+) (.*)\n", re.MULTILINE)
_DECLARATIONS = "// declarations\n"


class VulkanDialect(Dialect):
    prelude = "prelude/vulkan.h"
    type_names = {  # noqa: RUF012 (a ClassVar of the base)
        types.BOOL: "uint8_t",
        types.INT8: "int8_t",
        types.INT16: "int16_t",
        types.INT32: "int",
        types.INT64: "int64_t",
        types.UINT8: "uint8_t",
        types.UINT16: "uint16_t",
        types.UINT32: "uint",
        types.UINT64: "uint64_t",
        types.FLOAT16: "float16_t",
        types.BFLOAT16: "uint16_t",
        types.FLOAT32: "float",
    }

    def __init__(
        self,
        workgroups_per_row: int,
        divides_roughly: bool,
        has_fp16_rte: bool,
        has_fp16_arithmetic: bool = False,
        lanes: int = 0,
    ) -> None:
        subgroups = f"#define LANES_PER_SUBGROUP {lanes}\n" if lanes else ""
        self._header = (
            f"#version 450\n#define WORKGROUPS_PER_ROW {workgroups_per_row}u\n"
            f"#define DIVIDES_ROUGHLY {int(divides_roughly)}\n"
            f"#define HAS_FP16_RTE {int(has_fp16_rte)}\n"
            f"#define HAS_FP16_ARITHMETIC {int(has_fp16_arithmetic)}\n{subgroups}"
            "#extension GL_GOOGLE_cpp_style_line_directive : require\n"
        )

    def signature(self, entry: str, buffers: Buffers, scalars: Scalars, body: str) -> str:
        """On several lines: `finished` puts the line numbers right."""
        numbers = [*_offsets(buffers), *scalars]
        lines = []
        if numbers:
            members = " ".join(f"{number.type} {number.name};" for number in numbers)
            lines.append(f"layout(binding = 0) uniform Numbers {{ {members} }};")
        for binding, buffer in enumerate(buffers, start=1):
            lines += self._declare(binding, buffer)
        if _SHARED.search(body):
            lines += _SHARED_OR_CONDITION.findall(body)
        return _DECLARATIONS + "\n".join([*lines, _MAIN])

    def _declare(self, binding: int, buffer: BufferParameter) -> list[str]:
        """The names that kernels/prelude/vulkan.h expects of a tensor."""
        name, dtype = buffer.name, buffer.tensor.dtype
        dtype = types.UINT16 if dtype == types.BFLOAT16 else dtype
        widened = types.FLOAT32 if is_float(dtype) else _at_least_32_bits(dtype)
        if isinstance(offset := buffer.tensor.descriptor.offset, Dim):
            lines = [f"#define {name}_origin {name}_shift"]
        else:
            lines = [] if offset else [f"#define {name}_origin 0"]
        for width in (1, 2, 4):
            lines += [
                f"#define {name}_narrow{width} {self._vector(dtype, width)}",
                f"#define {name}_wide{width} {self._vector(widened, width)}",
            ]
        return [*lines, f"BIND({binding}, {'' if buffer.writable else 'readonly '}buffer, {name})"]

    def _vector(self, dtype: DType, width: int) -> str:
        if width == 1:
            return self.type_names[dtype]
        kind = dtype.kind.replace("b", "u")
        prefix = kind.strip("f") if dtype.itemsize == 4 else f"{kind}{8 * dtype.itemsize}"
        return f"{prefix}vec{width}"

    def finished(self, text: str) -> str:
        before, rest = text.split(_DECLARATIONS)
        declarations, body = rest.split(_MAIN, maxsplit=1)
        *_, mark = _LINE_MARK.finditer(before)
        line = int(mark[1]) + before.count("\n", mark.end())
        body = _SHARED.sub(lambda found: "\n" * found[0].count("\n"), body)
        return f"{self._header}{before}{declarations}#line {line} {mark[2]}\n{_MAIN}{body}"


def _at_least_32_bits(dtype: DType) -> DType:
    return dtype if dtype.itemsize >= 4 else types.INT32 if dtype.kind == "i" else types.UINT32


def _offsets(buffers: Sequence[BufferParameter]) -> list[ScalarParameter]:
    """Where the tensors start in their roots, for those that do not start with them."""
    return [
        ScalarParameter(f"{name}_origin", int(tensor.descriptor.offset))
        for name, tensor, _ in buffers
        if not isinstance(tensor.descriptor.offset, Dim) and tensor.descriptor.offset
    ]


def packed_numbers(source: Source) -> bytes:
    """The content of binding 0, padded so that another can follow it."""
    numbers = [*_offsets(source.buffers), *source.scalars]
    packed = b"".join(struct.pack(number.type[0], number.value) for number in numbers)
    return packed.ljust(round_up(max(len(packed), 1), ROOT_ALIGNMENT), b"\0")
