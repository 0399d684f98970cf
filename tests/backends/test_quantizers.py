import numpy as np
import pytest

import gpurt
from gpurt.backends.gpu.codegen.quantizers import quantizer_at, without_round_trips
from gpurt.ops.elementwise import Call
from tests import absent_devices
from tests.support import onnx_model, plans_of


def steps_of(monkeypatch, nodes, **constants):
    graph = f"(int8[1, 32, 8, 8] x) => (int8[1, 32, 8, 8] y) {{ {nodes} }}"
    scalars = {"s": np.float32(0.5), "t": np.float32(0.25), "z": np.int8(3), "zero": np.int8(0)}
    model = onnx_model(graph, **scalars, **constants)
    (plan,) = plans_of(gpurt.Session(model, [absent_devices.install(monkeypatch, "H100")]))
    return plan.steps


@pytest.mark.parametrize(("zero_point", "rounds"), [("z", 1), ("zero", 0)])
def test_the_importers_quantisers_are_recognised(zero_point, rounds, monkeypatch):
    nodes = f"""a = DequantizeLinear (x, s, z)  b = Sin (a)  c = QuantizeLinear (b, t, z)
        d = DequantizeLinear (c, t, {zero_point})  e = Cos (d)  y = QuantizeLinear (e, s, z)"""
    (step,) = steps_of(monkeypatch, nodes)
    expression = step.node.op.expression
    last = quantizer_at(expression, len(expression) - 1)
    assert (last.zero_point, last.saturates) == (3, True)
    calls = [x.function for x in without_round_trips(expression) if isinstance(x, Call)]
    assert calls.count("round") == rounds


def test_a_bias_joins_the_correction_for_the_zero_point(monkeypatch):
    w, bias = np.ones((32, 32, 1, 1), np.int8), np.arange(32, dtype=np.int32)
    nodes = "y = QLinearConv (x, s, z, w, s, zero, t, z, bias)"
    (step,) = (x for x in steps_of(monkeypatch, nodes, w=w, bias=bias) if x.op == "conv")
    arguments = step.task.launches[0].arguments
    np.testing.assert_array_equal(arguments["starts"].value, [bias - 3 * 32])
    assert (0, 1) not in [x.arguments for x in arguments["y"].epilogue if isinstance(x, Call)]
