"""Compiles CUDA source to a cubin. It needs no GPU and no driver."""

import zlib
from collections.abc import Mapping, Sequence

from cuda.bindings import nvrtc

from gpurt.backends.cuda.driver import call
from gpurt.cache import BinaryCache
from gpurt.errors import DeviceError

_VIRTUAL = "=compute_"


def version() -> tuple[int, int]:
    try:
        major, minor = call(nvrtc.nvrtcVersion)
    except RuntimeError as error:
        raise DeviceError(f"NVRTC is missing: {error}") from None
    return major, minor


def kernel_name(entry: str, text: str) -> str:
    """Each compiled source has its own, so that a profiler can pick one GEMM among many."""
    return f"{entry}_kernel_{zlib.crc32(text.encode()):08x}"


def options_for(sm: int, line_numbers: bool) -> list[str]:
    architecture = "sm_90a" if sm == 90 else f"sm_{sm}"  # the "a" unlocks wgmma
    options = [f"--gpu-architecture={architecture}", "--std=c++17", "-w", "-default-device"]
    return options + ["--generate-line-info"] * line_numbers


def cubin(
    entry: str, text: str, sm: int, line_numbers: bool = False, as_ptx: bool = False
) -> bytes:
    """For compute capability `sm`, from the disk cache if it is there. PTX suits later GPUs."""
    options = options_for(sm, line_numbers)
    if as_ptx:
        options[0] = options[0].replace("=sm_", _VIRTUAL)
    options.append(f"-D{entry}_kernel={kernel_name(entry, text)}")
    cache, key = BinaryCache("cuda"), f"{list(version())} {options}\n{text}"
    binary = cache.get(key)
    if binary is None:
        binary, _ = compile_program(entry, text, options)
        cache.put(key, binary)
    return binary


def check_architecture(sm: int) -> None:
    known = call(nvrtc.nvrtcGetSupportedArchs)
    if sm not in known:
        extra = "the `cuda12` extra" if sm < min(known) else "a newer `cuda` extra"
        raise DeviceError(
            f"NVRTC {version()[0]} cannot compile for sm_{sm}. Install gpurt with {extra} instead"
        )


def compile_program(
    entry: str,
    text: str,
    options: Sequence[str],
    headers: Mapping[str, str] = {},
    names: Sequence[str] = (),
) -> tuple[bytes, list[str]]:
    """The cubin, and the symbol of each of the C++ `names`."""
    included = [x.encode() for x in headers.values()], [x.encode() for x in headers]
    program = call(nvrtc.nvrtcCreateProgram, text.encode(), b"kernel.cu", len(headers), *included)
    try:
        for name in names:
            call(nvrtc.nvrtcAddNameExpression, program, name.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [o.encode() for o in options])
        if status:
            log = bytearray(call(nvrtc.nvrtcGetProgramLogSize, program))
            call(nvrtc.nvrtcGetProgramLog, program, log)
            details = log.rstrip(b"\0").decode(errors="replace")
            raise DeviceError(f"CUDA failed to compile the kernel {entry}:\n{details}")
        form = "PTX" if _VIRTUAL in options[0] else "CUBIN"
        binary = bytearray(call(getattr(nvrtc, f"nvrtcGet{form}Size"), program))
        call(getattr(nvrtc, f"nvrtcGet{form}"), program, binary)
        symbols = [call(nvrtc.nvrtcGetLoweredName, program, x.encode()).decode() for x in names]
        return bytes(binary), symbols
    finally:
        nvrtc.nvrtcDestroyProgram(program)
