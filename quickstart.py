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


def cuda_version() -> int:
    """The major CUDA version of the NVIDIA driver, or 0 if no driver has a GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return 0
    version = ctypes.c_int()
    if driver.cuInit(0) or driver.cuDriverGetVersion(ctypes.byref(version)):
        return 0
    return version.value // 1000


def needs_pocl() -> bool:
    """Whether there is no OpenCL driver, and PoCL's wheel would work. It links with `ld`."""
    has_wheel = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    has_driver = any(Path("/etc/OpenCL/vendors").glob("*.icd"))
    return has_wheel and not has_driver and shutil.which("ld") is not None


def device_extras() -> list[str]:
    cuda = cuda_version()
    if cuda >= 12:
        return ["cuda12" if cuda == 12 else "cuda"]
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
