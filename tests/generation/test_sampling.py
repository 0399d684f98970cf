"""The sampler draws from the distribution that its options describe."""

import numpy as np
import pytest

from gpurt import Session
from gpurt.generation.sampling import NO_TOKEN, Draws, Sampling, sample
from gpurt.generation.step import SAMPLER
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import INT64
from gpurt.ops.program import Computation, Program
from tests.support import compiles_slowly

SHARES = np.array([0.05, 0.4, 0, 0.1, 0.25, 0.2])
PROMPT = [5, 17, 80]


def drawn(backend, logits, **options):
    draws = Draws(Sampling(**options), list(range(len(logits))))
    feeds = {"logits": np.float32(logits)} | draws.feeds(0)
    inputs = [ValueInfo(name, x.dtype, x.shape) for name, x in feeds.items()]
    step = Computation(SAMPLER, tuple(feeds), ("token",), lambda b, x: [sample(b, *x)])
    program = Program(inputs, [ValueInfo("token", INT64, None)], {}, [step])
    return Session(program, [backend]).run(feeds)["token"][:, 0]


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"temperature": 0}, SHARES == 0.4),
        ({"temperature": 1}, SHARES),
        ({"temperature": 0.5}, SHARES**2),
        ({"temperature": 1, "top_k": 2}, SHARES * (SHARES >= 0.25)),
        ({"temperature": 1, "top_k": 1000}, SHARES),
        ({"temperature": 1, "top_p": 0.7}, SHARES * (SHARES >= 0.2)),
        ({"temperature": 1, "top_k": 3, "top_p": 0.7}, SHARES * (SHARES >= 0.25)),
    ],
    ids=lambda x: str(x) if isinstance(x, dict) else "",
)
def test_tokens_come_as_often_as_they_should(backend, options, weights):
    if compiles_slowly(backend):
        pytest.skip("the cases cover its kernels")
    with np.errstate(divide="ignore"):
        tokens = drawn(backend, np.tile(np.log(SHARES), (2000, 1)), **options)
    seen, expected = np.bincount(tokens, minlength=6) / 2000, weights / weights.sum()
    np.testing.assert_array_equal(seen > 0, expected > 0)
    np.testing.assert_allclose(seen, expected, atol=0.04)  # 3.6 standard deviations at most


@pytest.mark.parametrize("options", [{}, {"temperature": 1}, {"temperature": 1, "top_k": 2}])
def test_logits_that_are_not_finite_give_no_token(options):
    logits = [[0, np.nan, 1], [0, np.inf, 1], [-np.inf] * 3, [-np.inf, 0, -np.inf]]
    assert drawn("cpu", logits, **options).tolist() == [NO_TOKEN] * 3 + [1]


def test_a_seed_fixes_the_tokens(opened):
    generator, options = opened("plain"), {"max_new_tokens": 8, "temperature": 2}
    first, other, again = (list(generator.tokens(PROMPT, seed=n, **options)) for n in (1, 2, 1))
    assert first == again != other
    own, second = generator.batch([PROMPT] * 2, seed=1, **options)
    assert own == first != second
