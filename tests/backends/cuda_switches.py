"""Lowers the ops' cases for absent NVIDIA GPUs, and finds the switches that each launch sets.

`python -m tests.backends.cuda_switches [GPU...]` compiles every configuration, which is slow.
"""

import contextlib
import functools
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from gpurt.backends.base import BackendOptions
from gpurt.backends.cuda import nvrtc
from gpurt.backends.cuda.dialect import CudaDialect
from gpurt.backends.gpu.codegen.dialect import Source
from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.backends.gpu.codegen.source import make_source
from gpurt.errors import ModelError
from gpurt.ir.dims import SizeClass, SizeIsFixedError
from gpurt.ir.graph import Operand
from gpurt.ops.ordering import ArgReduce
from gpurt.ops.recurrent import Activation, Recurrent
from gpurt.ops.scan import Scan
from gpurt.validation.cases.case import CASES, Case, Sample
from gpurt.validation.check import arrange
from tests.absent_devices import GPUS, absent_backend

NVIDIA = [name for name, gpu in GPUS.items() if gpu.api == "cuda"]

_TILE_SHAPE = re.compile(r"TILE_[MN]|WARPS?_\w+|WARPGROUPS|TEAMS|M_BLOCKS|PAIR")
_SMALL_CHOICES = ("SPLIT", "K_TILE_BYTES", "PARTS", "RUN")
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w+)[ \t]*(.*?)[ \t]*(?://.*)?$", re.MULTILINE)
_FILES = KernelFiles()

# For switches that no op's own case sets.
_MORE_CASES = [
    Case("short", Scan("sum", 1), (Sample((5, 3)),)),
    Case("short", ArgReduce("max", 1), (Sample((5, 3)),)),
    Case(
        "rnn",
        Recurrent("rnn", (Activation("tanh"),)),
        tuple(map(Sample, [(3, 2, 1, 8), (1, 8, 8), (1, 8), (2, 8)])),
    ),
]


class Branch(NamedTuple):
    file: str
    within: tuple  # the enclosing conditions, with their truth
    condition: str
    taken: bool


class Configuration(NamedTuple):
    file: str
    sm: int
    source: Source
    switches: frozenset  # of Branches and (name, value) pairs

    def compiled(self):
        return nvrtc.cubin(self.source.entry, self.source.text, self.sm)


@functools.cache
def _nodes():
    """Each case's node, and its twin whose first size is a Dim."""
    found = []
    for case in (*CASES, *_MORE_CASES):
        node, _ = case.instantiate()
        found.append((case, node))
        if (first := node.inputs[0].shape[:1]) > (1,):
            n = SizeClass({"n": (2, 2 * first[0])}, {"n": first[0]})._named("n")
            inputs = tuple(
                x
                if x.is_constant or x.shape[:1] != first or (i == 1 and x.rank == 2)
                else Operand(x.name, x.dtype, (n, *x.shape[1:]), x.domain)
                for i, x in enumerate(node.inputs)
            )
            with contextlib.suppress(ModelError, SizeIsFixedError):  # the size cannot vary
                types = case.op.infer(*(x.type for x in inputs))
                outputs = tuple(Operand("output", *x) for x in types)
                found.append((case, replace(node, inputs=inputs, outputs=outputs)))
    return found


def launches(gpu):
    for case, node in _nodes():
        is_fp32_gemm = node.op.head.matrix_inputs and node.inputs[0].dtype == "float32"
        for precision in (
            ("fp16", None) if is_fp32_gemm and not case.precision else [case.precision]
        ):
            backend = absent_backend(gpu, BackendOptions(precision))
            for arrangement in ("dense", "padded"):
                with contextlib.suppress(SizeIsFixedError):
                    for task in backend.tasks(node, *arrange(case, node, backend, arrangement)):
                        yield from task.launches


def _settings(launch):
    tensors = launch.named_tensors()
    yield "element", next(iter(tensors.values())).dtype.name
    yield "VEC", launch.vector
    yield "Dims", not all(type(n) is int for x in tensors.values() for n in x.shape)
    yield "tile", tuple(x for name, x in launch.defines.items() if _TILE_SHAPE.fullmatch(name))
    for kind, name in _FILES.kernel(launch.file).parameters:
        if kind.startswith("OPTIONAL"):
            yield name, name in tensors
    for name, value in launch.defines.items():
        if isinstance(value, bool | str) or name in _SMALL_CHOICES:
            yield name, value
    for name, limit in _compared(launch.file):
        if type(value := launch.defines.get(name)) is int:
            yield name, limit, (value > limit) - (value < limit)


@functools.cache
def _compared(file):
    """A define that the code compares with a number, or tests, is a switch too."""
    text = _FILES.text(file)
    found = re.findall(r"\b([A-Z_]+) *(?:[=!<>]=|[<>]) *(\d+)\b", text)
    found += [(name, 0) for name in re.findall(r"(?:\bif \(|&& |\|\| )!?([A-Z_]+)\b", text)]
    return {(name, int(limit)) for name, limit in found if file.startswith("cuda/")}


def branches(text, sm):
    """Follows the preprocessor through a source."""
    macros, file, stack = {"__CUDACC__": "1", "__CUDA_ARCH__": str(10 * sm)}, "", []

    def expanded(text):
        return re.sub(r"[A-Za-z_]\w*", lambda x: f"({expanded(macros.get(x[0], '0'))})", text)

    def holds(condition):
        text = re.sub(r"defined\((\w+)\)", lambda x: str(int(x[1] in macros)), condition)
        text = expanded(text).replace("&&", " and ").replace("||", " or ").replace("/", "//")
        try:
            return bool(eval(re.sub("!(?!=)", " not ", text)))
        except (SyntaxError, TypeError):
            raise AssertionError(f"{file}: teach `holds` to read #if {condition}") from None

    for word, rest in _DIRECTIVE.findall(text):
        if word in ("if", "ifdef", "ifndef"):
            stack.append([])
            rest = {"ifdef": "defined({})", "ifndef": "!defined({})"}.get(word, "{}").format(rest)
        if word in ("if", "ifdef", "ifndef", "elif", "else"):
            within = tuple(pair for arms in stack for pair in arms)
            reached = all(arms[-1][1] for arms in stack[:-1]) and not any(t for _, t in stack[-1])
            stack[-1].append((rest, reached and (word == "else" or holds(rest))))
            if reached and word != "else":
                yield Branch(file, within, *stack[-1][-1])
        elif word == "endif":
            stack.pop()
        elif not all(arms[-1][1] for arms in stack):
            continue
        elif word == "define":
            name, value = re.fullmatch(r"(\w+)(.*)", rest).groups()
            macros[name] = value
        elif word == "undef":
            macros.pop(rest, None)
        elif word == "line":
            file = rest.split('"')[1].removeprefix("kernels/")


@functools.cache
def _tested_names(file):
    directives = _DIRECTIVE.findall(_FILES.text(file))
    return {x for word, rest in directives if "if" in word for x in re.findall(r"\w+", rest)}


def configurations(gpu, wanted=lambda file: True, all_defines=False):
    """One for each set of switches, or with `all_defines` for each set of defines too."""
    sm, distinct = GPUS[gpu].sm, {}
    for launch in (launch for launch in launches(gpu) if wanted(launch.file)):
        tested = _tested_names(launch.file)
        defines = [x for x in launch.defines.items() if all_defines or x[0] in tested]
        distinct.setdefault(((launch.file, *defines), frozenset(_settings(launch))), launch)
    for (_, settings), launch in distinct.items():
        source = make_source(launch, _FILES, CudaDialect(), bake_sizes=True)
        yield Configuration(launch.file, sm, source, settings | {*branches(source.text, sm)})


def covering(configurations, needs):
    """Few of them that together have all the `needs` that any has, greedily."""
    left = [(set(needs(x)), x) for x in configurations]
    while left:
        met, best = max(left, key=lambda pair: len(pair[0]))
        yield best
        left = [(unmet, x) for own, x in left if (unmet := own - met)]


if __name__ == "__main__":
    for name in sys.argv[1:] or NVIDIA:
        listed = configurations(name, all_defines=True)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            count = sum(1 for _ in pool.map(Configuration.compiled, listed))
        print(f"{name}: {count} configurations compiled")
