"""All that a user says of a kernel, and the launches that follow from it."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpurt.backends.gpu.launch import Variant
from gpurt.backends.gpu.lowerings.custom import checked_defines, dialect_variant, extent_of, grid_of
from gpurt.backends.gpu.lowerings.dense import DenseCopies
from gpurt.backends.gpu.native import Local, NativeLaunch
from gpurt.errors import InputError
from gpurt.ir.types import FLOAT64, DType, TensorType, format_shape
from gpurt.runtime.feeds import suggestion
from gpurt.tensor.tensor import RootTensor, Tensor
from gpurt.user_kernels.cases import Placeholder, Signature, domain_of, is_number
from gpurt.user_kernels.expectation import Tolerance
from gpurt.user_kernels.files import KernelFile
from gpurt.user_kernels.reference import Reference, called, taken_by
from gpurt.validation.families.values import FIXED, InputDomain

Configuration = Mapping[str, Any]  # a value for each tunable
_KEYS = ("groups", "threads", "group_size", "scalars", "arguments", "shared_bytes", "defines")


def name_of(configuration: Configuration) -> str:
    return " ".join(f"{name}={value}" for name, value in configuration.items()) or "default"


@dataclass(frozen=True)
class Definition:
    file: KernelFile
    reference: Reference
    launch: Callable[..., Any] | None
    tunables: Mapping[str, Sequence[Any]]
    tolerance: Tolerance | None = None
    ranges: Mapping[int, Any] = field(default_factory=dict)  # by the input's position
    zeroed: bool | Sequence[int] = False
    in_place: Mapping[int, int] = field(default_factory=dict)  # output: input
    flops: Callable[..., float] | None = None

    def configurations(self) -> Iterator[dict[str, Any]]:
        for values in itertools.product(*self.tunables.values()):
            yield dict(zip(self.tunables, values, strict=True))

    def domain(self, position: int, dtype: DType) -> InputDomain:
        return domain_of(dtype, self.ranges.get(position, ...))

    def domains(self, signature: Signature) -> list[InputDomain]:
        """One for each array."""
        return [self.domain(i, x.dtype) for i, x in signature.arrays.items()]

    def unvaried(self, signature: Signature) -> list[str]:
        """The inputs that keep their values only because nothing says what they may hold."""
        own = (i for i, x in signature.arrays.items() if self.domain(i, x.dtype) is FIXED)
        return [self.reference.name(i) for i in own if i not in self.ranges]

    def tensors(self, backend: str, signature: Signature) -> tuple[list[Tensor], list[Tensor]]:
        """Inputs and outputs for a call outside any model."""
        inputs, outputs = (
            list[Tensor](RootTensor(backend, x.dtype, x.shape) for x in types)
            for types in (signature.types, self.reference.output_types(signature))
        )
        return inputs, outputs

    def _placeholders(self, signature: Signature) -> list[Any]:
        names = map(self.reference.name, signature.arrays)
        return signature.with_arrays(list(map(Placeholder, names, signature.types)))

    def count_flops(self, signature: Signature) -> int:
        """0 if they are not stated."""
        if self.flops is None:
            return 0
        named = taken_by(self.flops, self.reference.attributes(signature))
        return int(called("flops", self.flops, *self._placeholders(signature), **named))

    def settings(self, signature: Signature, configuration: Configuration) -> dict[str, Any] | None:
        """What `launch` gives. None rules the configuration out."""
        if self.launch is None:
            return {}
        named = taken_by(self.launch, {**self.reference.attributes(signature), **configuration})
        for name, value in signature.attributes if self.file.api else ():
            if name not in named and value != self.reference.default(name):
                raise InputError(f"{name} would not reach the kernel: `launch` does not take it")
        found = called("launch", self.launch, *self._placeholders(signature), **named)
        if found is not None and not isinstance(found, Mapping):
            raise InputError(f"`launch` must give a dict or None, not {found!r}")
        for key in found or () if self.file.api else ():
            if key not in _KEYS:
                raise InputError(
                    f"`launch` gives {key!r}{suggestion(str(key), _KEYS)}, "
                    f"and its keys are {', '.join(_KEYS)}"
                )
        return None if found is None else dict(found)

    def variant(
        self,
        signature: Signature,
        configuration: Configuration,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
    ) -> Variant | None:
        """The tensors may have any strides, and may be stored in a narrower float."""
        if (settings := self.settings(signature, configuration)) is None:
            return None
        types = self.reference.output_types(signature)
        sources = self._sources(signature, types)
        copies, name = DenseCopies(), name_of(configuration)
        zeroed = range(len(types)) if self.zeroed is True else self.zeroed or ()
        starts = {i: inputs[source] for i, source in sources.items()} | dict.fromkeys(zeroed)
        if self.file.api is None:
            self.file.refuse_own_defines(configuration)
            if FLOAT64 in (x.dtype for x in (*signature.types, *types)):
                raise InputError(f"the portable dialect has no float64, as in {signature}")
            kept = [i for i in range(len(inputs)) if i not in sources.values()]
            numbers = {
                self.reference.name(i): x for i, x in enumerate(signature.inputs) if is_number(x)
            }
            return dialect_variant(
                name,
                self.file.path,
                [(inputs[i], signature.types[i].dtype) for i in kept],
                [(y, type_.dtype) for y, type_ in zip(outputs, types, strict=True)],
                settings,
                numbers | self.reference.attributes(signature),
                configuration,
                starts,
            )
        tensors: dict[str, Tensor] = {}
        for i, (y, type_) in enumerate(zip(outputs, types, strict=True)):
            tensors[f"out{i}"] = y = copies.output(y, type_.dtype)
            if i in starts:
                copies.start(y, starts[i])
        written = frozenset(tensors)
        replaced = {source: f"out{i}" for i, source in sources.items()}
        aliases: dict[str, str] = {}
        for i, (position, type_) in enumerate(signature.arrays.items()):
            own = self.reference.name(position)
            aliases[own] = replaced.get(i, f"{own} " if own in written else own)
            if i not in replaced:
                tensors[aliases[own]] = copies.input(inputs[i], type_.dtype)
        values = _values(settings, aliases, sorted(written, key=lambda x: int(x[3:])))
        variant = copies.around(
            name, self.native(settings, configuration, values, tensors, written)
        )
        variant.is_repeatable = not self.file.has_atomics
        return variant

    def native(
        self,
        settings: Mapping[str, Any],
        configuration: Configuration,
        values: Sequence[Any] = (),
        tensors: Mapping[str, Tensor] = {},
        written: frozenset[str] = frozenset(),
    ) -> NativeLaunch:
        api = self.file.api
        size = settings.get("group_size")
        workgroup = None if size is None and api == "vulkan" else extent_of("group_size", size)
        least = min([1, *(int(x.size) for x in tensors.values())])
        if (grid := grid_of(settings, workgroup, least)) is None:
            raise InputError("`launch` must give `groups` or `threads`")
        shared = [int(n) for n in np.ravel(settings.get("shared_bytes", [])).tolist()]
        if min(shared, default=0) < 0 or len(shared) > {"cuda": 1, "vulkan": 0}.get(
            str(api), math.inf
        ):
            raise InputError(
                f"`shared_bytes` cannot be {settings['shared_bytes']}: CUDA takes one size, and "
                "OpenCL one for each `__local` pointer. GLSL sizes its arrays with tunables"
            )
        macros = {**configuration, **checked_defines(settings.get("defines", {}))}
        return NativeLaunch(
            str(self.file.path),
            math.prod(grid),
            math.prod(workgroup or ()),
            dict(tensors),
            shared_bytes=sum(shared),
            program=self.file.program(macros, workgroup),
            grid=grid,
            workgroup=workgroup,
            values=tuple(values),
            written=written,
            local_bytes=tuple(shared) if api == "opencl" and any(shared) else (),
        )

    def _sources(self, signature: Signature, outputs: Sequence[TensorType]) -> dict[int, int]:
        """For each output that is updated in place, its input's place among the arrays."""
        arrays = signature.arrays
        named = [*self.in_place, *(() if isinstance(self.zeroed, bool) else self.zeroed)]
        if not all(0 <= position < len(outputs) for position in named):
            raise InputError(f"`zeroed` and `in_place` name {named} of {len(outputs)} output(s)")
        for i, source in self.in_place.items():
            if arrays.get(source) != outputs[i]:
                raise InputError(
                    f"output {i} is {outputs[i].dtype}[{format_shape(outputs[i].shape)}], so it "
                    f"cannot take the place of {self.reference.name(source)} in {signature}"
                )
        return {i: list(arrays).index(source) for i, source in self.in_place.items()}


