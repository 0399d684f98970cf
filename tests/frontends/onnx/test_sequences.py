import numpy as np
import pytest

from gpurt import InputError, ModelError, Session, profile, validate
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs, plans_of

FEEDS = {"x": normal(3, 7)}
NUMBERS = {"one": np.int64(1), "three": np.int64(3), "back": np.int64(-1), "sizes": [2, 5]}


def model_of(body):
    return onnx_model(f"(float[n,7] x) => (float[] y) {{ {body} }}", **NUMBERS)


@pytest.mark.parametrize(
    "body",
    [
        "s = SplitToSequence<keepdims=0>(x) y = SequenceAt(s, back)",
        "s = SplitToSequence<axis=1>(x, three) y = SequenceAt(s, back)",
        "s = SplitToSequence<axis=-1>(x, sizes) y = SequenceAt(s, one)",
        "s = SplitToSequence(x) n = SequenceLength(s) y = Cast<to=1>(n)",
        "s = SplitToSequence(x) t = SequenceErase(s, one) y = ConcatFromSequence<axis=1>(t)",
        "e = Exp(x) s = SequenceEmpty() t = SequenceInsert(s, x) u = SequenceInsert(t, e, back) "
        "y = ConcatFromSequence<axis=-1, new_axis=1>(u)",
        "e = Exp(x) s = SequenceConstruct(x, e, x) t = SequenceErase(s) y = SequenceAt(t, back)",
    ],
)
def test_it_matches_onnxruntime(body):
    model = model_of(body)
    assert_close(Session(model, ["cpu"]).run(FEEDS), onnxruntime_outputs(model, FEEDS))


def test_a_position_out_of_range_is_an_input_error():
    session = Session(model_of("s = SplitToSequence(x) y = SequenceAt(s, three)"), ["cpu"])
    with pytest.raises(InputError, match="SequenceAt node 'y'"):
        session.run(FEEDS)


@pytest.mark.parametrize(
    "end",
    [
        "y = Identity(s)",
        "y = SequenceErase(s)",
        "y = SequenceLength(x)",
        "y = Concat<axis=0>(s, s)",
        "y = Exp(s)",
        "y = Shape(s)",
        "t = SequenceInsert(s, s) y = SequenceAt(t, back)",
    ],
)
def test_a_sequence_cannot_stand_for_a_tensor(end):
    with pytest.raises(ModelError, match="sequence"):
        Session(model_of(f"s = SplitToSequence(x) {end}"), ["cpu"]).run(FEEDS)


# As TorchScript exports a list that a loop appends to, and repeat_interleave.
APPENDING = """
    rows = SplitToSequence<keepdims=0>(x)  count = SequenceLength(rows)  none = SequenceEmpty()
    all = Loop(count, "", none) <body = trip (int64 i, bool on, seq(float[]) old)
        => (bool still, seq(float[]) new) {
        still = Identity(on)  row = SequenceAt(rows, i)  e = Exp(row)  new = SequenceInsert(old, e)
    }>
"""
BRANCHING = """
    parts = SplitToSequence<axis=1>(x, sizes)  flag = Less(one, three)
    all = If(flag) <
        then_branch = cut () => (seq(float[]) a) { a = SequenceInsert(parts, x, one) },
        else_branch = kept () => (seq(float[]) b) { b = Identity(parts) }>
"""


@pytest.mark.parametrize(
    "body",
    [
        f"{APPENDING} y = ConcatFromSequence<axis=-1, new_axis=1>(all)",
        f"{APPENDING} rest = SequenceErase(all, one) y = ConcatFromSequence<axis=0>(rest)",
        f"{BRANCHING} y = ConcatFromSequence<axis=1>(all)",
        f"{BRANCHING} y = SequenceAt(all, back)",
    ],
)
def test_a_sequence_passes_through_control_flow(backend, body):
    model = model_of(body)
    assert_close(Session(model, [backend]).run(FEEDS), onnxruntime_outputs(model, FEEDS))


def test_a_growing_sequence_is_not_planned_again():
    session = Session(model_of(f"{APPENDING} y = ConcatFromSequence<axis=0>(all)"), ["cpu"])
    assert len({*plans_of(session, {"x": normal(50, 7)})}) < 10


def test_tools_see_past_sequences(kernel_backend):
    model = model_of(f"{APPENDING} y = ConcatFromSequence<axis=0>(all)")
    assert validate(model, FEEDS, backends=[kernel_backend]).ok
    assert profile(model, FEEDS, backends=[kernel_backend]).steps
