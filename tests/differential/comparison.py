"""Runs the model of one seed on both runtimes."""

import traceback
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np

import gpurt
from tests.differential.explanations import Explainer, same
from tests.differential.firings import counted_firings
from tests.differential.models import generate, pattern_of
from tests.support import onnxruntime_outputs


class Outcome(NamedTuple):
    unexplained: list[str]
    reasons: set[str]  # why elements differ, or why there was no comparison
    firings: Counter


def compare(seed, backend):
    model, feeds = generate(seed)
    outcome = Outcome([], set(), Counter())
    try:
        expected = onnxruntime_outputs(model, feeds, rewrites=False)
    except Exception:  # its errors share no narrower base
        return outcome._replace(reasons={"not compared: onnxruntime refuses the model"})
    # No device computes in float64.
    wide = any(a.name == "to" and a.i == 11 for node in model.graph.node for a in node.attribute)
    try:
        with counted_firings() as firings:
            backends = list(dict.fromkeys([backend, "cpu"] if wide else [backend]))
            with gpurt.Session(model, backends) as session:
                actual = session.run(feeds)
        outcome.firings.update(firings)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            problems = list(_differences(model, feeds, actual, expected, outcome.reasons))
    except Exception:
        problems = [traceback.format_exc(-2)]
    outcome.unexplained.extend(f"seed {seed} ({pattern_of(seed).__name__}): {x}" for x in problems)
    return outcome


def _differences(model, feeds, outputs, oracle, reasons):
    for name, expected in oracle.items():
        actual = outputs[name]
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            yield f"{name} is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}"
            continue
        left = ~same(actual, expected)
        if not left.any():
            continue
        for reason, explained in Explainer(model, feeds).reasons(name, actual, expected):
            reasons.update([reason] if (left & explained).any() else [])
            left = left & ~explained
            if not left.any():
                break
        else:
            at = tuple(np.argwhere(left)[0].tolist())
            count = f"{left.sum()} of {left.size} elements"
            yield f"{name}{list(at)} is {actual[at]}, not {expected[at]} ({count})"
