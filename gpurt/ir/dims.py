"""Sizes that change from run to run. docs/internals/shapes.md has the rules for using them.

A Dim stands wherever a size does, and so is annotated as an int. Arithmetic keeps it symbolic.
Comparing it records a guard, and using it as a plain number pins it, so code that knows nothing of
Dims stays right. A choice made for speed must do neither: it asks the functions of this module.
"""

import contextlib
import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, TypeVar, cast

import numpy as np

from gpurt.ir import polynomials as poly
from gpurt.ir.polynomials import Interval, Polynomial

_T = TypeVar("_T")
Size = int | Polynomial  # a Dim without its size class, as it passes between plans

# The model's node that is being compiled, which new guards are blamed on.
BLAME = ContextVar[tuple[str, str]]("blame", default=("", ""))


class Guard(NamedTuple):
    """`expression relation 0` holds for every run of a plan."""

    expression: Polynomial
    relation: Literal["==", "!=", ">="]

    def __str__(self) -> str:
        left = tuple(term for term in self.expression if term[1] > 0)
        right = poly.add(left, self.expression, -1)
        return f"{poly.text(left)} {self.relation} {poly.text(right)}"


class SizeIsFixedError(Exception):
    """The model takes this way for only one value of a size, which had better be a plain int."""


class SizeClass:
    """The sizes that one plan serves: those within its bounds that pass its guards."""

    def __init__(self, bounds: Mapping[str, Interval], values: Mapping[str, int]) -> None:
        self.bounds = bounds
        self.values = values  # the example while it compiles, and then those of the latest run
        self.guards: dict[Guard, tuple[str, str]] = {}  # each with the node that needed it
        self.pins: dict[Polynomial, tuple[str, str]] = {}  # likewise, those used as plain numbers
        self.obstacle = ""  # why it has a single shape, if the compiler failed with Dims
        self.is_sealed = False  # its plan is complete, so Dims just answer with their values
        self._intervals: dict[Polynomial, Interval] = {}

    @property
    def varies(self) -> bool:
        return any(low < high for low, high in self.bounds.values())

    def fixing(self, names: Iterable[str], obstacle: str = "") -> "SizeClass":
        """To compile again, with those sizes as plain numbers. The guards so far led here."""
        fixed = {name: self.values[name] for name in names}
        other = SizeClass({**self.bounds, **{x: (n, n) for x, n in fixed.items()}}, self.values)
        other.guards, other.pins, other.obstacle = dict(self.guards), dict(self.pins), obstacle
        for name, value in fixed.items():
            difference = poly.add(poly.symbol(name), poly.number(-value))
            other.guards.setdefault(Guard(difference, "=="), BLAME.get())
        return other

    def dim(self, size: Size) -> int:
        """With plain ints for the names that have one value here."""
        if isinstance(size, int):
            return size
        return cast(int, poly.substituted(size, self._named, _DIM_OPS))

    def _named(self, name: str) -> int:
        low, high = self.bounds[name]
        return low if low == high else _made(self, poly.symbol(name))

    def interval(self, expression: Polynomial) -> Interval:
        if expression not in self._intervals:
            self._intervals[expression] = poly.interval(expression, self.bounds, self.interval)
        return self._intervals[expression]

    def value(self, expression: Polynomial) -> int:
        return cast(int, poly.substituted(expression, self.values.__getitem__))

    def is_zero(self, expression: Polynomial, pinning: bool = False) -> bool:
        truth = self.value(expression) == 0
        low, high = self.interval(expression)
        if low <= 0 <= high and low < high and not self.is_sealed:
            positive = expression if expression[0][1] > 0 else poly.add((), expression, -1)
            self.guards.setdefault(Guard(positive, "==" if truth else "!="), BLAME.get())
            (atom, *more), *others = (factors for factors, _ in expression if factors)
            if truth and not (pinning or more or others or atom.op):
                raise SizeIsFixedError(atom.name)
        return truth

    def is_natural(self, expression: Polynomial) -> bool:
        """Whether it is 0 or more."""
        truth = self.value(expression) >= 0
        low, high = self.interval(expression)
        if low < 0 <= high and not self.is_sealed:
            holding = expression if truth else poly.add(poly.number(-1), expression, -1)
            self.guards.setdefault(Guard(holding, ">="), BLAME.get())
        return truth

    def pin(self, expression: Polynomial) -> int:
        value = self.value(expression)
        if not self.is_sealed and self.interval(expression) != (value, value):
            self.is_zero(poly.add(expression, poly.number(-value)), pinning=True)
            self.pins.setdefault(expression, BLAME.get())
        return value

    def seal(self) -> None:
        self.is_sealed = True
        relations = [guard.relation for guard in self.guards]

        def conjunction(texts: list[str]) -> str:
            # In order, because an earlier guard may be what keeps a divisor from 0.
            return " and ".join(["True", *map("{} {} 0".format, texts, relations)])

        self._test = poly.evaluator([guard.expression for guard in self.guards], conjunction)

    @contextlib.contextmanager
    def at(self, values: Mapping[str, int] | None = None) -> Iterator[None]:
        """Dims answer for these sizes meanwhile, as in a run, and record nothing.

        The default is for timing: the bounds if they pass the guards so far, or else the example.
        """
        before = self.values, self.is_sealed
        if not self.is_sealed:
            self.seal()
            highest = {name: high for name, (_, high) in self.bounds.items()}
            values = values or (highest if self.admits(highest) else None)
        self.values = values or self.values
        try:
            yield
        finally:
            self.values, self.is_sealed = before

    def admits(self, values: Mapping[str, int]) -> bool:
        """Whether sizes within the bounds pass the guards."""
        return not self.guards or bool(self._test(values)[0])

    def first_failure(self, values: Mapping[str, int]) -> tuple[Guard, tuple[str, str]]:
        tests = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}
        return next(
            (guard, node)
            for guard, node in self.guards.items()
            if not tests[guard.relation](poly.substituted(guard.expression, values.get), 0)
        )

    def requires_equal(self, a: Polynomial, b: Polynomial) -> bool:
        return any(Guard(poly.add(*pair, -1), "==") in self.guards for pair in ((a, b), (b, a)))

    def describe_pins(self) -> list[str]:
        pins = [
            f"the {op_type} node {name!r} pins {poly.text(expression)}"
            for expression, (name, op_type) in self.pins.items()
        ]
        return [f"its plan serves one shape only ({self.obstacle})"] if self.obstacle else pins


