"""Each API's sanitizer: how to find it, how to start a program under it, and what its log means."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from gpurt.backends.base import Backend
from gpurt.errors import DeviceError, InputError

_LAYER = "VK_LAYER_KHRONOS_validation"


class Wrapping(NamedTuple):
    words: list[str]  # before the program's own
    environment: dict[str, str]


class Tool(NamedTuple):
    name: str
    passes: Callable[[Path], list[Wrapping]]  # each runs all the jobs, and logs to that file
    start: re.Pattern[str]  # of a finding, with its headline as the first group
    place: re.Pattern[str]  # within one: the groups `file` and `line`
    misses: str = ""  # what a user might expect of it in vain

    def first_finding(self, log: str) -> tuple[str, str] | None:
        """In one line, and in full."""
        if (found := self.start.search(log)) is None:
            return None
        following = self.start.search(log, found.end())
        text = log[found.start() : following.start() if following else None]
        places = dict.fromkeys(f"{x['file']}:{x['line']}" for x in self.place.finditer(text))
        headline = _NOISE.sub("", " ".join(found[1].split()))
        return f"{headline}{', at ' * bool(places)}{' and '.join(list(places)[:2])}", text


_NOISE = re.compile(r" (at \w+ memory )?address 0x\w+| between \w+ access.*|[.:]$")


def tool_for(backend: Backend) -> Tool:
    """Raises an error that says what to install, if it is missing."""
    match backend.name.partition(":")[0]:
        case "opencl":
            return _oclgrind()
        case "cuda":
            return _compute_sanitizer()
        case "vulkan":
            # Lavapipe crashes in the layer's bounds checks, whatever the shader.
            return _validation_layer(checks_bounds="llvmpipe" not in backend.info.name)
    raise InputError(f"{backend.name} runs no kernels to sanitize; choose opencl, cuda or vulkan")


def _oclgrind() -> Tool:
    if (program := shutil.which("oclgrind")) is None:
        raise DeviceError(
            "sanitizing OpenCL needs oclgrind on the PATH. Install it with `apt install oclgrind`, "
            "or with `conda install -c conda-forge oclgrind`"
        )
    options = ["--data-races", "--max-errors", "2", "--num-threads", "1"]
    return Tool(
        "Oclgrind",
        lambda log: [Wrapping([program, *options, "--log", str(log)], {})],
        re.compile(r"^(?!Oclgrind: )(\S.*)$", re.MULTILINE),
        re.compile(r"At line (?P<line>\d+) \(column \d+\) of (?P<file>.+):"),
    )


def _toolkit_folders() -> Iterator[str]:
    yield os.environ.get("PATH", "")
    for home in (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"):
        yield from (str(Path(home, part)) for part in ("bin", "compute-sanitizer") if home)


def _compute_sanitizer() -> Tool:
    if (
        program := shutil.which("compute-sanitizer", path=os.pathsep.join(_toolkit_folders()))
    ) is None:
        raise DeviceError(
            "sanitizing CUDA needs compute-sanitizer on the PATH. It comes with the CUDA toolkit, "
            "or install it alone with `conda install -c conda-forge cuda-sanitizer-api`"
        )
    common = ["--print-limit", "10", "--show-backtrace", "device", "--report-api-errors", "no"]
    kinds = "Invalid|Race reported|Barrier error|Misaligned|Out-of-range|Illegal|Potential|Warp"
    return Tool(
        "compute-sanitizer",
        lambda log: [
            Wrapping([program, "--tool", tool, *common, "--log-file", str(log)], {})
            for tool in ("memcheck", "racecheck")
        ],
        re.compile(rf"^=+ (?:Error: |Warning: )?((?:{kinds}).*)$", re.MULTILINE),
        re.compile(r" in (?P<file>[^\n]+?):(?P<line>\d+)"),
    )


def _validation_layer(checks_bounds: bool) -> Tool:
    from gpurt.backends.vulkan.driver import listed, text

    if _LAYER not in (text(x.layerName) for x in listed("vkEnumerateInstanceLayerProperties")):
        raise DeviceError(
            "sanitizing Vulkan needs Khronos's validation layer. Install it with `apt install "
            "vulkan-validationlayers`, or `conda install -c conda-forge vulkan-validation-layers`"
        )

    def settings(log: Path) -> dict[str, str]:
        own = {
            "GPUAV_ENABLE": "true",
            "GPUAV_DESCRIPTOR_CHECKS": str(checks_bounds).lower(),
            "VALIDATE_SYNC": "true",
            "REPORT_FLAGS": "error",
            "DEBUG_ACTION": "VK_DBG_LAYER_ACTION_LOG_MSG",
            "LOG_FILENAME": str(log),
        }
        named = {f"VK_KHRONOS_VALIDATION_{name}": value for name, value in own.items()}
        return {"VK_INSTANCE_LAYERS": _LAYER, **named}

    return Tool(
        "Vulkan's validation layer",
        lambda log: [Wrapping([], settings(log))],
        re.compile(r"^Validation Error: .*\n(?:vk\w+\(\): *)?(.*?)(?:\. |$)", re.MULTILINE),
        re.compile(r"(?:in file|occurred at) (?P<file>.+?)(?: at line |:)(?P<line>\d+)"),
        f"races within a kernel{'' if checks_bounds else ' and stray reads'} (use OpenCL)",
    )
