import numpy as np

from gpurt import Session
from gpurt.runtime.sample_inputs import generate_inputs
from tests.support import assert_close, onnx_model


def session_of(inputs, body, **initializers):
    return Session(onnx_model(f"({inputs}) => (float[] y) {{ {body} }}", **initializers), ["cpu"])


def test_a_text_model_gets_tokens_of_its_vocabulary_and_an_open_mask():
    names = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
    inputs = ", ".join(f"int64[batch,length] {name}" for name in names)
    session = session_of(inputs, "y = Gather(table, input_ids)", table=(7, 9))
    feeds = generate_inputs(session, shapes={"input_ids": (2, 50)})
    assert {x.shape for x in feeds.values()} == {(2, 50)}
    assert set(feeds["input_ids"].flat) == set(range(7))
    assert (feeds["attention_mask"].min(), feeds["token_type_ids"].max()) == (1, 0)
    assert feeds["position_ids"][1].tolist() == list(range(50))


def test_dynamic_sizes_suit_what_they_look_like():
    inputs = "float[?,3,?,?] a, float[n,h,w,3] b, float[n,frames,80] c, float[n,2,past_length,4] d"
    feeds = generate_inputs(session_of(inputs, "y = Relu(a)"))
    shapes = [(1, 3, 224, 224), (1, 224, 224, 3), (1, 16, 80), (1, 2, 0, 4)]
    assert [x.shape for x in feeds.values()] == shapes


def test_a_sample_rate_means_a_waveform_and_a_state_has_a_batch():
    inputs = "float[?,?] input, float[2,?,128] state, int64 sr"
    feeds = generate_inputs(session_of(inputs, "y = Relu(input)"))
    assert [x.shape for x in feeds.values()] == [(1, 512), (2, 1, 128), ()]


def test_an_input_depends_on_the_seed_and_not_on_what_else_was_given():
    session = session_of("float[9] a, uint8[9] b", "y = Relu(a)")
    feeds = generate_inputs(session)
    assert_close(generate_inputs(session, {"a": feeds["a"]}), feeds, 0)
    assert not np.array_equal(generate_inputs(session, seed=1)["b"], feeds["b"])
