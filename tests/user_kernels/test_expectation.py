"""The derived tolerance, on kernels that numpy imitates in fp32, one term after another."""

import numpy as np
import pytest

from gpurt.user_kernels.cases import Case, domain_of
from gpurt.user_kernels.checks import judged_values
from gpurt.user_kernels.expectation import Expectation
from gpurt.user_kernels.reference import Reference
from gpurt.validation.families.trials import first_fault
from gpurt.validation.families.values import NOT_FINITE
from tests.support import normal


def total(x):
    return x.cumsum(-1)[..., -1:]


def norm(x, gain):
    return gain * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def norm_in_order(x, gain, epsilon=1e-5, in_one_pass=False):
    mean = total(x) / x.shape[-1]
    squares = x * x - mean * mean if in_one_pass else (x - mean) ** 2
    return gain * (x - mean) / np.sqrt(total(squares) / x.shape[-1] + epsilon)


def gelu(x, scale=1):
    return x / 2 * (1 + scale * np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def rotary(x, dtype=np.float64, base=1e4):
    angles = np.arange(len(x), dtype=dtype)[:, None] * base ** -np.linspace(0, 1, 8, dtype=dtype)
    return x * np.cos(angles) + x[:, ::-1] * np.sin(angles)


def gemm(a, b):
    return total(a[:, None] * b.T)[..., 0]


def softplus(x, linear_from=20):
    return np.where(x > linear_from, x, np.log(1 + np.exp(x)))


def log_sum_exp(x, top):
    return top + np.log(total(np.exp(x - top)))


ROWS = [(4, 768), (768,)]
# The shapes, the reference, a sound kernel, a wrong one, and the family that shows its bug.
KERNELS = {
    "a norm": (ROWS, norm, norm_in_order, lambda *x: norm_in_order(*x, 1e-6), "tiny values"),
    "a reference that takes plain arrays": (
        ROWS,
        lambda *x: norm(*(np.asarray(y, float) for y in x)).astype(np.float32),
        norm_in_order,
        lambda *x: norm_in_order(*x, in_one_pass=True),
        "large offsets",
    ),
    "a tanh that is one unit short of 1": (
        [(500,)],
        gelu,
        lambda x: gelu(x, 1 - 2**-24),
        lambda x: gelu(x, 1 - 2**-14),
        None,
    ),
    "a table of angles": (
        [(512, 8)],
        rotary,
        lambda x: rotary(x, np.float32),
        lambda x: rotary(x, np.float32, 1.01e4),
        None,
    ),
    "a long sum": (
        [(5, 8192), (8192, 3)],
        lambda a, b: a @ b,
        gemm,
        lambda a, b: gemm(a.astype(np.float16).astype(np.float32), b),
        None,
    ),
    "an early threshold": (
        [(999,)],
        lambda x: np.logaddexp(x, 0),
        softplus,
        lambda x: softplus(x, 5),
        "mixed magnitudes",
    ),
    "a reference that overflows": (
        [(8, 300)],
        lambda x: np.log(np.exp(x).sum(-1, keepdims=True)),
        lambda x: log_sum_exp(x, x.max(-1, keepdims=True)),
        lambda x: log_sum_exp(x[:, 1:], x.max(-1, keepdims=True)),
        None,
    ),
    "log for log1p": (
        [(500,)],
        lambda x: np.log1p(abs(x)),
        lambda x: np.log(1 + abs(x)),
        lambda x: np.log(1.0001 + abs(x)),
        None,
    ),
    "the end of a row": (
        [(3, 3000)],
        lambda x: x.max(-1),
        lambda x: x.max(-1),
        lambda x: x[:, :-1].max(-1),
        "rising values",
    ),
    "a rounding": ([(500,)], np.rint, np.rint, lambda x: np.floor(x + 0.5), "ties"),
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_sound_kernel_passes_every_family_and_a_wrong_one_does_not(name):
    shapes, reference, sound, wrong, family = KERNELS[name]
    arrays = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    case = Case.of(arrays, {})._replace(is_random=True)
    expectation = Expectation(Reference(reference, None, []), case, None)
    shown = []
    for own, values, expected in judged_values(
        case, expectation, [domain_of(x.dtype, ...) for x in arrays]
    ):
        if own not in NOT_FINITE:
            with np.errstate(all="ignore"):
                assert first_fault([sound(*values)], expected) is None, own
                shown += [own] if first_fault([wrong(*values)], expected) else []
    assert family in shown
    assert family is None or None not in shown
