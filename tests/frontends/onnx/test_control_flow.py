"""If, Loop and Scan, against onnxruntime."""

import numpy as np
import pytest

import gpurt
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs, plans_of

BRANCH = """(bool flag, float[2,3] x) => (float[2,3] y) {
    shifted = Add (x, bias)
    taken = If (flag) <
        then_branch = t () => (float[2,3] a) { a = Mul (shifted, bias) },
        else_branch = e () => (float[2,3] b) { b = Sub (bias, shifted) }>
    y = Relu (taken)
}"""

LOOP = """(int64 limit, bool start, float[3] x, float[3] step) => (float[3] y, float[n,3] seen) {
    y, seen = Loop (limit, start, x) <
        body = b (int64 i, bool go, float[3] state) => (bool on, float[3] next, float[3] each) {
            next = Add (state, step)
            top = ReduceMax <keepdims=0> (next)
            on = Less (top, bound)
            count = Cast <to=1> (i)
            each = Mul (next, count)
        }>
}"""


def check(model, backend, *feeds):
    session = gpurt.Session(model, [backend])
    for feed in feeds:
        feed = {name: np.asarray(value) for name, value in feed.items()}
        assert_close(session.run(feed), onnxruntime_outputs(model, feed))
    return session


def test_a_branch_fuses_with_what_surrounds_it(backend):
    feeds = [{"flag": flag, "x": normal(2, 3)} for flag in (True, False, True)]
    session = check(onnx_model(BRANCH, bias=(3,)), backend, *feeds)
    (plan,) = plans_of(session, feeds[1])
    (step,) = plan.steps
    assert set(step.source_names) == {"shifted", "taken", "b", "y"}


def test_a_computed_condition_chooses_between_shapes(backend):
    model = onnx_model(
        """(float[4] x) => (float[n] y, float[4] twice) {
        twice = Add (x, x)
        total = ReduceSum <keepdims=0> (twice)
        positive = Less (zero, total)
        y = If (positive) <
            then_branch = t () => (float[8] a) { a = Concat <axis=0> (x, twice) },
            else_branch = e () => (float[4] b) { b = Identity (twice) }>
    }""",
        zero=np.float32(0),
    )
    x = np.abs(normal(4))
    check(model, backend, {"x": x}, {"x": -x}, {"x": 2 * x})


def test_a_loop_ends_by_count_by_condition_or_at_once(backend):
    given = {"x": np.zeros(3, np.float32), "step": np.float32([1, 2, 3])}
    ends = [(2, True), (50, True), (0, True), (5, False)]
    feeds = [{"limit": limit, "start": start, **given} for limit, start in ends]
    check(onnx_model(LOOP, bound=np.float32(10)), backend, *feeds)


def test_a_growing_state_in_a_loop_in_a_branch(backend):
    model = onnx_model(
        """(bool flag, float[2] x) => (float[n] y) {
        negative = Neg (x)
        y = If (flag) <
            then_branch = t () => (float[n] a) {
                a = Loop (three, , x) <
                    body = b (int64 i, bool go, float[m] state) => (bool on, float[k] next) {
                        on = Identity (go)
                        next = Concat <axis=0> (state, negative)
                    }>
            },
            else_branch = e () => (float[2] c) { c = Identity (x) }>
    }""",
        three=np.int64(3),
    )
    check(model, backend, *({"flag": flag, "x": normal(2)} for flag in (True, False)))


def test_scan_axes_and_directions(backend):
    model = onnx_model(
        """(float[2] first, float[2,4] xs, float[4] gains) => (float[2] last, float[2,4] sums) {
        last, sums = Scan (first, xs, gains) <
            num_scan_inputs=2, scan_input_axes=[-1,0], scan_input_directions=[1,0],
            scan_output_axes=[1], scan_output_directions=[1],
            body = b (float[2] state, float[2] x, float gain) => (float[2] next, float[2] each) {
                scaled = Mul (x, gain)
                next = Add (state, scaled)
                each = Add (next, bias)
            }>
    }""",
        bias=(2,),
    )
    check(model, backend, {"first": normal(2), "xs": normal(2, 4), "gains": normal(4, seed=1)})


def test_an_unknown_operator_in_a_body_is_refused_at_load():
    with pytest.raises(gpurt.UnsupportedError, match="Frobnicate"):
        gpurt.Session(onnx_model(BRANCH.replace("Sub", "Frobnicate"), bias=(3,)), ["cpu"])


def test_a_body_that_uses_an_undefined_name_is_refused():
    with pytest.raises(gpurt.ModelError, match="'bound', which nothing defines"):
        gpurt.Session(onnx_model(LOOP), ["cpu"])


def test_a_condition_must_be_one_value():
    model = onnx_model(BRANCH.replace("bool flag", "bool[2] flag"), bias=(3,))
    with pytest.raises(gpurt.ModelError, match=r"If node 'taken'.*single value"):
        gpurt.Session(model, ["cpu"]).run({"flag": np.ones(2, bool), "x": normal(2, 3)})
