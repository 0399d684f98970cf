"""Installs gpurt into .venv, with the extras that this machine needs, and classifies a photo.

    python3 quickstart.py [PHOTO]       install, then run examples/classify.py
    python3 quickstart.py test [...]    install tox, then run it with these arguments

It uses only the standard library, and leaves the system's Python as it is.
"""

from __future__ import annotations

import ctypes
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
SM_PARTS = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR


def cuda_extra() -> str | None:
    """The one that fits the NVIDIA driver and its GPUs, if there are any."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        failed = getattr(driver, function)(ctypes.pointer(answer), *arguments)
        return 0 if failed else answer.value

    if driver.cuInit(0) or (version := ask("cuDriverGetVersion") // 1000) < 12:
        return None
    gpus = [ask("cuDeviceGet", index) for index in range(ask("cuDeviceGetCount"))]
    capabilities = [[ask("cuDeviceGetAttribute", part, gpu) for part in SM_PARTS] for gpu in gpus]
    # CUDA 13 compiles for nothing older than Turing, even where its driver runs such a GPU.
    return "cuda12" if version == 12 or any(sm < [7, 5] for sm in capabilities) else "cuda"


def needs_pocl() -> bool:
    """Whether there is no OpenCL driver, and PoCL's wheel would work. It links with `ld`."""
    has_wheel = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    vendors = Path(os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors")
    has_driver = vendors.is_file() or any(vendors.glob("*.icd"))
    return has_wheel and not has_driver and shutil.which("ld") is not None


def device_extras() -> list[str]:
    if extra := cuda_extra():
        return [extra]
    return ["pocl"] if needs_pocl() else []


def call(*command: str | Path, **environment: str) -> None:
    if status := subprocess.call(command, env={**os.environ, **environment}):
        sys.exit(status)


def install(requirement: str) -> None:
    if not shutil.which("pip", path=PYTHON.parent):
        call(sys.executable, "-m", "venv", VENV)
    print(f"Installing {requirement} into {VENV}", flush=True)
    call(PYTHON, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", requirement)


def main(arguments: list[str]) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can check)
        sys.exit(f"gpurt needs Python 3.11 or newer, and this is {platform.python_version()}")
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
    elif arguments[:1] == ["test"]:
        install("tox")
        extras = ",".join(device_extras())
        call(PYTHON, "-m", "tox", "-c", ROOT / "tox.ini", *arguments[1:], GPURT_TEST_EXTRAS=extras)
    else:
        install(f"{ROOT}[{','.join(['examples', *device_extras()])}]")
        call(PYTHON, ROOT / "examples" / "classify.py", *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
