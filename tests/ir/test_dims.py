"""Dims agree with plain integers wherever their guards hold."""

import itertools
import operator

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from gpurt.ir import dims, polynomials
from gpurt.ir.ranges import Range
from gpurt.ir.types import ceil_div

BOUNDS = {"a": (2, 9), "b": (3, 12)}
POINTS = [{"a": a, "b": b} for a, b in itertools.product(range(2, 10), range(3, 13))]
OPS = [
    *(getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "lt", "ge")),
    *(operator.ne, min, dims.maximum, dims.minimum, ceil_div),
]
TREES = st.recursive(
    st.sampled_from("ab") | st.integers(-5, 8),
    lambda parts: st.tuples(st.sampled_from(OPS), parts, parts),
    max_leaves=8,
)


def evaluated(tree, leaves):
    if isinstance(tree, tuple):
        return tree[0](*(evaluated(part, leaves) for part in tree[1:]))
    return leaves.get(tree, tree)


def symbols(values, bounds=BOUNDS):
    size_class = dims.SizeClass(bounds, values)
    return size_class, {name: size_class.dim(polynomials.symbol(name)) for name in values}


@settings(max_examples=400, deadline=None, derandomize=True)
@given(TREES, st.sampled_from(POINTS))
def test_a_result_and_its_bounds_hold_wherever_the_guards_do(tree, example):
    size_class, leaves = symbols(example)
    try:
        result = evaluated(tree, leaves)
    except (ZeroDivisionError, dims.SizeIsFixedError):
        assume(False)
    size_class.seal()
    assert size_class.admits(example)
    low, high = dims.interval(result)
    for point in filter(size_class.admits, POINTS):
        size_class.values = point
        assert low <= dims.current(result) == evaluated(tree, point) <= high


def test_the_spellings_of_one_size_meet_without_a_guard():
    size_class, leaves = symbols({"h": 300, "w": 200}, {"h": (257, 512), "w": (129, 256)})
    h, w = leaves.values()
    assert ceil_div(ceil_div(h, 2), 2) == ((h + 2 - 3) // 2 + 1 - 1) // 2 + 1
    assert (h - 2) * (w - 2) * 64 // (h - 2) == 64 * w - 128
    assert dims.interval(-h % 8) == (0, 7)
    assert dims.is_multiple(h + -h % 8, 4)
    assert not dims.is_multiple(h, 4)
    assert not size_class.guards


def test_a_plain_number_pins_and_a_message_does_not():
    size_class, leaves = symbols({"a": 5, "b": 7})
    assert f"{leaves['b']} {leaves['b']!r}" == "7 b"
    assert len(range(leaves["a"])) == 5
    size_class.seal()
    assert [size_class.admits({"a": a, "b": 3}) for a in (4, 5)] == [False, True]
    assert list(size_class.pins) == [polynomials.symbol("a")]


def test_a_models_names_never_become_source():
    name = "__import__('os').abort() or x"
    assert polynomials.evaluator([polynomials.symbol(name)])({name: 3}) == [3]


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_a_range_clamps_as_pythons_does(step):
    ends = [None, -99, -4, -1, 0, 2, 5, 2**63 - 1]
    for size, start, stop in itertools.product((0, 1, 5), ends, ends):
        own = Range.within(size, start, stop, step)
        assert list(range(size)[start:stop:step]) == list(range(own.start, own.stop, step))
        assert own.count == len(range(size)[start:stop:step])
