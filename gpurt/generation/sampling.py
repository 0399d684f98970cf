"""Chooses the next token on the device. The host only draws one uniform number for it."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt.errors import InputError
from gpurt.ir.graph import Operand, ValueInfo
from gpurt.ir.types import FLOAT32, INT32
from gpurt.ops.builder import Builder
from gpurt.ops.indexing import gather
from gpurt.ops.ordering import arg_reduce, sort
from gpurt.ops.ranges import positions
from gpurt.ops.scan import scan

NO_TOKEN = -1  # stands for logits that are not finite
_FEW = 64  # a top_k up to this sorts no more than these
_UNIFORM_STEPS = 1 << 23

# Their shapes choose the plan: an input with no rows is switched off.
INPUTS = [
    ValueInfo("sampling", FLOAT32, (None, 4)),  # 1 / temperature, top_k, top_p, a uniform number
    ValueInfo("sorts few", FLOAT32, (None, 0)),
    ValueInfo("sorts all", FLOAT32, (None, 0)),
]


def check_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of {least} or more, got {value!r}")


@dataclass(frozen=True)
class Sampling:
    temperature: float = 0
    top_k: int | None = None
    top_p: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        temperature, top_p = self.temperature, self.top_p
        if not (isinstance(temperature, numbers.Real) and 0 <= temperature < math.inf):
            raise InputError(f"temperature must be 0 or more, got {temperature!r}")
        if top_p is not None and not (isinstance(top_p, numbers.Real) and 0 < top_p <= 1):
            raise InputError(f"top_p must be above 0 and at most 1, got {top_p!r}")
        if self.top_k is not None:
            check_count("top_k", self.top_k, 1)
        check_count("seed", self.seed, 0)


class Draws:
    """The inputs that choose each token of some items. An item's numbers are its own."""

    def __init__(self, sampling: Sampling, items: list[int]) -> None:
        temperature, top_k, top_p = sampling.temperature, sampling.top_k, sampling.top_p or 1
        items = items if temperature else []
        few = bool(items) and top_k is not None and top_k <= _FEW
        every = bool(items) and not few and (top_k is not None or top_p < 1)
        self._switches = {
            x.name: np.empty((int(is_on), 0), FLOAT32)
            for x, is_on in zip(INPUTS[1:], (few, every), strict=True)
        }
        row = 1 / max(temperature, 1e-30), min(top_k or 2**31, 2**31), max(top_p, 1e-30), 0
        self._settings = np.tile(np.array(row, FLOAT32), (len(items), 1))
        self._streams = [np.random.default_rng([sampling.seed, item]) for item in items]
        self._drawn: list[list[float]] = []

    def feeds(self, index: int) -> dict[str, np.ndarray]:
        settings = self._settings
        if self._streams:
            while len(self._drawn) <= index:
                self._drawn.append([stream.random() for stream in self._streams])
            settings = settings.copy()
            settings[:, 3] = np.floor(np.multiply(self._drawn[index], _UNIFORM_STEPS))
        return {INPUTS[0].name: settings, **self._switches}


def sample(b: Builder, logits: Operand, settings: Operand, few: Operand, every: Operand) -> Operand:
    """From fp32 logits of [batch, vocabulary] to tokens of [batch, 1]."""
    if few.shape[0] or every.shape[0]:
        kept = min(_FEW, logits.shape[1]) if few.shape[0] else None
        ordered, order = sort(b, logits, descending=True, kept=kept)
        best = b.slice(ordered, {1: range(1)})
        token = gather(b, order, _drawn(b, ordered, best, settings, True), 1, batch_axes=1)
    else:
        token = arg_reduce(b, "max", logits, 1, keep_axis=True)
        best = gather(b, logits, token, 1, batch_axes=1)
        if settings.shape[0]:
            token = _drawn(b, logits, best, settings, False)
    return b.call("where", b.call("less", b.call("abs", best), math.inf), token, NO_TOKEN)


def _drawn(b: Builder, x: Operand, best: Operand, settings: Operand, is_sorted: bool) -> Operand:
    """The first position at which the running sum of the weights passes the uniform number."""
    sharpness, top_k, top_p, uniform = (b.slice(settings, {1: range(i, i + 1)}) for i in range(4))
    size = x.shape[1]
    weights = b.call("exp", b.call("mul", b.call("sub", x, best), sharpness))
    if is_sorted:
        is_kept = b.call("less", positions(b, size, dtype=FLOAT32), top_k)
        weights = b.call("where", is_kept, weights, 0)
    sums = scan(b, "sum", weights, 1)
    total = b.slice(sums, {1: range(size - 1, size)})
    if is_sorted:  # the fewest tokens that together reach top_p
        is_kept = b.call("less", b.call("sub", sums, weights), b.call("mul", top_p, total))
        total = b.reduce("max", b.call("where", is_kept, sums, 0), [1])
    target = b.call("mul", b.call("div", uniform, _UNIFORM_STEPS), total)
    passes = b.call("bit_and", b.call("less", target, sums), b.call("less", 0, weights))
    return arg_reduce(b, "max", b.cast(passes, INT32), 1, keep_axis=True)
