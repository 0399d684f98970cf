"""What steps, transfers and whole plans cost, measured once and then kept in the cache."""

import bisect
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from gpurt.backends.base import Backend
from gpurt.backends.measurements import MeasurementFile, digest, stored_name
from gpurt.compiler.plan import Plan, Step
from gpurt.compiler.tuning.timing import time_download, time_step, time_upload

Points = list[list[Any]]  # of [size, seconds], by size
# The seconds that a run of each plan takes. The runtime provides it, as it has the executors.
Race = Callable[[Sequence[Plan]], list[float]]

_WIDEST_GAP = 4  # the ratio of two sizes between which times are interpolated
_NEAR = 1.2  # the ratio of sizes within which one time is scaled
_CLEAR_WIN = 0.97  # a mixed plan must beat the others by more than noise


class Costs:
    def __init__(self, race: Race) -> None:
        self._race = race
        self.file = MeasurementFile("timings", 1, _are_points)

    def of_steps(self, steps: Sequence[Step]) -> list[float]:
        """Of steps that are no transfers."""
        unknown = [
            step for step in steps if self._known(step.backend, *_kind_and_size(step)) is None
        ]
        for backend in dict.fromkeys(step.backend for step in unknown):
            backend.prepare([step.task for step in unknown if step.backend is backend])
        return [
            self._seconds(step.backend, *_kind_and_size(step), functools.partial(time_step, step))
            for step in steps
        ]

    def of_upload(self, backend: Backend, nbytes: int) -> float:
        nbytes = max(nbytes, 1)
        return self._seconds(backend, "upload", nbytes, lambda: time_upload(backend, nbytes))

    def of_download(self, backend: Backend, nbytes: int) -> float:
        nbytes = max(nbytes, 1)
        return self._seconds(backend, "download", nbytes, lambda: time_download(backend, nbytes))

    def fastest(self, plans: Sequence[Plan]) -> Plan:
        """Sums of steps miss what backends cost each other, so close rivals are run in full."""
        if len(plans) == 1:
            return plans[0]
        backend, keys = next(iter(plans[0].backends.values())), list(map(_plan_key, plans))
        if not all(key in self.file.of(backend) for key in keys):
            for key, measured in zip(keys, self._race(plans), strict=True):
                self.file.put(backend, key, [[1, measured]])

        def handicapped(position: int) -> float:
            seconds: float = self.file.of(backend)[keys[position]][0][1]
            is_mixed = len({step.backend for step in plans[position].steps}) > 1
            return seconds if is_mixed else seconds * _CLEAR_WIN

        return plans[min(range(len(plans)), key=handicapped)]

    def _known(self, backend: Backend, kind: str, size: int) -> float | None:
        return interpolate(self.file.of(backend).get(kind, []), size)

    def _seconds(
        self, backend: Backend, kind: str, size: int, measure: Callable[[], float]
    ) -> float:
        seconds = self._known(backend, kind, size)
        if seconds is None:
            seconds, points = measure(), self.file.of(backend).get(kind, [])
            self.file.put(backend, kind, sorted([*points, [size, seconds]]))
        return seconds


def interpolate(points: Points, size: int) -> float | None:
    """None if no measured size is close enough to tell."""
    above = bisect.bisect_left(points, size, key=lambda point: point[0])
    if 0 < above < len(points):
        (low, low_seconds), (high, high_seconds) = points[above - 1 : above + 1]
        if high <= _WIDEST_GAP * low:
            return float(low_seconds + (high_seconds - low_seconds) * (size - low) / (high - low))
    for near, seconds in sorted(points, key=lambda point: abs(point[0] - size))[:1]:
        if max(near, size) <= _NEAR * min(near, size):
            return float(seconds * size / near)
    return None


def _kind_and_size(step: Step) -> tuple[str, int]:
    """Steps of one kind differ in size only: a depthwise conv tells nothing of a dense one."""
    with step.size_class.at():  # as it is timed
        node = step.in_latest_run().node
    details = digest(node.op, node.op.reduction_length(*node.input_types), step.task.kernel_files)
    return f"{step.op} {step.outputs[0].dtype} {details}", max(node.flops + node.nbytes, 1)


def _plan_key(plan: Plan) -> str:
    steps = [
        (step.backend.info, stored_name(step.task.name), _kind_and_size(step), sorted(step.after))
        for step in plan.steps
    ]
    return f"plan {digest(plan.executor, steps)}"


def _are_points(points: Any) -> bool:
    in_range = all(size >= 1 and 0 <= seconds < math.inf for size, seconds in points)
    return bool(points) and in_range and points == sorted(points)