def _values(
    settings: Mapping[str, Any], inputs: Mapping[str, str], outputs: Sequence[str]
) -> list[Any]:
    """The kernel's arguments in its order. `inputs` gives each input's tensor's name."""
    if "arguments" not in settings:
        buffers = dict.fromkeys([*inputs.values(), *outputs])
        return [*buffers, *(_value(x, {}, ()) for x in _listed(settings, "scalars"))]
    if "scalars" in settings:
        raise InputError("`launch` gives both `arguments` and `scalars`; list all in `arguments`")
    values = [_value(x, inputs, outputs) for x in _listed(settings, "arguments")]
    if missing := [y for y in outputs if y not in (x for x in values if isinstance(x, str))]:
        raise InputError(f"`arguments` lacks the output {missing[0]!r}")
    return values


def _listed(settings: Mapping[str, Any], key: str) -> Sequence[Any]:
    given = settings.get(key, ())
    if not isinstance(given, list | tuple | np.ndarray):
        raise InputError(f"`{key}` must be a list, not {given!r}")
    return list(given)


def _value(given: Any, inputs: Mapping[str, str], outputs: Sequence[str]) -> Any:
    if type(given).__name__ == "LocalMemory":  # pyopencl's
        return Local(given.size)
    if not isinstance(given, Placeholder | str):
        return given
    name = given.name if isinstance(given, Placeholder) else given
    if name in inputs:
        return inputs[name]
    if (found := re.fullmatch(r"out(?:put)?(\d*)", name)) and f"out{found[1] or 0}" in outputs:
        return f"out{found[1] or 0}"
    known = ", ".join([*inputs, *outputs]) or "none: put tensors in `arguments`"
    raise InputError(f"`launch` gives the tensor {name!r}, and it may give {known}")
