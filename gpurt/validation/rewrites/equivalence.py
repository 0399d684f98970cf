"""Evaluates both sides of a region on the same values."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from gpurt.ir.graph import Node, Operand
from gpurt.ir.types import float_limits, is_float, is_narrow_float
from gpurt.validation.blocks import Block, over_blocks
from gpurt.validation.drift import in_fp32
from gpurt.validation.rewrites.regions import Region
from gpurt.validation.rounding.estimate import Arithmetic, Estimate
from gpurt.validation.rounding.rules import estimate
from gpurt.validation.rounding.undefined import overflows
from gpurt.validation.tolerance import Fault, compare

_Value = TypeVar("_Value")
_CLOSE = 1e-5  # of an element and a typical one. Sides that agree so well in fp32 need no bounds
_ARITHMETIC = Arithmetic(worst_case=True)


def difference(region: Region, values: Mapping[Operand, np.ndarray]) -> Fault | None:
    """None if rounding and intermediate overflow explain all."""
    with np.errstate(all="ignore"):
        if all(_are_close(*pair) for pair in _both(region, values, lambda x: x, in_fp32)):
            return None
        for old, new in _both(region, values, Estimate.exact, _estimated):
            allowed = old.widened(new.spread).unless(old.unspecified).unless(new.unspecified)
            if fault := compare(new.value, allowed).fault:
                return fault
    return None


def _both(
    region: Region,
    values: Mapping[Operand, np.ndarray],
    lift: Callable[[np.ndarray], _Value],
    apply: Callable[[Node, list[_Value]], Sequence[_Value]],
) -> list[tuple[_Value, _Value]]:
    known = {x: lift(value) for x, value in values.items()}

    def value_of(x: Operand) -> _Value:
        return known[x] if x.value is None else lift(x.value)

    pending = list(dict.fromkeys([*region.before, *region.after]))
    while pending:  # either side may need what the other makes of an input
        node = next(n for n in pending if all(x in known or x.is_constant for x in n.inputs))
        known.update(zip(node.outputs, apply(node, list(map(value_of, node.inputs))), strict=True))
        pending.remove(node)
    return [(value_of(old), value_of(new)) for old, new in region.results]


def _are_close(old: np.ndarray, new: np.ndarray) -> bool:
    if not is_float(old.dtype) or not old.size:
        return np.array_equal(old, new)
    sample = np.abs(old.flat[:: max(old.size // 1021, 1)].astype(np.float64))
    typical = float(np.median(np.where(sample < np.inf, sample, 0)))

    def agree(block: Block) -> bool:
        a, b = old[block], new[block]
        return np.array_equal(a, b) or np.allclose(a, b, _CLOSE, _CLOSE * typical, equal_nan=True)

    return all(over_blocks(agree, old))


def _estimated(node: Node, inputs: list[Estimate]) -> list[Estimate]:
    """As if each node's results were stored, since constants are folded so."""
    results = estimate(node.op, inputs, node.input_types, _ARITHMETIC)
    for position, (y, result) in enumerate(zip(node.outputs, results, strict=True)):
        if node.op.only_moves or not is_float(y.dtype):
            continue
        limits, sizes = float_limits(y.dtype), np.abs(result.value)
        too_large = (sizes + result.spread > float(limits.max)) & (sizes < np.inf)
        too_large |= overflows(node.op, inputs, result)
        if is_narrow_float(y.dtype):
            result = result.widened(float(limits.eps) * (sizes + float(limits.tiny)))
        results[position] = result.unless(too_large)
    return results
