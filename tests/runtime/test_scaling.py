"""The work of loading grows in proportion to the model."""

import numpy as np
import pytest

import gpurt
from gpurt.compiler.memory import lifetimes
from gpurt.runtime import segments, set_aside
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs, plans_of


def chain_of_ifs(count, on_data):
    """Every link is an output, and every condition an input unless it is computed."""
    nodes = []
    for i in range(count):
        then = f"then_branch = t () => (float[4] t{i}) {{ t{i} = Sin(x{i}) }}"
        otherwise = f"else_branch = e () => (float[4] e{i}) {{ e{i} = Sub(x{i}, one) }}"
        if on_data:
            nodes += [f"m{i} = ReduceMax<keepdims=0>(x{i}) c{i} = Less(m{i}, one)"]
        nodes += [f"x{i + 1} = If<{then}, {otherwise}>(c{i})"]
    flags = {} if on_data else {f"c{i}": np.array(i % 3 == 0) for i in range(count)}
    takes = ", ".join(["float[4] x0", *(f"bool {name}" for name in flags)])
    gives = ", ".join(f"float[4] x{i + 1}" for i in range(count))
    model = onnx_model(f"({takes}) => ({gives}) {{ {' '.join(nodes)} }}", one=np.float32(1))
    return model, {"x0": normal(4) + 20, **flags}


@pytest.mark.parametrize("on_data", [False, True])
def test_segments_pass_on_only_what_is_near_and_are_all_kept(on_data, monkeypatch):
    monkeypatch.setattr(segments, "MAX_SEGMENTS", 8)
    model, feeds = chain_of_ifs(100, on_data)
    session = gpurt.Session(model, ["cpu"])
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds), 1e-4)
    built = session._open_runner().segments.all()
    session.run(feeds)
    assert set(session._open_runner().segments.all()) == set(built)
    later = [segment.binding for segment in built if segment.binding.end > 20]
    assert max(len(binding.graph.inputs) for binding in later) < 40


def test_values_that_were_set_aside_reach_loops_long_segments_and_outputs(monkeypatch):
    monkeypatch.setattr(set_aside, "_FEW", 1)
    body = "b (int64 i, bool go, float[n] s) => (bool go, float[n] t) { t = Add(s, a) }"
    model = onnx_model(
        f"""(float[n] x, int64 k) => (float[] y, float[n] a, int64[1] size, float[n] x) {{
            a = Neg(x) late = Abs(x) size = Shape(x) big = Greater(x, zero) found = NonZero(big)
            p = Gather(x, found) q = ReduceSum<keepdims=0>(p) r = Mul(x, q) yes = Less(zero, q)
            looped = Loop<body = {body}>(k, yes, r)
            u = Reshape(late, size) v = Sub(looped, u) w = Relu(v) y = Add(w, a)
        }}""",
        zero=np.float32(0),
    )
    session = gpurt.Session(model, ["cpu"])
    for size in (7, 6):
        feeds = {"x": np.linspace(-1, 2, size, dtype=np.float32), "k": np.array(3)}
        assert_close(session.run(feeds), onnxruntime_outputs(model, feeds), 1e-4)


def test_many_live_tensors_are_not_weighed_pair_by_pair(monkeypatch):
    monkeypatch.delattr(lifetimes, "reuse")
    b = gpurt.GraphBuilder()
    x = b.input("x", (4, 64))
    sums = [b.reduce("sum", b.matmul(x, b.constant(normal(64, 16 + i))), [1]) for i in range(200)]
    (plan,) = plans_of(gpurt.Session(b.build({f"y{i}": y for i, y in enumerate(sums)}), ["cpu"]))
    assert plan.memory.arena_bytes < 2 * 256 * len(sums)
