"""Einstein summation, as views, sums and batched GEMMs."""

import math
import re
from collections import Counter
from collections.abc import Container, Sequence
from typing import NamedTuple

from gpurt.ir.dims import same
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Factor(NamedTuple):
    """An operand with a label for each axis."""

    x: Operand
    labels: Sequence[str]

    def sizes(self, labels: Sequence[str]) -> list[int]:
        return [self.x.shape[self.labels.index(label)] for label in labels]

    def arranged(self, b: Builder, labels: Sequence[str]) -> Operand:
        return b.transpose(self.x, [self.labels.index(label) for label in labels])


def einsum(b: Builder, equation: str, operands: Sequence[Operand]) -> Operand:
    """As numpy.einsum. The operands are multiplied from left to right."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(len(terms) == len(operands), f"{equation!r} does not have {len(operands)} operand(s)")
    factors = [_Factor(x, _labels(term, x.rank)) for term, x in zip(terms, operands, strict=True)]
    sizes: dict[str, int] = {}
    for x, labels in factors:
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.get(label, 1)
            require(
                same(known, 1) or size in (known, 1) or known == 1,
                f"{label!r} is both {known} and {size} long",
            )
            sizes[label] = size if same(known, 1) or known == 1 else known
    if not arrow:
        uses = Counter(filter(str.isalpha, left))
        right = "..." + "".join(sorted(label for label, count in uses.items() if count == 1))
    unnamed = sum(not label.isalpha() for label in sizes) if "..." in right else 0
    wanted = _labels(right, unnamed + sum(map(str.isalpha, right)))
    require(len(sizes.keys() & wanted) == len(wanted), f"{equation!r} has a bad output")

    result, *rest = (_simplified(b, factor) for factor in factors)
    for position, factor in enumerate(rest, start=1):
        later = {label for other in rest[position:] for label in other.labels}
        result = _product(b, result, factor, later.union(wanted))
    result = _summed(b, result, wanted)
    y = result.arranged(b, [label for label in wanted if label in result.labels])
    return b.reshape(y, [sizes[label] for label in wanted])


def _labels(term: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end, as broadcasting pairs them."""
    parts = _TERM.fullmatch(term)
    require(parts, f"cannot read the term {term!r}")
    before, ellipsis, after = parts.groups() if parts else ()
    unnamed = rank - len(before) - len(after)
    require(unnamed == 0 or (ellipsis and unnamed > 0), f"{term!r} does not fit {rank} axes")
    return [*before, *map(str, range(-unnamed, 0)), *after]


def _simplified(b: Builder, factor: _Factor) -> _Factor:
    """Without unit axes, which may broadcast, and with the diagonal for a label that repeats."""
    labels = [label for label, n in zip(factor.labels, factor.x.shape, strict=True) if n != 1]
    x = b.reshape(factor.x, [size for size in factor.x.shape if size != 1])
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others, size = [axis for axis in range(x.rank) if axis not in pair], x.shape[pair[0]]
        x = b.transpose(x, others + pair)
        x = b.reshape(x, (*x.shape[:-2], size * size))
        x = b.slice(x, {len(others): Range(0, size * (size + 1), size + 1)})
        labels = [*(labels[axis] for axis in others), repeated[0]]
    return _Factor(x, labels)


def _summed(b: Builder, factor: _Factor, needed: Container[str]) -> _Factor:
    axes = [axis for axis, label in enumerate(factor.labels) if label not in needed]
    kept = [label for label in factor.labels if label in needed]
    return _Factor(b.reduce("sum", factor.x, axes, keep_axes=False), kept)


def _product(b: Builder, left: _Factor, right: _Factor, needed: set[str]) -> _Factor:
    left = _summed(b, left, needed.union(right.labels))
    right = _summed(b, right, needed.union(left.labels))
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows, cols = ([label for label in f.labels if label not in shared] for f in (left, right))

    def matrices(factor: _Factor, down: list[str], across: list[str]) -> Operand:
        shape = [*factor.sizes(batch), *(math.prod(factor.sizes(g)) for g in (down, across))]
        return b.reshape(factor.arranged(b, batch + down + across), shape)

    pair = matrices(left, rows, inner), matrices(right, inner, cols)
    y = b.matmul(*pair) if inner else b.call("mul", *pair)
    return _Factor(b.reshape(y, left.sizes(batch + rows) + right.sizes(cols)), batch + rows + cols)