def _operator(symbolic: Callable[..., Any] | None, plain: Callable[[Any, Any], Any]) -> Any:
    """`symbolic(size_class, a, b)` serves integers. Anything else gets the pinned value."""

    def method(self: "Dim", other: Any, reflected: bool = False) -> Any:
        if isinstance(other, Dim) and other.size_class is self.size_class:
            theirs = other.expression
        elif isinstance(other, int | np.integer | Dim):
            theirs = poly.number(int(other))
        elif isinstance(other, float | np.generic | np.ndarray):
            theirs = None
        else:
            return NotImplemented
        if symbolic is None or theirs is None:
            return plain(other, int(self)) if reflected else plain(int(self), other)
        pair = (theirs, self.expression) if reflected else (self.expression, theirs)
        return symbolic(self.size_class, *pair)

    return method, functools.partialmethod(method, reflected=True)


def _made(size_class: SizeClass, expression: Polynomial) -> int:
    value = poly.as_number(expression)
    return cast(int, Dim(size_class, expression)) if value is None else value


def _quotient(size_class: SizeClass, a: Polynomial, b: Polynomial) -> int:
    if size_class.is_zero(b):
        raise ZeroDivisionError("a size is divided by zero")
    return _made(size_class, poly.floor_divide(a, b))


def _remainder(size_class: SizeClass, a: Polynomial, b: Polynomial) -> int:
    return _made(size_class, a) - _made(size_class, b) * _quotient(size_class, a, b)


