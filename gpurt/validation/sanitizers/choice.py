"""Which of the cases' tasks `check` gives to a sanitizer, which is too slow to take them all."""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from gpurt.backends.base import Backend
from gpurt.backends.gpu.launch import Variant
from gpurt.tensor.tensor import Tensor
from gpurt.validation.cases.case import Case
from gpurt.validation.check import arrange, tasks_of
from gpurt.validation.sanitizers.sanitizer import work_of

_SMALL_WORK = 300_000


class Candidate(NamedTuple):
    case: Case
    arrangement: str
    task: Variant
    inputs: list[Tensor]
    flops: int


def chosen(cases: Sequence[Case], backend: Backend, fewest: bool = False) -> Iterator[Candidate]:
    """The cheapest that together reach every file, variant and compiled-in switch.

    Unless `fewest`, the small dense ones too: their buffers end where a stray read begins.
    """
    reached: set[Hashable] = set()
    for one in sorted(_candidates(cases, backend), key=lambda x: work_of(x.task, x.flops)):
        paths = set(paths_of(one.task))
        if not fewest and one.arrangement == "dense" and work_of(one.task, one.flops) < _SMALL_WORK:
            paths.add((*one.task.kernel_files, *(x.shape for x in one.inputs)))
        if not paths <= reached:
            reached |= paths
            yield one


def _candidates(cases: Sequence[Case], backend: Backend) -> Iterator[Candidate]:
    for case in (case for case in cases if not case.is_long):
        node, _ = case.instantiate()
        for arrangement in case.arrangements:
            inputs, outputs = arrange(case, node, backend, arrangement)
            for task in tasks_of(case, node, backend, inputs, outputs):
                if isinstance(task, Variant):
                    yield Candidate(case, arrangement, task, inputs, node.flops)


def paths_of(task: Variant) -> Iterator[Hashable]:
    """Each kernel file, with each switch that is compiled into it."""
    for launch in task.launches:
        yield launch.file, "variant", re.sub(r"\d+", "", task.name)
        yield launch.file, "vectors", launch.vector > 1
        for name, value in launch.defines.items():
            if isinstance(value, bool) or (isinstance(value, str) and value.isidentifier()):
                yield launch.file, name, value
            elif isinstance(value, int):
                yield launch.file, name, value > 1
