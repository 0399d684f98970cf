"""Kernel signatures in OpenCL C."""

from gpurt.backends.gpu.codegen.dialect import Buffers, Dialect, Scalars
from gpurt.ir import types


class OpenClDialect(Dialect):
    prelude = "prelude/opencl.h"
    type_names = {  # noqa: RUF012 (a ClassVar of the base)
        types.BOOL: "uchar",
        types.INT8: "char",
        types.INT16: "short",
        types.INT32: "int",
        types.INT64: "long",
        types.UINT8: "uchar",
        types.UINT16: "ushort",
        types.UINT32: "uint",
        types.UINT64: "ulong",
        types.FLOAT16: "half",
        types.BFLOAT16: "ushort",
        types.FLOAT32: "float",
    }

    def signature(self, entry: str, buffers: Buffers, scalars: Scalars, body: str) -> str:
        # Sub-buffers need coarse alignment, so a tensor is a whole buffer and a byte offset.
        parameters, pointers = [], ""
        for name, tensor, writable in buffers:
            space = "__global" if writable else "__global const"
            pointer = f"{space} {self.type_names[tensor.dtype]}*"
            parameters += [f"{space} char* {name}_buffer", f"ulong {name}_offset"]
            pointers += f" {pointer} {name} = ({pointer})({name}_buffer + {name}_offset);"
        parameters += [f"{scalar.type} {scalar.name}" for scalar in scalars]
        return (
            "__kernel __attribute__((reqd_work_group_size(WG, 1, 1))) "
            f"void {entry}_kernel({', '.join(parameters)}) {{{pointers}"
        )
