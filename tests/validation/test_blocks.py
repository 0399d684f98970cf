import numpy as np
import pytest

from gpurt.ir.types import FLOAT32
from gpurt.ops.elementwise import Call, Input
from gpurt.validation import blocks
from gpurt.validation.rounding.estimate import Arithmetic, Estimate
from gpurt.validation.rounding.expressions import estimate_expression
from gpurt.validation.tolerance import compare, relative_error
from tests.support import normal


@pytest.mark.parametrize("shape", [(), (0, 9), (300_001,), (3, 70_001), (5, 7, 61, 97)])
@pytest.mark.parametrize("transposed", [False, True])
def test_blocks_cover_every_element_once(shape, transposed):
    visits = np.zeros(shape, int).T if transposed else np.zeros(shape, int)

    def visit(block):
        visits[block] += 1
        return visits[block].size

    assert max(blocks.over_blocks(visit, visits)) <= blocks._BLOCK_ELEMENTS
    assert (visits == 1).all()


def test_an_estimate_does_not_depend_on_the_size_of_its_blocks(monkeypatch):
    terms = (Input(FLOAT32, 0), Input(FLOAT32, 1), Call(FLOAT32, "add", (0, 1)))
    expression = (*terms, Call(FLOAT32, "exp", (2,)))
    inputs = [Estimate.exact(normal(7, 9, 5).T).widened(1e-3), Estimate.exact(normal(9, 1))]
    whole = estimate_expression(expression, inputs, Arithmetic())
    monkeypatch.setattr(blocks, "_BLOCK_ELEMENTS", 8)
    np.testing.assert_allclose(estimate_expression(expression, inputs, Arithmetic()), whole, 1e-12)


@pytest.mark.parametrize(("wrong", "kind"), [(9.0, "wrong value"), (np.nan, "NaN")])
def test_one_bad_element_in_the_last_block_is_found(wrong, kind):
    expected = normal(3, 70_001)
    actual = expected.copy()
    actual[2, -1] = wrong
    fault = compare(actual, Estimate.exact(expected)).fault
    assert (fault.kind, fault.index) == (kind, (2, 70_000))
    assert relative_error(actual, expected) > 1
