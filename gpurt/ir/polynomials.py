"""Integer expressions over named sizes, in one canonical form, so that equal ones compare equal.

An expression is a polynomial in atoms. An atom is a name, or a floor division, a maximum or a
minimum that does not simplify.
"""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np


class Atom(NamedTuple):
    op: str  # "" for a name; or "//", "max" or "min"
    name: str = ""
    left: "Polynomial" = ()
    right: "Polynomial" = ()


Term = tuple[tuple[Atom, ...], int]  # sorted factors, and a coefficient
Polynomial = tuple[Term, ...]  # the terms of the highest degree first
Interval = tuple[int, int]  # both ends included

_MOST_TABULATED = 1 << 14
_OPS: dict[str, Callable[[Any, Any], Any]] = {"//": int.__floordiv__, "max": max, "min": min}
_ARRAY_OPS: dict[str, Any] = {"//": np.floor_divide, "max": np.maximum, "min": np.minimum}


def _collected(terms: Iterable[Term]) -> Polynomial:
    sums: dict[tuple[Atom, ...], int] = {}
    for factors, coefficient in terms:
        sums[factors] = sums.get(factors, 0) + coefficient
    kept = (term for term in sums.items() if term[1])
    return tuple(sorted(kept, key=lambda term: (len(term[0]), term[0]), reverse=True))


def number(value: int) -> Polynomial:
    return (((), value),) if value else ()


def single(atom: Atom) -> Polynomial:
    return (((atom,), 1),)


def symbol(name: str) -> Polynomial:
    return single(Atom("", name))


def as_number(a: Polynomial) -> int | None:
    return 0 if not a else None if a[0][0] else a[0][1]


@functools.lru_cache(maxsize=4096)
def add(a: Polynomial, b: Polynomial, times: int = 1) -> Polynomial:
    return _collected([*a, *((factors, times * coefficient) for factors, coefficient in b)])


@functools.lru_cache(maxsize=4096)
def multiply(a: Polynomial, b: Polynomial) -> Polynomial:
    return _collected((tuple(sorted(f + g)), c * d) for f, c in a for g, d in b)


