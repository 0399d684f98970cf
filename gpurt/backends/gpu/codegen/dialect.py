"""A kernel's source and parameters, and what each API must say about spelling them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from gpurt.ir.dims import Dim
from gpurt.ir.types import DType
from gpurt.tensor.tensor import Tensor


class BufferParameter(NamedTuple):
    name: str
    tensor: Tensor
    writable: bool


class ScalarParameter(NamedTuple):
    name: str
    value: int | float  # a 32-bit int or float in the kernel

    @property
    def type(self) -> str:
        return "float" if isinstance(self.value, float) else "int"


Buffers = Sequence[BufferParameter]
Scalars = Sequence[ScalarParameter]


class NativeProgram(NamedTuple):
    """All that is compiled. Its text has its macros and its own headers in place."""

    entry: str
    text: str
    options: tuple[str, ...] = ()
    constants: tuple[tuple[int, int | float], ...] = ()  # GLSL's, by constant_id
    workgroup: tuple[int, int, int] | None = None  # GLSL compiles it in

    @property
    def name(self) -> str:
        """Without namespaces and template arguments."""
        return self.entry.partition("<")[0].rpartition(":")[2]

    def renamed(self, name: str) -> "NativeProgram":
        """With another name for the CUDA kernel, for tools that tell kernels by their names."""
        entry = re.sub(rf"\b{self.name}\b", name, self.entry)
        return self._replace(entry=entry, text=f"#define {self.name} {name}\n{self.text}")


class Source(NamedTuple):
    """A launch as complete source text, and the values for its parameters."""

    entry: str
    text: str
    buffers: list[BufferParameter]
    scalars: list[ScalarParameter]
    sizes: Sequence[Dim] = ()  # what it reads from its last buffer, which each recording supplies
    native: NativeProgram | None = None  # a user's, in the API's own language


class Dialect(ABC):
    """How one API spells a kernel's signature. The rest is in its prelude."""

    prelude: ClassVar[str]
    type_names: ClassVar[dict[DType, str]]  # of elements in memory
    # Its prelude has Vector, in which an epilogue's inputs wait unconverted, in fewer registers.
    holds_packed_vectors: ClassVar[bool] = False
    has_bfloat16: ClassVar[bool] = False  # as a type that converts itself; else it is an integer
    quantizing_store = ""  # the header that has its store_quantized

    @abstractmethod
    def signature(self, entry: str, buffers: Buffers, scalars: Scalars, body: str) -> str:
        """What replaces `KERNEL entry(...) {`, on one line."""

    def before_body(self, body: str) -> str:
        """What follows the declarations of the kernel's numbers."""
        return ""

    def finished(self, text: str) -> str:
        """A last chance to rewrite the whole source."""
        return text
