import numpy as np
import pytest

from gpurt import InputError, Session, UnsupportedError
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs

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
    "end", ["y = Identity(s)", "y = SequenceErase(s)", "y = SequenceLength(x)"]
)
def test_a_sequence_cannot_stand_for_a_tensor(end):
    with pytest.raises(UnsupportedError, match="at 'y' a sequence"):
        Session(model_of(f"s = SplitToSequence(x) {end}"), ["cpu"])