class Dim:
    """An integer expression over the model's named sizes."""

    __slots__ = ("expression", "size_class")
    __array_ufunc__ = None  # numpy's scalars then leave the arithmetic to this class

    def __init__(self, size_class: SizeClass, expression: Polynomial) -> None:
        self.size_class, self.expression = size_class, expression

    __add__, __radd__ = _operator(lambda s, a, b: _made(s, poly.add(a, b)), operator.add)
    __sub__, __rsub__ = _operator(lambda s, a, b: _made(s, poly.add(a, b, -1)), operator.sub)
    __mul__, __rmul__ = _operator(lambda s, a, b: _made(s, poly.multiply(a, b)), operator.mul)
    __floordiv__, __rfloordiv__ = _operator(_quotient, operator.floordiv)
    __mod__, __rmod__ = _operator(_remainder, operator.mod)
    __truediv__, __rtruediv__ = _operator(None, operator.truediv)
    __pow__, __rpow__ = _operator(None, operator.pow)
    __ge__, __le__ = _operator(lambda s, a, b: s.is_natural(poly.add(a, b, -1)), operator.ge)
    __lt__, __gt__ = _operator(lambda s, a, b: not s.is_natural(poly.add(a, b, -1)), operator.lt)
    __eq__ = _operator(lambda s, a, b: s.is_zero(poly.add(a, b, -1)), operator.eq)[0]

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    def __neg__(self) -> int:
        return cast(int, self * -1)

    def __abs__(self) -> int:
        return maximum(cast(int, self), -self)

    def __bool__(self) -> bool:
        return not self.size_class.is_zero(self.expression)

    def __index__(self) -> int:
        return self.size_class.pin(self.expression)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(int(self), dtype)

    def __hash__(self) -> int:
        """By structure and size class, so that no cache gives one plan another's guards."""
        return hash((id(self.size_class), self.expression))

    def __repr__(self) -> str:
        return poly.text(self.expression)

    def __format__(self, specification: str) -> str:
        """For messages. It pins nothing."""
        return format(self.size_class.value(self.expression), specification)


def size_of(x: int) -> Size:
    return x.expression if isinstance(x, Dim) else x


def interval(x: int) -> Interval:
    return x.size_class.interval(x.expression) if isinstance(x, Dim) else (x, x)


def bound(x: int) -> int:
    """No run of the plan has it larger."""
    return x.size_class.interval(x.expression)[1] if isinstance(x, Dim) else x


def same(a: int, b: int) -> bool:
    """Whether they are proven equal in every run."""
    difference = a - b
    return interval(difference) == (0, 0) if isinstance(difference, Dim) else difference == 0


def gcd(*values: int) -> int:
    """The largest number that is proven to divide them all."""
    if not any(isinstance(x, Dim) for x in values):
        return math.gcd(*values)
    terms = (x.expression if isinstance(x, Dim) else poly.number(x) for x in values)
    return math.gcd(*(coefficient for expression in terms for _, coefficient in expression))


def is_multiple(x: int, divisor: int) -> bool:
    """Whether that is proven."""
    return same(x % divisor, 0)


def _extreme(op: str, a: int, b: int) -> int:
    low, high = interval(a - b)
    if low >= 0 or high <= 0:
        return a if (low >= 0) == (op == "max") else b
    left, right = sorted(x.expression if isinstance(x, Dim) else poly.number(x) for x in (a, b))
    return _made(cast(Dim, a - b).size_class, poly.single(poly.Atom(op, "", left, right)))


maximum = functools.partial(_extreme, "max")  # as the builtins, without a guard
minimum = functools.partial(_extreme, "min")
_DIM_OPS = {"//": operator.floordiv, "max": maximum, "min": minimum}


def mapped(value: _T, function: Callable[[Dim], Any]) -> _T:
    """Replaces the Dims within tuples and dataclasses. What holds none stays the same object."""
    if type(value) is int:  # by far the commonest
        return value
    if isinstance(value, Dim):
        return cast(_T, function(value))
    if isinstance(value, tuple):
        items = [item if type(item) is int else mapped(item, function) for item in value]
        if all(map(operator.is_, items, value)):
            return value
        return cast(_T, getattr(type(value), "_make", tuple)(items))
    new = {}
    for name in _field_names(cast(type, type(value))):
        if (y := mapped(x := getattr(value, name), function)) is not x:
            new[name] = y
    return cast(_T, dataclasses.replace(cast(Any, value), **new)) if new else value


@functools.cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(x.name for x in dataclasses.fields(kind)) if dataclasses.is_dataclass(kind) else ()


def dims_in(value: object) -> list[Dim]:
    found: list[Dim] = []
    mapped(value, lambda dim: found.append(dim) or dim)  # type: ignore[func-returns-value]
    return found


def current(value: _T) -> _T:
    """With the sizes of the latest run. It records nothing, so it is not for the compiler."""
    return mapped(value, lambda dim: dim.size_class.value(dim.expression))


def at_bound(value: _T) -> _T:
    return mapped(value, lambda dim: bound(cast(int, dim)))


def part_way(value: _T, fraction: float) -> _T:
    """With each Dim that far from its lowest value to its highest, on a logarithmic scale."""

    def between(dim: Dim) -> int:
        low, high = (max(end, 1) for end in interval(cast(int, dim)))
        return round(float(low * (high / low) ** fraction))

    return mapped(value, between)
