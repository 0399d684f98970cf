"""Kernel signatures in CUDA."""

from gpurt.backends.gpu.codegen.dialect import BufferParameter, Buffers, Dialect, Scalars
from gpurt.backends.gpu.launch import TensorMap
from gpurt.ir import types
from gpurt.tensor.tensor import ConstantTensor


class CudaDialect(Dialect):
    prelude = "prelude/cuda.h"
    holds_packed_vectors = has_bfloat16 = True
    type_names = {  # noqa: RUF012 (a ClassVar of the base)
        types.BOOL: "uchar",
        types.INT8: "signed char",
        types.INT16: "short",
        types.INT32: "int",
        types.INT64: "int64",
        types.UINT8: "uchar",
        types.UINT16: "ushort",
        types.UINT32: "uint",
        types.UINT64: "uint64",
        types.FLOAT16: "half",
        types.BFLOAT16: "bfloat16",
        types.FLOAT32: "float",
    }

    def __init__(self, packs_bytes: bool = True) -> None:
        """Pascal and Volta have no instruction for that."""
        self.quantizing_store = "prelude/cuda_quantize.h" if packs_bytes else ""

    def signature(self, entry: str, buffers: Buffers, scalars: Scalars, body: str) -> str:
        parameters = [self._pointer(buffer) for buffer in buffers]
        parameters += [f"{scalar.type} {scalar.name}" for scalar in scalars]
        listed = ", ".join(parameters)
        maps = "".join(f" RUN_MAP({x.name});" for x in buffers if _is_run_map(x))
        return f'extern "C" __global__ void LAUNCH_BOUNDS {entry}_kernel({listed}) {{{maps}'

    def before_body(self, body: str) -> str:
        return "" if "wait_for_inputs(" in body else " wait_for_inputs();"

    def _pointer(self, buffer: BufferParameter) -> str:
        if _is_run_map(buffer):
            return f"const TensorMap* {buffer.name}_address"
        if isinstance(buffer.tensor, TensorMap):
            return f"const __grid_constant__ TensorMap {buffer.name}"
        element = self.type_names[buffer.tensor.dtype]
        if buffer.writable:
            return f"{element}* {buffer.name}"
        # Only constants are __restrict__: such loads may be moved above wait_for_inputs().
        restrict = " __restrict__" if isinstance(buffer.tensor.root, ConstantTensor) else ""
        return f"const {element}*{restrict} {buffer.name}"


def _is_run_map(buffer: BufferParameter) -> bool:
    return isinstance(buffer.tensor, TensorMap) and buffer.tensor.varies
