"""Every switch of every CUDA kernel compiles, GPU or not."""

import functools
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import gpurt
from gpurt import GraphBuilder
from gpurt.backends.base import BackendOptions
from gpurt.backends.cpu.reference import evaluate
from gpurt.backends.gpu.codegen.kernel_files import BUILT_IN
from gpurt.compiler.bind import bind
from gpurt.compiler.pipeline import Compiler
from gpurt.ir.types import FLOAT16
from gpurt.ops.builder import Constants
from gpurt.ops.program import program_of
from tests.absent_devices import absent_backend
from tests.backends.cuda_switches import NVIDIA, Branch, branches, configurations, covering

# What every built-in launch on CUDA defines, or what none does.
CONSTANT = re.compile(
    r"!?defined\((VULKAN|__OPENCL_VERSION__|__CUDACC__|__CUDA_ARCH__|NO_UNROLL|LEAVE|SHIFT"
    r"|HAS_FLOAT_DIV|BY_DOTS|kept_present)\)"
)
# Their other branches are for OpenCL and Vulkan.
SHARED_WITH_OTHER_APIS = ("matrix_units/ptx.h", "portable/subgroups.h")

ADD_A_CASE = (
    "Add a case that reaches it to gpurt/validation/cases, or to _MORE_CASES in cuda_switches.py."
)


@functools.cache
def chosen(gpu):
    """The T4 has none of kernels/cuda/, so it sets all their switches.

    They do not ask for the architecture, so one launch of each does for the later compilers.
    """

    def needs(x):
        in_full = x.file.startswith("cuda/") or gpu == "T4"
        return {(x.file, switch) for switch in (x.switches if in_full else [None])}

    takes_portable = gpu in ("T4", "H100", "RTX 5090")
    listed = configurations(gpu, lambda file: takes_portable or file.startswith("cuda/"))
    return list(covering(listed, needs))


@pytest.mark.parametrize("gpu", NVIDIA)
def test_kernels_compile(gpu):
    assert chosen(gpu)
    for configuration in chosen(gpu):
        assert configuration.compiled().startswith(b"\x7fELF")


def test_every_file_is_among_them():
    paths = [*BUILT_IN.glob("portable/**/*.c"), *BUILT_IN.glob("cuda/**/*.cu")]
    files = {path.relative_to(BUILT_IN).as_posix() for path in paths}
    files = {file for file in files if "/peak_" not in file}  # tests/profiling compiles those
    missed = sorted(files - {x.file for gpu in NVIDIA for x in chosen(gpu)})
    assert not missed, f"Nothing launches {missed}. {ADD_A_CASE}"


def test_every_switch_is_among_them_both_ways():
    ways = defaultdict(set)
    for x in (x for gpu in NVIDIA for x in chosen(gpu)):
        for switch in x.switches:
            if isinstance(switch, Branch) and switch.file in SHARED_WITH_OTHER_APIS:
                continue
            if isinstance(switch, Branch) and not CONSTANT.fullmatch(switch.condition):
                within = "".join(
                    f", where {text or 'else'} is {is_so}" for text, is_so in switch[1]
                )
                ways[f"{switch.file}: #if {switch.condition}{within},"].add(switch.taken)
            elif x.file.startswith("cuda/") and len(switch) == 2 and type(switch[1]) is bool:
                ways[f"{x.file}: {switch[0]}"].add(switch[1])
    missed = [f"{name} is always {seen.pop()}" for name, seen in ways.items() if len(seen) == 1]
    hint = "If no built-in launch on CUDA can turn it, add it to CONSTANT in this file."
    assert not missed, "\n".join([*missed, ADD_A_CASE, hint])


def test_only_nvidias_folders_read_the_compute_capability():
    paths = [x for x in Path(gpurt.__file__).parent.rglob("*.py") if ".sm " in x.read_text("utf-8")]
    assert paths
    assert [x.name for x in paths if {"nvidia", "cuda"}.isdisjoint(x.parts[-3:])] == []


def test_branches_follow_the_preprocessor():
    text = """#line 1 "a.cu"
        #define HALF (__CUDA_ARCH__ / 2)  // 400
        #if HALF > 400 || defined(OTHER)
        #if 1
        #define OTHER
        #endif
        #elif !UNKNOWN && HALF != 0
        #ifdef OTHER
        #endif
        #endif"""
    assert [x[2:] for x in branches(text, 80)] == [
        ("HALF > 400 || defined(OTHER)", False),
        ("!UNKNOWN && HALF != 0", True),
        ("defined(OTHER)", False),
    ]


def test_a_producer_pads_rows_that_the_next_kernel_needs_aligned():
    b = GraphBuilder()
    x = b.input("x", (1, 8, 8, 16), "float16")
    for depth in (12, 16):
        filters = b.constant(np.ones((depth, x.shape[3], 1, 1), np.float16))
        x = b.conv(x, filters, layout="NHWC")
    backend, constants = (
        absent_backend("H100", BackendOptions()),
        Constants(evaluate),
    )
    graph = bind(program_of(b.build({"y": x})), constants, {"x": (FLOAT16, (1, 8, 8, 16))}).graph
    first, second = Compiler({"cuda": backend}, ["cuda"], constants).compile(graph).steps
    assert first.outputs[0].strides == (1024, 128, 16, 1)
    assert second.task.kernel_files == ["cuda/wgmma_product.cu"]
