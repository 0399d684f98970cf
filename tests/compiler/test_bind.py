"""Binding does repeated arithmetic on shapes once, and only where that is safe."""

import numpy as np

import gpurt
from gpurt.frontends.onnx.importer import OPERATORS
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs


def test_layers_share_their_arithmetic_on_shapes(monkeypatch):
    calls, gather = [], OPERATORS["", "Gather"]
    monkeypatch.setitem(OPERATORS, ("", "Gather"), lambda *x: calls.append(1) or gather(*x))
    layers = " ".join(
        f"""shape{i} = Shape (x{i})  axis{i} = Constant <value = int64[2] {{1, 0}}> ()
        sizes{i} = Gather (shape{i}, axis{i})  x{i + 1} = Reshape (x{i}, sizes{i})"""
        for i in range(9)
    )
    session = gpurt.Session(
        onnx_model(f"(float[n,m] x0) => (float[m,n] x9) {{ {layers} }}"), ["cpu"]
    )
    x = normal(2, 3)
    assert_close(session.run({"x0": x}), {"x9": x.reshape(3, 2)})
    assert len(calls) == 2  # for 2x3 and for 3x2


def test_equal_inputs_with_other_attributes_or_outputs_fold_apart():
    graph = """(float[n] x) => (int64[?] a, int64[?] b, int64[?] c, float[?] d, int32[?] e) {
        a, a2 = Split (six)
        b, b2, c = Split (six)
        d = Cast <to = 1> (six)
        e = Cast <to = 6> (six)
    }"""
    model, feeds = onnx_model(graph, six=[*range(6)]), {"x": normal(1)}
    assert_close(gpurt.Session(model, ["cpu"]).run(feeds), onnxruntime_outputs(model, feeds))


def test_a_repeated_question_keeps_its_place_among_the_answers():
    graph = """(int64[1] size, float[4] x, bool flag) => (float[?] a, float[?] b, int64[1, ?] c) {
        a = ConstantOfShape (size)
        b, c = If (flag) <then_branch = yes () => (float[?] p, int64[1, ?] q) {
            p = ConstantOfShape (size)
            q = NonZero (x)
        }, else_branch = no () => (float[?] p, int64[1, ?] q) {
            p = Identity (x)
            q = NonZero (x)
        }>
    }"""
    model = onnx_model(graph)
    feeds = {"size": np.int64([5]), "x": np.float32([0, 1, 0, 2]), "flag": np.array(True)}
    assert_close(gpurt.Session(model, ["cpu"]).run(feeds), onnxruntime_outputs(model, feeds))
