"""A sample of tests/differential."""

from collections import Counter

import numpy as np
import pytest

from gpurt.compiler.rewrites import find_attention, fold_batch_norm
from gpurt.frontends.onnx import qdq
from tests.differential import models, quantized, transformers
from tests.differential.comparison import compare
from tests.differential.convolutions import batch_norm
from tests.support import compiles_slowly


def test_every_rewrite_fires_and_keeps_its_values():
    outcomes = [compare(seed, "cpu") for seed in range(15 * len(models.PATTERNS))]
    assert [line for outcome in outcomes for line in outcome.unexplained] == []
    firings = Counter()
    for outcome in outcomes:
        firings.update(outcome.firings)
    assert [name for name, count in firings.items() if not count] == []
    assert {"merge_projections", "epilogue", "qdq Conv", "qdq MatMul"} <= firings.keys()


def test_with_kernels(kernel_backend):
    count = 4 if compiles_slowly(kernel_backend) else 2 * len(models.PATTERNS)
    assert [x for seed in range(count) for x in compare(seed, kernel_backend).unexplained] == []


def _forgetful(joined):
    return lambda b, masks, dtype: joined(b, masks[-1:], dtype)


@pytest.mark.parametrize(
    ("pattern", "owner", "name", "broken"),
    [
        (transformers.attention, find_attention, "_joined", _forgetful(find_attention._joined)),
        (batch_norm, fold_batch_norm, "_scales_safely", lambda *_: True),
        (quantized.qdq_product, qdq, "_LARGEST_SUM", np.float64(2**40)),
    ],
    ids=["a lost mask", "an unchecked scale", "a sum that wraps"],
)
def test_a_wrong_rewrite_is_not_explained_away(monkeypatch, pattern, owner, name, broken):
    monkeypatch.setattr(models, "PATTERNS", [pattern])
    monkeypatch.setattr(owner, name, broken)
    assert any(compare(seed, "cpu").unexplained for seed in range(300))
