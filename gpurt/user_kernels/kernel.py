"""`gpurt.Kernel`."""

import copy
import numbers
import os
import re
import shlex
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from gpurt.backends.gpu.launch import Variant
from gpurt.backends.registry import GPU_APIS, default_backends, devices
from gpurt.custom_ops import check_name, teach_frontends
from gpurt.errors import DeviceError, InputError
from gpurt.ir.types import DTYPES, DType
from gpurt.ops.custom import KERNELS, Registered, UserKernel
from gpurt.runtime.feeds import suggestion
from gpurt.tensor.tensor import Tensor
from gpurt.user_kernels.bench import Bench
from gpurt.user_kernels.cases import Case, Signature
from gpurt.user_kernels.definition import Definition
from gpurt.user_kernels.expectation import Tolerance
from gpurt.user_kernels.files import KernelFile
from gpurt.user_kernels.op import Registration
from gpurt.user_kernels.profile import KernelProfile, profile_of
from gpurt.user_kernels.reference import Reference, taken_by
from gpurt.user_kernels.results import KernelValidation, Tuning

Cache = Literal["warm", "flushed"]
_Input = str | int  # a parameter of the reference, by name or by position

collectors: list[list["Kernel"]] = []  # each gains the kernels that are made while it is here


class Kernel:
    """A kernel's file, with a numpy reference. docs/guide/kernels.md walks through it.

    Args:
        file: OpenCL C (.cl), CUDA C++ (.cu), a GLSL compute shader (.comp) or the portable dialect.
            It is sought in the current folder, and then beside the calling script.
        entry: The kernel's name, if the file has several. A template's is as "gemm<float, TILE>".
        reference: From arrays to an array or a tuple. It gives the outputs' shapes and types too.
            Its parameters that have defaults are the op's attributes.
        launch: From the inputs, and the tunables and attributes that it names, to a dict of
            "groups" or "threads", "group_size", "scalars" or "arguments", "shared_bytes" and
            "defines". It sees only shapes and types. With None, it rules a configuration out.
        tunables: The values of each macro, template parameter or specialisation constant.
        backend: By default, the first device that takes the file's language.
        shape: From the inputs' shapes to the output's, or to a list. It saves a reference run.
        dtype: Of the outputs, or a list with one for each.
        tolerance: Relative, or a pair of relative and absolute. By default it is derived.
        domains: For an input, the lowest and highest values that the input families may give it, or
            None to keep the case's own.
        zeroed: The outputs that start at zero, by position, or True for all.
        in_place: The input, or the inputs, that the first outputs replace; or a dict from an
            output's position to its input. The kernel has one parameter for both.
        options: For the compiler, such as "--use_fast_math".
        flops: From the inputs, as `launch` sees them, to a count for profiles.
        cases: For `gpurt check` and `gpurt tune`, and for calls that give none.
    """

    def __init__(
        self,
        file: str | os.PathLike[str],
        entry: str | None = None,
        *,
        reference: Callable[..., Any],
        launch: Callable[..., Mapping[str, Any] | None] | None = None,
        tunables: Mapping[str, Iterable[Any]] | None = None,
        backend: str | None = None,
        shape: Callable[..., Any] | None = None,
        dtype: npt.DTypeLike | Sequence[npt.DTypeLike] | None = None,
        tolerance: float | tuple[float, float] | None = None,
        domains: Mapping[_Input, tuple[float, float] | None] | None = None,
        zeroed: bool | Sequence[int] = False,
        in_place: _Input | Sequence[_Input] | Mapping[int, _Input] = (),
        options: str | Sequence[str] = (),
        flops: Callable[..., float] | None = None,
        cases: Sequence[Any] = (),
    ) -> None:
        self._entry, script = entry, sys._getframe(1).f_globals.get("__file__") or ""
        source = KernelFile(_found(file, Path(script).parent), entry, _options(options))
        if launch is None and source.api is not None:
            raise InputError(f"{source.path.name} needs `launch`, to give its grid and its scalars")
        numpy_side = Reference(reference, shape, _dtypes(dtype))
        updated = _in_place(in_place, numpy_side)
        numpy_side.updated = [updated[output] for output in sorted(updated)]
        self._definition = Definition(
            source,
            numpy_side,
            launch,
            _tunables(tunables or {}, source, launch),
            _tolerance(tolerance),
            {numpy_side.position(k, "domains"): _range(x) for k, x in (domains or {}).items()},
            zeroed if isinstance(zeroed, bool) else np.ravel(zeroed).tolist(),
            updated,
            flops,
        )
        self._backend: str | None = backend and self._checked_backend(backend)
        self.cases = list(cases)
        self._benches: dict[str, Bench] = {}
        self._lock = threading.RLock()
        self._op_name: str | None = None
        for collector in collectors:
            collector.append(self)

    @property
    def name(self) -> str:
        return self._definition.file.name

    @property
    def backend(self) -> str:
        """Where it is called, validated and tuned."""
        if self._backend is None and (api := self._definition.file.api):
            return api
        if self._backend is None:
            found = [default_backends()[0], *(x.backend for x in devices())]
            self._backend = next((name for name in found if name != "cpu"), None)
        if self._backend is None:
            raise DeviceError("no device here runs kernels; `gpurt devices` says why")
        return self._backend

    def __repr__(self) -> str:
        return f"Kernel({str(self._definition.file.path)!r}, {self._definition.file.entry!r})"

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """The output, or a tuple. The inputs never change. `named` are attributes or tunables."""
        with self._lock:
            bench, (fixed, attributes) = self._bench(), self._parted(named)
            results = bench.call(Case.of(inputs, attributes), fixed)
        return results[0] if len(results) == 1 else tuple(results)

    def validate(
        self,
        cases: Sequence[Any] | None = None,
        *,
        quick: bool = False,
        sanitize: bool = False,
        timeout: float = 120,
    ) -> KernelValidation:
        """Runs every configuration on every case, in a child process.

        Args:
            cases: Each is a tuple of arrays, shapes or numbers. A dict of attributes may end it.
            quick: Without the input families.
            sanitize: Also under Oclgrind, compute-sanitizer or Vulkan's validation layer.
            timeout: The seconds after which one trial counts as hung.
        """
        with self._lock:
            bench = self._bench()
            return bench.validate(self._cases(bench, cases), quick, sanitize, timeout)

    def tune(
        self,
        cases: Sequence[Any] | None = None,
        *,
        cache: Cache = "warm",
        quick: bool = False,
        sanitize: bool = False,
        timeout: float = 120,
        quiet: bool = False,
    ) -> Tuning:
        """Validates, times the configurations that pass, prints a table, and keeps each winner.

        With `cache="flushed"`, the device's caches hold nothing of the case when a run starts.
        """
        _check_cache(cache)
        with self._lock:
            bench = self._bench()
            made = self._cases(bench, cases)
            result = bench.tune(made, bench.validate(made, quick, sanitize, timeout), cache)
        if not quiet:
            print(result)
        return result

    def profile(self, case: Any, *, cache: Cache = "warm", **tunables: Any) -> KernelProfile:
        """Times the configuration that a call would use, against the device's ceilings."""
        _check_cache(cache)
        fixed, others = self._parted(tunables)
        if others:
            raise InputError(f"{min(others)} is no tunable; attributes go in the case, as a dict")
        with self._lock:
            bench = self._bench()
            return profile_of(bench, bench.case(case), fixed, cache)

    def register(self, name: str) -> None:
        """Makes it an op, such as "com.example.RmsNorm", of ONNX, TFLite and `GraphBuilder`."""
        check_name(name)
        reference, self._op_name = self._definition.reference, name
        only = self.backend if self._definition.file.api else None
        KERNELS[name] = Registration(self._current, self._variant, only)
        defaults = {key: reference.default(key) for key in reference.attribute_names}
        teach_frontends(Registered(UserKernel, name, defaults))

    def _variant(
        self,
        backend: str,
        signature: Signature,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
    ) -> Variant:
        with self._lock:
            return self._bench(backend).choose(signature, inputs, outputs, {})[1]

    def _current(self) -> Definition:
        """A file that has been edited is read again."""
        if (file := self._definition.file).is_stale:
            edited = KernelFile(file.path, self._entry, file.options)
            self._definition = replace(self._definition, file=edited)
            self._benches = self._benches if edited.digest == file.digest else {}
        return self._definition

    def _bench(self, backend: str | None = None) -> Bench:
        definition, name = self._current(), (backend or self.backend).removesuffix(":0")
        if name not in self._benches:
            self._benches[name] = Bench(definition, name)
        return self._benches[name]

    def _cases(self, bench: Bench, given: Sequence[Any] | None) -> list[Case]:
        cases = self.cases if given is None else given
        if isinstance(cases, np.ndarray) or not (cases := list(cases)):
            raise InputError(f"{self.name} needs cases: a list of tuples, of arrays or of shapes")
        made = [case if isinstance(case, Case) else bench.case(case) for case in cases]
        self.cases = self.cases or cases
        return made

    def _parted(self, named: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Tunables, and attributes."""
        tunables, attributes = self._definition.tunables, self._definition.reference.attribute_names
        for name in named.keys() - {*tunables, *attributes}:
            hint = suggestion(name, [*tunables, *attributes])
            raise InputError(f"{self.name} has no tunable or attribute {name!r}{hint}")
        fixed = {name: value for name, value in named.items() if name in tunables}
        return fixed, {name: value for name, value in named.items() if name not in fixed}

    @property
    def _names(self) -> set[str]:
        """By which the command line knows it."""
        return {
            name.lower() for name in (self.name, (self._op_name or self.name).rpartition(".")[2])
        }

    def _on(self, backend: str) -> "Kernel":
        twin = copy.copy(self)
        twin._backend = backend
        return twin

    def _takes(self, backend: str) -> bool:
        api = backend.partition(":")[0]
        return api in GPU_APIS and self._definition.file.api in (None, api)

    def _checked_backend(self, backend: str) -> str:
        if not self._takes(backend):
            file = self._definition.file
            apis = file.api or ", ".join(GPU_APIS)
            raise InputError(f"{file.path.name} runs on {apis}, not on {backend!r}")
        return backend


def _found(file: str | os.PathLike[str], beside: Path) -> Path:
    for path in (Path(file), beside / file):
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a text as long as a kernel)
            return path.resolve()
    raise InputError(f"a Kernel needs a file, and there is no {str(file)[:200]!r}")


def _check_cache(cache: str) -> None:
    if cache not in ("warm", "flushed"):
        raise InputError(f"`cache` must be 'warm' or 'flushed', not {cache!r}")


def _options(given: str | Sequence[str]) -> list[str]:
    """Folders of headers become absolute, for child processes."""
    joined = re.sub(
        r"(^|\0)-I\0", r"\1-I", "\0".join(shlex.split(given) if isinstance(given, str) else given)
    )
    words = filter(None, joined.split("\0"))
    return [f"-I{Path(word[2:]).absolute()}" if word.startswith("-I") else word for word in words]


def _dtypes(given: Any) -> list[DType]:
    listed = given if isinstance(given, list | tuple) else [given] * (given is not None)
    try:
        if DTYPES.issuperset(dtypes := list(map(np.dtype, listed))):
            return dtypes
    except TypeError:
        pass
    raise InputError(f"outputs of {given} are not supported")


def _in_place(given: Any, reference: Reference) -> dict[int, int]:
    inputs = [given] if isinstance(given, str | int) else given
    pairs = inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs)
    return {output: reference.position(x, "in_place") for output, x in pairs}


def _tunables(
    given: Mapping[str, Any], file: KernelFile, launch: Callable[..., Any] | None
) -> dict[str, list[Any]]:
    tunables = {}
    for name, values in given.items():
        is_list = isinstance(values, Iterable) and not isinstance(values, str)
        tunables[name] = listed = list(values) if is_list else [values]
        is_plain = all(
            isinstance(x, numbers.Real | np.bool_ | str) and "\n" not in str(x) for x in listed
        )
        if not (listed and is_plain and re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII)):
            raise InputError(f"a tunable is a name with numbers or words, not {name!r}: {values!r}")
        is_used = file.mentions(name) or any(x.startswith("-I") for x in file.options)
        if not is_used and not (launch and taken_by(launch, {name: None})):
            raise InputError(f"neither {file.path.name} nor `launch` uses the tunable {name}")
    return tunables


def _tolerance(given: Any) -> Tolerance | None:
    parts = [] if given is None else list(given) if isinstance(given, tuple | list) else [given]
    if len(parts) > 2 or not all(
        isinstance(x, numbers.Real) and 0 <= float(x) < np.inf for x in parts
    ):
        raise InputError(f"`tolerance` is a number, or a relative and an absolute one: {given!r}")
    return Tolerance(*map(float, parts)) if parts else None


def _range(given: Any) -> tuple[float, float] | None:
    match given:
        case None:
            return None
        case range() if given:
            return min(given[0], given[-1]), max(given[0], given[-1])
        case (numbers.Real() | None, numbers.Real() | None):
            low, high = (
                (-np.inf if given[0] is None else given[0]),
                (np.inf if given[1] is None else given[1]),
            )
            if low <= high:
                return low, high
    raise InputError(f"a domain is a pair of the lowest and the highest value, or None: {given!r}")
