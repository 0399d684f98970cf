"""The prelude's own maths functions, over the whole range of floats."""

import numpy as np
import pytest
import scipy.special

import gpurt
from tests.support import require_backend

NAMES = "exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
UNARY = {name: getattr(np, name) for name in NAMES.split()} | {"erf": scipy.special.erf}
EDGES = np.array([0, 0.5, 1, 2, 3, 10, 88.5, 89.2, 1e30, np.inf, np.nan])
SIZES = np.concatenate([np.geomspace(1e-20, 1e38, 2000), np.linspace(0, 12, 2000), EDGES])


def assert_within(ulps, functions, *arguments):
    b = gpurt.GraphBuilder()
    feeds = {f"x{i}": np.asarray(x, np.float32) for i, x in enumerate(arguments)}
    inputs = [b.input(name, x.shape) for name, x in feeds.items()]
    graph = b.build({name: b.elementwise(name, *inputs) for name in functions})
    outputs = gpurt.Session(graph, [require_backend("vulkan")]).run(feeds)
    limits = np.finfo(np.float32)
    for name, function in functions.items():
        with np.errstate(all="ignore"):
            expected = function(*(x.astype(np.float64) for x in feeds.values())).astype(np.float32)
        np.testing.assert_allclose(
            outputs[name], expected, ulps * limits.eps, limits.tiny, err_msg=name
        )


def test_functions_of_one_argument():
    assert_within(8, UNARY, [*SIZES, *-SIZES])


def test_division_and_remainders_are_exact():
    a, b = np.random.default_rng(0).choice(
        [*SIZES[500:1200], *SIZES[1990:2000], *-SIZES[2000:]], (2, 20000)
    )
    assert_within(0, {"div": np.divide, "rem": np.fmod}, a, b)


@pytest.mark.parametrize("sign", [1, -1])
def test_powers_at_the_edges(sign):
    bases = np.array([0, 0.5, 1, 2, 3, 10, np.inf, np.nan])
    exponents = np.array([0, 0.5, 1, 4, 5, 17, np.inf, np.nan])
    assert_within(32, {"pow": np.power}, *np.meshgrid(sign * bases, [*exponents, *-exponents]))
