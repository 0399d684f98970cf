"""Compiles GLSL to SPIR-V with Khronos's glslang program."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpurt.cache import BinaryCache
from gpurt.errors import DeviceError

_OLDEST_VERSION = 12
_FIRST_WITH_MATRICES = 13
_KNOWN_TO_HAVE_BFLOAT16 = 16
_HOW_TO_GET_IT = "Install conda-forge's glslang, or your system's (`apt install glslang-tools`)"


@dataclass(frozen=True)
class Glslang:
    program: str
    version: tuple[int, ...]

    @classmethod
    def find(cls) -> "Glslang":
        program = shutil.which("glslang") or shutil.which("glslangValidator")
        if program is None:
            raise DeviceError(f"the shader compiler glslang is not on the PATH. {_HOW_TO_GET_IT}")
        banner = _run(program, "--version").stdout
        found = re.search(r"Glslang Version: (?:\d+:)?(\d+)\.(\d+)\.(\d+)", banner)
        if found is None or int(found[1]) < _OLDEST_VERSION:
            raise DeviceError(
                f"{program} is not glslang {_OLDEST_VERSION} or later. {_HOW_TO_GET_IT}"
            )
        return cls(program, tuple(map(int, found.groups())))

    @property
    def knows_matrices(self) -> bool:
        return self.version[0] >= _FIRST_WITH_MATRICES

    @property
    def knows_bfloat16(self) -> bool:
        return self.version[0] >= _KNOWN_TO_HAVE_BFLOAT16

    def spirv(
        self, entry: str, text: str, line_numbers: bool = False, more: Sequence[str] = ()
    ) -> bytes:
        options = ["--quiet", "--target-env", "vulkan1.2", *["-g"] * line_numbers, *more]
        cache, key = BinaryCache("spirv"), f"{self.version} {options}\n{text}"
        if cached := cache.get(key):
            return cached
        with tempfile.TemporaryDirectory(prefix="gpurt-") as folder:
            source, output = Path(folder, f"{entry}.comp"), Path(folder, f"{entry}.spv")
            source.write_text(text, "utf-8")
            done = _run(self.program, *options, "-o", output, source)
            if done.returncode != 0:
                raise DeviceError(
                    f"glslang failed to compile the kernel {entry}:\n{done.stdout.strip()}"
                )
            binary = output.read_bytes()
        cache.put(key, binary)
        return binary


def _run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
    except OSError as error:
        raise DeviceError(f"cannot run {command[0]}: {error}. {_HOW_TO_GET_IT}") from None
