"""One version of a kernel's file, and what is known of it: what fails, and what is fastest."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpurt.backends.base import Replay
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.backends.gpu.launch import Variant
from gpurt.errors import DeviceError, Error, InputError
from gpurt.ir.types import DTYPES, FLOAT32, DType, TensorType
from gpurt.tensor.tensor import Tensor
from gpurt.user_kernels import jobs, tuning
from gpurt.user_kernels.cases import Case, Placeholder, Signature, generated, is_shape, split
from gpurt.user_kernels.checks import Checker
from gpurt.user_kernels.definition import Configuration, Definition, name_of
from gpurt.user_kernels.results import KernelValidation, Tuning
from gpurt.user_kernels.worker import COMPILING_SECONDS, worker_for

log = logging.getLogger("gpurt")


class _Recorded(NamedTuple):
    key: object
    job: jobs.Job
    replay: Replay


class Bench:
    """On one backend."""

    def __init__(self, definition: Definition, backend: str) -> None:
        self.definition, self.place = definition, jobs.Place(backend, definition.file.digest)
        self._own: GpuBackend | None = None  # for calls, whose recording belongs to its queue
        self._failed: set[str] = set()
        self._last: _Recorded | None = None

    def case(self, given: Any) -> Case:
        """A shape stands for random values, of the type that the kernel declares."""
        entries, attributes = split(given)
        shaped = {i: tuple(map(int, x)) for i, x in enumerate(entries) if is_shape(x)}
        blanks = [
            np.broadcast_to(np.float32(0), shaped[i]) if i in shaped else x
            for i, x in enumerate(entries)
        ]
        signature = Case.of(blanks, attributes).signature
        declared = self._declared_types(signature) if shaped else {}
        for i, shape in shaped.items():
            dtype = declared.get(self.definition.reference.name(i), FLOAT32)
            entries[i] = generated(TensorType(dtype, shape), self.definition.domain(i, dtype), i)
        case = Case.of(entries, attributes)
        try:
            self.definition.reference.output_types(case.signature, case.arrays)
        except InputError as error:
            advice = "; for indices, give arrays or `domains`" * isinstance(
                error.__cause__, IndexError
            )
            raise InputError(f"on {case.signature}, {error}{advice}") from error.__cause__
        return case._replace(is_random=len(shaped) == len(case.arrays))

    def _declared_types(self, signature: Signature) -> dict[str, DType]:
        """By the inputs' names, from the first configuration that compiles."""
        definition, worker = self.definition, worker_for(self.place.backend)
        names = [definition.reference.name(i) for i in signature.arrays]
        for configuration in definition.configurations() if definition.file.api else ():
            try:
                if (settings := definition.settings(signature, configuration)) is None:
                    continue
                launch = definition.native(settings, configuration)
                found = worker.call(COMPILING_SECONDS, jobs.parameters, self.place, launch)
            except Error:
                continue  # validation reports it
            values = (x for x in settings.get("arguments", names) if not _is_local(x))
            pairs = zip(values, (x for x in found if x.kind != "local"), strict=False)
            return {
                str(value): parameter.dtype
                for value, parameter in pairs
                if isinstance(value, Placeholder | str)
                and parameter.dtype is not None
                and parameter.dtype in DTYPES
            }
        return {}

    def validate(
        self, cases: Sequence[Case], quick: bool, sanitize: bool, timeout: float
    ) -> KernelValidation:
        validation = Checker(self.definition, self.place, timeout).validation(
            cases, quick, sanitize
        )
        self._failed.update(name_of(x.configuration) for x in validation.failures)
        if validation.failures:
            self._winners().forget(self._failed)
        self._last = None
        return validation

    def tune(self, cases: Sequence[Case], validation: KernelValidation, cache: str) -> Tuning:
        """A configuration that has failed on any case is timed on none."""
        winners, timings = self._winners(), []
        for case in {case.signature: case for case in cases}.values():
            own = (x for x in validation.outcomes if x.case == str(case.signature))
            passed = {
                name_of(x.configuration): x.configuration for x in own if x.status == "passed"
            }
            sound = [x for name, x in passed.items() if name not in self._failed]
            if found := tuning.timings(self.definition, self.place, case, sound, cache != "warm"):
                winners.keep(case.signature, found[0].configuration)
            timings += found
        self._last = None
        return Tuning(validation, cache, timings)

    def _winners(self) -> tuning.Winners:
        return tuning.Winners(self.definition, jobs.opened(self.place))

    def choose(
        self,
        signature: Signature,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        fixed: Configuration,
    ) -> tuple[dict[str, Any], Variant]:
        """The best configuration that can run, among those with the `fixed` values."""
        errors: list[Error] = []
        for configuration in self._best_first(signature, fixed):
            try:
                task = self.definition.variant(signature, configuration, inputs, outputs)
                if task is None:
                    continue
                jobs.compile_one(self.place, task)
            except (InputError, DeviceError) as error:
                errors.append(error)
                continue
            if task.name in self._failed:
                log.warning("%s runs as %s, which has failed", self.definition.file.name, task.name)
            return configuration, task
        raise errors[0] if errors else InputError(f"`launch` rules out all for {signature}")

    def _best_first(self, signature: Signature, fixed: Configuration) -> Iterator[dict[str, Any]]:
        listed = {name_of(x): x for x in self.definition.configurations()}
        winners = self._winners().nearest(signature) if len(listed) > 1 else ()
        ranked = ({**listed[name], **fixed} for name in (*winners, *listed) if name in listed)
        named = {name_of(x): x for x in ranked}
        return (named[name] for name in sorted(named, key=self._failed.__contains__))

    def call(self, case: Case, fixed: Configuration) -> list[np.ndarray]:
        backend = self._own = self._own or jobs.opened_anew(self.place)
        key = (repr(case.signature), name_of(fixed))
        backend.begin_run()
        if self._last is None or self._last.key != key:
            self._last = None  # its memory goes first
            self.definition.reference.output_types(case.signature, case.arrays)
            job = jobs.Job(*self.definition.tensors(backend.name, case.signature), [])
            _, task = self.choose(case.signature, job.inputs, job.outputs, fixed)
            jobs.house(backend, [task], job)
            self._last = _Recorded(key, job, backend.record([task]))
        _, job, replay = self._last
        for x, value in zip(job.inputs, case.arrays, strict=True):
            backend.write(x, value)
        replay()
        return [backend.read(y) for y in job.outputs]


def _is_local(value: Any) -> bool:
    return type(value).__name__ == "LocalMemory"
