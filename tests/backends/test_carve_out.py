"""On Hopper, short kernels give up their L1 beside large GEMMs, and nowhere else."""

import numpy as np
import pytest

import gpurt
from gpurt.runtime.introspection import loaded_plans
from tests import absent_devices
from tests.support import normal, require_backend


def steps_of(graph, feeds, backend):
    (loaded,) = loaded_plans(gpurt.Session(graph, [backend]), feeds)
    return loaded.plan.steps


def test_a_plan_with_large_gemms_leaves_other_plans_their_l1(monkeypatch):
    backend, launched = require_backend("cuda"), {}
    from gpurt.backends.cuda import graph

    def launch(command, *arguments, real=graph._launch, **options):
        carve_out = command.kernel.attribute("PREFERRED_SHARED_MEMORY_CARVEOUT")
        launched[command.launch.file] = carve_out, command.source.text
        real(command, *arguments, **options)

    def softmax_in_a_plan(with_gemm):
        b, x = gpurt.GraphBuilder(), normal(512, 512).astype(np.float16)
        outputs = {"y": b.softmax(b.input("x", x.shape, x.dtype))}
        if with_gemm:
            outputs["z"] = b.matmul(b.input("a", x.shape, x.dtype), b.constant(x))
        steps = steps_of(b.build(outputs), dict.fromkeys("xa"[: 1 + with_gemm], x), backend)
        if steps[0].backend.target.device.sm != 90:
            pytest.skip("this is no Hopper")
        return launched["portable/softmax.c"]

    monkeypatch.setattr(graph, "_launch", launch)
    (beside, text), (alone, same_text) = softmax_in_a_plan(True), softmax_in_a_plan(False)
    assert (beside, alone, text) == (100, -1, same_text)


@pytest.mark.parametrize(("columns", "needs_l1"), [(512, False), (4096, True)])
def test_a_gemv_of_many_weights_keeps_its_l1(columns, needs_l1, monkeypatch):
    b, x = gpurt.GraphBuilder(), np.ones((1, 4096), np.float16)
    y = b.matmul(b.input("x", x.shape, x.dtype), b.constant(np.ones((4096, columns), x.dtype)))
    (step,) = steps_of(b.build({"y": y}), {"x": x}, absent_devices.install(monkeypatch, "H100"))
    assert [(x.file, x.needs_l1) for x in step.task.launches] == [("cuda/gemv.cu", needs_l1)]
