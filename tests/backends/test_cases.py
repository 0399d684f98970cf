"""Every op's case list, on every backend, with poisoned padding and guards."""

import zlib

import pytest

from gpurt.backends.base import BackendOptions
from gpurt.backends.registry import open_backend
from gpurt.validation.arrangements import ARRANGEMENTS
from gpurt.validation.cases.case import CASES
from gpurt.validation.check import check_case
from tests.support import BACKENDS, is_gpu, require_backend


def combinations():
    for name in BACKENDS:
        for case in CASES:
            if not case.suits(name, is_gpu(name)):
                continue
            for arrangement in ARRANGEMENTS:
                # The scalar functions all share one kernel's addressing, which other cases cover.
                only_arithmetic = case.op.name == "elementwise" and case.inputs[0].shape == (5, 7)
                if arrangement == "dense" or not only_arithmetic:
                    yield pytest.param(
                        name, case, arrangement, id=f"{name}-{case.id}-{arrangement}"
                    )


@pytest.mark.parametrize(("name", "case", "arrangement"), list(combinations()))
def test_case(name, case, arrangement):
    backend = open_backend(require_backend(name), BackendOptions(precision=case.precision))
    # Compiling is slow on a CPU, so there the arrangements share out the variants.
    share = (list(ARRANGEMENTS).index(arrangement) + zlib.crc32(case.id.encode())) % 3
    variants = slice(None) if backend.info.is_gpu else slice(share, None, 3)
    if case.for_gpus and name != "cuda":  # they aim at matrix units, which come first
        variants = slice(8 if arrangement == "dense" else 1)
    outcomes = list(check_case(case, backend, arrangement, variants))
    outcomes = outcomes or list(check_case(case, backend, arrangement, slice(1)))
    assert outcomes
    assert [outcome for outcome in outcomes if outcome.fault] == []