def exact_quotient(a: Polynomial, b: Polynomial) -> Polynomial | None:
    """None unless b divides a as a polynomial."""
    quotient: Polynomial = ()
    while a:
        own, needed = Counter(a[0][0]), Counter(b[0][0])
        if needed - own or a[0][1] % b[0][1]:
            return None
        term = ((tuple(sorted((own - needed).elements())), a[0][1] // b[0][1]),)
        quotient, a = add(quotient, term), add(a, multiply(term, b), -1)
    return quotient


@functools.lru_cache(maxsize=4096)
def floor_divide(a: Polynomial, b: Polynomial) -> Polynomial:
    divisor = as_number(b)
    if divisor is None:
        quotient = exact_quotient(a, b)
        return single(Atom("//", "", a, b)) if quotient is None else quotient
    if divisor < 0:
        return floor_divide(add((), a, -1), number(-divisor))
    whole = _collected((f, c // divisor) for f, c in a if not f or c % divisor == 0)
    rest = add(a, whole, -divisor)
    if as_number(rest) is not None:
        return whole
    if rest[0][1] < 0:  # so that both spellings of a division that rounds up meet
        return add(whole, floor_divide(add(number(divisor - 1), rest, -1), b), -1)
    if (common := math.gcd(divisor, *(c for f, c in rest if f))) > 1:
        reduced = _collected((f, c // common) for f, c in rest)
        return add(whole, floor_divide(reduced, number(divisor // common)))
    for factors, coefficient in rest:  # (x // m + y) // n is (x + m * y) // (m * n)
        inner = factors[0] if len(factors) == coefficient == 1 else Atom("")
        if inner.op == "//" and (m := as_number(inner.right)):
            joined = add(inner.left, add(rest, single(inner), -1), m)
            return add(whole, floor_divide(joined, number(m * divisor)))
    return add(whole, single(Atom("//", "", rest, b)))


@functools.lru_cache(maxsize=4096)
def names(a: Polynomial) -> frozenset[str]:
    atoms = (atom for factors, _ in a for atom in factors)
    return frozenset().union(*(names(x.left) | names(x.right) if x.op else {x.name} for x in atoms))


def substituted(a: Polynomial, leaf: Callable[[str], Any], ops: Mapping[str, Any] = _OPS) -> Any:
    """Its value, in whatever type `leaf` gives for each name."""
    total = 0
    for factors, term in a:
        for op, name, left, right in factors:
            if op:
                term = term * ops[op](substituted(left, leaf, ops), substituted(right, leaf, ops))
            else:
                term = term * leaf(name)
        total = total + term
    return total


def interval(
    a: Polynomial, bounds: Mapping[str, Interval], of: Callable[..., Interval]
) -> Interval:
    """It holds every value that `a` can take. `of` gives the same for a part of it."""
    atoms = {atom: _atom_interval(atom, bounds, of) for factors, _ in a for atom in factors}
    if all(c > 0 for f, c in a if f) and all(low >= 0 for low, _ in atoms.values()):
        low, high = (sum(c * math.prod(atoms[x][i] for x in f) for f, c in a) for i in (0, 1))
        return low, high
    (name, *others) = names(a)
    first, last = bounds[name]
    if not others and last - first < _MOST_TABULATED:  # exact, where terms cancel as in x % 8
        with np.errstate(divide="ignore"):
            values = substituted(a, lambda _: np.arange(first, last + 1), _ARRAY_OPS)
        return int(values.min()), int(values.max())
    # Counted from its lowest value, no atom is negative, and so each term is monotonic.
    shifted: Polynomial = ()
    for factors, coefficient in a:
        parts = (add(single(atom), number(atoms[atom][0])) for atom in factors)
        shifted = add(shifted, functools.reduce(multiply, parts, number(coefficient)))
    base = sum(c for f, c in shifted if not f)
    reaches = [c * math.prod(atoms[x][1] - atoms[x][0] for x in f) for f, c in shifted if f]
    return base + sum(r for r in reaches if r < 0), base + sum(r for r in reaches if r > 0)


def _atom_interval(
    x: Atom, bounds: Mapping[str, Interval], of: Callable[..., Interval]
) -> Interval:
    if not x.op:
        return bounds[x.name]
    left, right = of(x.left), of(x.right)
    if x.op == "//" and right[0] <= 0 <= right[1]:
        return -max(map(abs, left)), max(map(abs, left))
    corners = [_OPS[x.op](*pair) for pair in itertools.product(left, right)]
    return min(corners), max(corners)


def text(a: Polynomial, spell: Callable[[Atom], str] | None = None) -> str:
    """In Python's syntax."""
    terms = []
    for factors, c in a:
        parts = [str(abs(c))] * (abs(c) != 1 or not factors) + list(map(spell or _spelled, factors))
        terms.append(f"{'-' if c < 0 else '+'} {' * '.join(parts)}")
    return " ".join(terms).removeprefix("+ ") or "0"


def _spelled(x: Atom, spell: Callable[[Atom], str] | None = None) -> str:
    if not x.op:
        return x.name
    left, right = text(x.left, spell), text(x.right, spell)
    if x.op != "//":
        return f"{x.op}({left}, {right})"
    return "({} // {})".format(*(f"({part})" if " " in part else part for part in (left, right)))


def evaluator(
    expressions: Sequence[Polynomial], template: Callable[[list[str]], str] = ", ".join
) -> Callable[[Mapping[str, int]], Any]:
    """One function for them all, which computes each atom once and gives a list."""
    variables: dict[Atom, str] = {}
    listed: list[str] = []  # a model's names never become source

    def spell(x: Atom) -> str:
        if x in variables:
            return variables[x]
        if not x.op:
            listed.append(x.name)
        code = _spelled(x, spell) if x.op else f"values[listed[{len(listed) - 1}]]"
        variables[x] = f"v{len(variables)}"
        return f"({variables[x]} := {code})"

    body = template([text(expression, spell) for expression in expressions])
    return eval(f"lambda values: [{body}]", {"listed": listed})  # type: ignore[no-any-return]
