"""A model's own functions, and the operators that ONNX defines as functions."""

import numpy as np
import onnx.parser
import pytest

from gpurt import ModelError, Session, UnsupportedError
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs, plans_of

OPSETS = 'opset_import: ["": 18, "my": 1]'
FEEDS = {"x": normal(2, 3)}


def with_functions(body, *functions):
    listed = "".join(f'\n<domain: "my", {OPSETS}> {function}' for function in functions)
    return onnx.parser.parse_model(
        f"<ir_version: 10, {OPSETS}> g (float[2,3] x) => (float[] y) {{ {body} }}{listed}"
    )


def test_calls_nest_and_pass_on_attributes_defaults_and_omitted_inputs():
    model = with_functions(
        "a = my.Outer<s=0.5>(x) b = my.Inner(a) y = my.Inner<slope=2.0>(b)",
        "Outer<s>(x) => (y) { t = my.Inner<slope: float = @s>(x) y = Add(t, x) }",
        "Inner<slope: float = 0.25>(x, high) => (y) "
        '{ t = LeakyRelu<alpha: float = @slope>(x) y = Clip(t, "", high) }',
    )
    x = FEEDS["x"]
    expected = np.where(x < 0, 1.5 * 0.25 * 2 * x, 2 * x)
    assert_close(Session(model, ["cpu"]).run(FEEDS), {"y": expected})


def test_a_function_may_hold_a_loop():
    model = with_functions(
        "y = my.Double(x)",
        """Double(x) => (y) { n = Constant<value_int=3>()
            y = Loop<body = b (int64 i, bool c, float[2,3] s) => (bool d, float[2,3] t)
                { d = Identity(c) t = Add(s, x) }>(n, "", x) }""",
    )
    assert_close(Session(model, ["cpu"]).run(FEEDS), {"y": 4 * FEEDS["x"]})


def test_inlined_nodes_are_named_and_placed_by_their_caller(kernel_backend):
    model = with_functions("[block] y = my.F(x)", "F(x) => (y) { [inner] y = Exp(x) }")
    (plan,) = plans_of(Session(model, [kernel_backend], placement={"block": "cpu"}))
    (step,) = plan.steps
    assert (step.source_names, step.backend.name) == (["block/inner", "block"], "cpu")


def test_a_defined_operator_is_one_source_node():
    model = onnx_model("(float[2,3] x) => (float[] y) { y = Shrink<bias=0.1>(x) }")
    session = Session(model, ["cpu"])
    assert_close(session.run(FEEDS), onnxruntime_outputs(model, FEEDS))
    assert [step.node.sources for step in plans_of(session)[0].steps] == [(("y", "Shrink"),)]


def test_unknown_operators_in_used_functions_are_refused_together():
    model = with_functions(
        "a = my.F(x) y = Mystery(a)",
        "F(x) => (y) { t = Enigma(x) y = my.F(t) }",
        "Unused(x) => (y) { y = Riddle(x) }",
    )
    with pytest.raises(UnsupportedError) as refusal:
        Session(model, ["cpu"])
    assert str(refusal.value).splitlines()[1:] == [
        "  Enigma: 'a/t'",
        "  my.F: 'a/y'",
        "  Mystery: 'y'",
    ]


@pytest.mark.parametrize("call", ["HannWindow<gain=1>(x)", "HannWindow(x, x)", "CenterCropPad(x)"])
def test_a_bad_call_of_a_defined_operator_is_a_model_error(call):
    with pytest.raises(ModelError, match="node 'y'"):
        Session(onnx_model(f"(float[2,3] x) => (float[] y) {{ y = {call} }}", 18), ["cpu"])
