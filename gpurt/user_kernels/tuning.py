"""Times configurations, and keeps each case's winner in the cache."""

import math
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np

from gpurt.backends.base import Backend
from gpurt.backends.measurements import MeasurementFile, digest
from gpurt.user_kernels import jobs
from gpurt.user_kernels.cases import Case, Signature
from gpurt.user_kernels.definition import Definition, name_of
from gpurt.user_kernels.results import Timing
from gpurt.user_kernels.worker import COMPILING_SECONDS, worker_for


def timings(
    definition: Definition,
    place: jobs.Place,
    case: Case,
    configurations: Sequence[dict[str, Any]],
    flushed: bool,
) -> list[Timing]:
    """The fastest first. All must be able to run."""
    if not configurations:
        return []
    job = jobs.Job(*definition.tensors(place.backend, case.signature), case.arrays)
    tasks = [definition.variant(case.signature, x, *job[:2]) for x in configurations]
    worker = worker_for(place.backend)
    rounds = worker.call(COMPILING_SECONDS, jobs.timed, place, tasks, job, flushed) * 1e6
    least, low, median, high = np.quantile(rounds, [0, 0.25, 0.5, 0.75], axis=0).tolist()
    found = (
        Timing(configuration, str(case.signature), median[i], least[i], high[i] - low[i])
        for i, configuration in enumerate(configurations)
    )
    return sorted(found, key=lambda x: x.median_us)


def _is_entry(entry: Any) -> bool:
    sizes = (n for shape in entry["shapes"] for n in shape)
    texts = (entry["configuration"], entry["types"])
    return all(isinstance(x, str) for x in texts) and all(type(n) is int and n >= 0 for n in sizes)


class Winners:
    """They hold for one device, and for as long as the file, its headers and its tunables do."""

    def __init__(self, definition: Definition, backend: Backend) -> None:
        self._backend, self.file = backend, MeasurementFile("kernel-tunings", 1, _is_entry)
        tunables = {name: list(map(str, values)) for name, values in definition.tunables.items()}
        self._kernel = f"{definition.file.name} {digest(definition.file.digest, tunables)} "

    def keep(self, signature: Signature, configuration: dict[str, Any]) -> None:
        entry = {
            "configuration": name_of(configuration),
            "types": _types(signature),
            "shapes": [list(x.shape) for x in signature.types],
        }
        self.file.put(self._backend, f"{self._kernel}{signature}", entry)
        self.file.save()

    def forget(self, names: Container[str]) -> None:
        """A winner that has since failed must not serve later processes."""
        for key, entry in list(self.file.of(self._backend).items()):
            if key.startswith(self._kernel) and entry["configuration"] in names:
                self.file.put(self._backend, key, entry | {"configuration": ""})
        self.file.save()

    def nearest(self, signature: Signature) -> Iterator[str]:
        """The names of the winners of the cases with these types, the most alike in shape first."""
        entries = self.file.of(self._backend)
        own = {k: x for k, x in entries.items() if k.startswith(self._kernel)}

        def distance(key: str) -> tuple[bool, float]:
            pairs = zip(own[key]["shapes"], signature.types, strict=False)
            apart = sum(_apart(shape, x.shape) for shape, x in pairs)
            return key != f"{self._kernel}{signature}", apart

        alike = (key for key in own if own[key]["types"] == _types(signature))
        return (own[key]["configuration"] for key in sorted(alike, key=distance))


def _types(signature: Signature) -> str:
    return ", ".join(str(x.dtype) for x in signature.types)


def _apart(a: Sequence[int], b: Sequence[int]) -> float:
    """Of the last axes, and of all the others together."""
    sides = ((math.prod(x[:-1]), math.prod(x[-1:])) for x in (a, b))
    return sum(abs(math.log((1 + m) / (1 + n))) for m, n in zip(*sides, strict=True))
