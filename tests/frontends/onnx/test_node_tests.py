"""ONNX's own node tests. `tox -e node-tests` runs them all on a device."""

import random

from tests.node_tests import PASSED, SOUND, may_be_refused, node_cases, outcome

SAMPLE = 40  # compiling makes each cost about a second on a CPU


def test_each_passes_or_is_listed_as_refused(backend):
    cases = node_cases() if backend == "cpu" else random.Random(0).sample(node_cases(), SAMPLE)
    outcomes = {case.name: outcome(case, backend) for case in cases}
    assert {name: what for name, what in outcomes.items() if what not in SOUND} == {}
    if backend == "cpu":  # a listed test that passes could regress unseen
        assert {name for name in may_be_refused(backend) if outcomes.get(name) == PASSED} == set()
