"""Compiles a user's CUDA C++, and learns its parameters. It needs no GPU and no driver."""

import functools
import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpurt.backends.cuda import nvrtc
from gpurt.backends.gpu.codegen.dialect import NativeProgram
from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.backends.gpu.native import Parameter
from gpurt.cache import BinaryCache
from gpurt.errors import DeviceError
from gpurt.ir.types import BFLOAT16

# NVRTC has none of the host's headers. What kernels use of these is in one file of ours.
_STANDARD = (
    *("assert", "float", "inttypes", "limits", "math", "stddef", "stdint"),
    *("stdio", "stdlib", "string", "time"),
)
# These serve only host code, which is left out: the rest of the C++ library, and its kin.
_FOR_THE_HOST = re.compile(
    r'#\s*include\s*[<"](\w+|(?:sys|torch|ATen|c10|pybind11)/[\w/.]+|cublas\w*\.h|'
    r'(?:cuda|cuda_runtime|cuda_runtime_api|device_launch_parameters|cudnn|unistd|omp)\.h)[>"]'
)
_IN_LIBCUDACXX = ("array", "limits", "type_traits", "utility")
_KINDS = {1: "b", 2: "i", 3: "u", 4: "f"}  # as kernels/cuda/user/signature.h numbers them
_BFLOAT = 5


class Compiled(NamedTuple):
    binary: bytes
    symbol: str
    parameters: list[Parameter]


def compiled(program: NativeProgram, sm: int, line_numbers: bool = False) -> Compiled:
    options = [*nvrtc.options_for(sm, line_numbers), *(f"-I{x}" for x in _toolkit_folders())]
    overridden = {x.partition("=")[0].lstrip("-") for x in program.options}
    options = [x for x in options if x.partition("=")[0].lstrip("-") not in overridden]
    options += program.options
    headers = _headers(program.text)
    text = headers["stdint.h"] + program.text + KernelFiles().text("cuda/user/signature.h")
    names = [program.entry, f"gpurt_signature<decltype(gpurt_codes_of({program.entry}))>"]
    cache, key = BinaryCache("cuda-user"), f"{nvrtc.version()} {options} {names} {headers}\n{text}"
    if stored := cache.get(key):
        listed, _, binary = stored.partition(b"\n")
        symbols = json.loads(listed)
    else:
        try:
            binary, symbols = nvrtc.compile_program(program.entry, text, options, headers, names)
        except DeviceError as error:
            raise DeviceError(_with_advice(str(error), program.entry)) from None
        if not any(x.startswith(("-I", "--include")) for x in program.options):  # those may change
            cache.put(key, json.dumps(symbols).encode() + b"\n" + binary)
    codes = map(int, re.findall(r"Lx(\d+)E", symbols[1]))
    return Compiled(binary, symbols[0], [_parameter(*pair) for pair in enumerate(codes, start=1)])


def _headers(text: str) -> dict[str, str]:
    files = KernelFiles()
    names = [
        *(f"{x}.h" for x in _STANDARD),
        *(f"c{x}" for x in _STANDARD),
        *_FOR_THE_HOST.findall(text),
    ]
    headers = dict.fromkeys(names, files.text("cuda/user/standard.h"))
    headers["cub/cub.cuh"] = files.text("cuda/user/cub.h")
    borrowed = "#include <cuda/std/{}>\nnamespace std {{ using namespace ::cuda::std; }}\n"
    return headers | {name: borrowed.format(name) for name in _IN_LIBCUDACXX}


@functools.cache
def _toolkit_folders() -> list[str]:
    """Those of cuda_fp16.h, mma.h, libcu++ and CUB, as far as they are installed."""
    from cuda import pathfinder

    found = (pathfinder.find_nvidia_header_directory(x) for x in ("cudart", "cccl", "nvcc"))
    return list(dict.fromkeys(str(Path(folder)) for folder in found if folder))


def _with_advice(message: str, entry: str) -> str:
    if re.search(r'cannot open source file "(crt/|cuda|nv/|cub/|mma\.h|cooperative)', message):
        return (
            f"{message}Install the toolkit's headers: `pip install cuda-toolkit[cudart,crt,cccl]`"
        )
    if "__nv_name_map" in message and "<" not in entry:
        return (
            f'{message}`entry` names one `__global__` function; for a template, "name<float, 16>"'
        )
    return message


def _parameter(number: int, code: int) -> Parameter:
    name, is_pointer, kind = f"parameter {number}", code & 1, code >> 1 & 7
    lanes, nbytes = code >> 4 & 15, code >> 8
    dtype = np.dtype(f"{_KINDS[kind]}{nbytes // lanes}") if kind in _KINDS else None
    dtype = BFLOAT16 if kind == _BFLOAT else dtype
    if is_pointer:
        return Parameter(name, "buffer", dtype, lanes)
    return Parameter(name, "scalar", dtype, lanes, nbytes)
