"""Compares kernel variants within their whole plan, where caches and clocks are a real run's."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from gpurt.backends.base import Backend, Replay, Task
from gpurt.compiler.plan import Plan, Step, Transfer
from gpurt.compiler.tuning.timing import harmless_array, memory_for, memory_restored

_SECONDS = 0.15  # for each side of a comparison
_FEWEST_ROUNDS, _MOST_ROUNDS = 4, 40
_REST = 2  # of a run's time
_STANDARD_ERRORS = 2.5  # a smaller gain may be noise

Choices = Mapping[Step, Task]  # the other steps keep their own tasks
IsFaster = Callable[[Choices, Choices], bool]


@contextlib.contextmanager
def rehearsal(plan: Plan, backend: Backend, candidates: Sequence[Task]) -> Iterator[IsFaster]:
    """Yields whether the backend's steps are clearly faster with some choices than with others.

    The plan's tensors borrow an arena meanwhile, and have no memory again afterwards.
    """
    places = [i for i, x in enumerate(plan.steps) if x.launcher is backend]
    steps, index = [plan.steps[i] for i in places], {place: i for i, place in enumerate(places)}
    overlaps = plan.executor == "parallel"
    after = [[index[i] for i in step.after if i in index] for step in steps] if overlaps else None
    tensors = [x for step in steps for x in (*step.inputs, *step.outputs, *step.task.scratch)]
    tensors += [root for task in candidates for root in task.scratch]
    # Steps overwrite the inputs, and a GPU's clock depends on the values that it works on.
    fed = [x.root for x in plan.inputs.values()]
    fed += [x.root for step in plan.steps if isinstance(step.task, Transfer) for x in step.outputs]
    housed = {
        root: at for root, at in plan.memory.addresses.items() if root.backend == backend.name
    }
    fed = [root for root in fed if root in housed and root.nbytes]

    with plan.size_class.at(), memory_restored([*tensors, *housed]):
        arena = list(map(backend.allocate, plan.memory.buffer_bytes.get(backend.name, ())))
        for root, address in housed.items():
            root.buffer, root.start = arena[address.buffer], address.start
        kept = {root: backend.allocate(root.nbytes) for root in fed}
        for root, buffer in kept.items():
            values = harmless_array(root.dtype, root.nbytes // root.dtype.itemsize)
            backend.write_bytes(buffer, 0, values.view(np.uint8))

        def timed(replay: Replay, rest: float = 0) -> float:
            time.sleep(rest)
            for root, buffer in kept.items():
                backend.copy_bytes(buffer, 0, root.buffer, root.start, root.nbytes)
            return backend.time(replay)

        def gains(replays: Sequence[Replay], rounds: int, rest: float) -> Iterator[float]:
            for turn in range(rounds):
                order = (0, 1) if turn % 2 else (1, 0)  # so that a drift falls on both alike
                times = {side: timed(replays[side], rest) for side in order}
                yield times[1] - times[0]

        def is_faster(new: Choices, old: Choices) -> bool:
            replays = [backend.record([x.get(s, s.task) for s in steps], after) for x in (new, old)]
            seconds = min(map(timed, replays))
            rounds = min(max(int(_SECONDS / max(seconds, 1e-9)), _FEWEST_ROUNDS), _MOST_ROUNDS)
            if not is_clear(list(gains(replays, rounds, 0))):
                return False
            # Runs that follow at once hold a GPU at its power limit, where other tiles may win.
            rest = min(_REST * seconds, _SECONDS)
            return not backend.info.is_gpu or statistics.median(gains(replays, rounds, rest)) > 0

        with memory_for(backend, tensors):
            yield is_faster


def is_clear(gains: Sequence[float]) -> bool:
    """By the median and the spread around it, which a few disturbed runs do not move."""
    middle = statistics.median(gains)
    deviation = 1.48 * statistics.median(abs(gain - middle) for gain in gains)
    return bool(middle > _STANDARD_ERRORS * 1.25 * deviation / len(gains) ** 0.5)
