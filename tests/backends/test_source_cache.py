from dataclasses import replace

import numpy as np
import pytest

from gpurt.backends.base import BackendOptions
from gpurt.backends.cuda.dialect import CudaDialect
from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.backends.gpu.codegen.source import make_source
from gpurt.backends.gpu.codegen.source_cache import SourceCache
from gpurt.validation.cases.case import CASES
from gpurt.validation.check import arrange
from tests.absent_devices import absent_backend


def best_launches(case, arrangement):
    backend = absent_backend("H100", BackendOptions(case.precision))
    node, _ = case.instantiate()
    return backend.best_task(node, *arrange(case, node, backend, arrangement)).launches


@pytest.mark.parametrize("bake_sizes", [False, True])
def test_a_remembered_source_is_the_one_that_the_launch_would_get(bake_sizes):
    files, dialect = KernelFiles(), CudaDialect()
    cache = SourceCache(files, dialect)
    for case in CASES[::3]:
        for arrangement in ("dense", "padded", "dense"):
            for launch in best_launches(case, arrangement):
                assert cache.source(launch, bake_sizes) == make_source(
                    launch, files, dialect, bake_sizes
                )


def test_numbers_that_only_compare_equal_get_sources_of_their_own():
    cache = SourceCache(KernelFiles(), CudaDialect())
    (launch,) = best_launches(next(case for case in CASES if case.op.name == "norm"), "dense")
    for epsilon in (0.0, -0.0):
        changed = replace(launch, arguments=launch.arguments | {"epsilon": epsilon})
        assert np.signbit(dict(cache.source(changed, False).scalars)["epsilon"]) == np.signbit(
            epsilon
        )
