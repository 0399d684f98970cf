"""ONNX's own node tests. `tox -e node-tests` runs them all on a device."""

import random

from tests.node_tests import PASSED, SOUND, node_cases, outcome

SAMPLE = 40  # compiling makes each cost about a second on a CPU


def passes(cases, backend):
    outcomes = {case.name: outcome(case, backend) for case in cases}
    assert {name: what for name, what in outcomes.items() if what not in SOUND} == {}
    return list(outcomes.values()).count(PASSED)


def test_each_passes_or_is_refused(backend):
    cases = node_cases()
    if backend == "cpu":
        assert passes(cases, backend) >= 0.83 * len(cases)
    else:
        assert passes(random.Random(0).sample(cases, SAMPLE), backend) >= 0.68 * SAMPLE
