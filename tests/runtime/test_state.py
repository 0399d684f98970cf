"""`state=`: values that stay on the device between runs."""

import numpy as np
import pytest

from benchmarks import decoders
from gpurt import DeviceError, InputError, Session, profile, validate
from gpurt.runtime import state
from tests.support import (
    assert_close,
    compiles_slowly,
    normal,
    onnx_model,
    onnxruntime_outputs,
    plans_of,
)

GROWING = """(float[batch,2,tokens,8] x, float[batch,2,length,8] past)
    => (float[] y, float[batch,2,total,8] present) {
    new = Tanh(x) present = Concat<axis=2>(past, new) keys = Transpose<perm=[0,1,3,2]>(present)
    scores = MatMul(x, keys) weights = Softmax(scores) y = MatMul(weights, present) }"""
RECURRENT = """(float[?,4] x, float[2,?,4] h) => (float[] y, float[?,?,?] next) {
    sum = Add(h, x) next = Tanh(sum) y = Mul(h, x) }"""
CACHES = {
    f"past_key_values.{i}.{kind}": f"present.{i}.{kind}"
    for i in (0, 1)
    for kind in ("key", "value")
}


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return decoders.export(tmp_path_factory.mktemp("decoder"), "tiny", 32) / "model.onnx"


def follow(session, model, pairs, held, stream, tolerance=1e-4):
    """Runs it beside onnxruntime, whose outputs are fed back by hand."""
    for feeds in stream:
        expected = onnxruntime_outputs(model, feeds | held)
        held = {past: expected.pop(present) for past, present in pairs.items()}
        assert_close(session.run(feeds), expected, tolerance)
    return held


def test_a_cache_grows_in_place_past_its_capacity(backend, monkeypatch):
    monkeypatch.setattr(state, "_LEAST_GROWTH", 4)
    model, pairs = onnx_model(GROWING), {"past": "present"}
    session = Session(model, [backend], state=pairs)
    assert [x.name for x in (*session.inputs, *session.outputs)] == ["x", "y"]
    stream = [{"x": normal(2, 2, n, 8, seed=i)} for i, n in enumerate((3, *[1] * 7))]
    follow(session, model, pairs, {"past": normal(2, 2, 0, 8)}, stream)
    assert session._open_runner().segments.plans_built == 2
    (plan,) = plans_of(session, stream[-1])
    assert list(plan.appended) == ["present"]
    assert not {"concat", "permute"} & {step.op for step in plan.steps}


def test_a_recurrent_state_starts_at_zero_and_can_be_reset_or_set(backend):
    model, pairs = onnx_model(RECURRENT), {"h": "next"}
    session, stream = Session(model, [backend], state=pairs), [{"x": normal(3, 4)}] * 3
    for _ in range(2):
        follow(session, model, pairs, {"h": np.zeros((2, 3, 4), "f4")}, stream)
        session.reset()
    follow(session, model, pairs, {}, [stream[0] | {"h": normal(2, 3, 4)}])


def steps_of(counts, lengths):
    """Token ids and masks. The items of a first prompt are padded on the right."""
    random, lengths = np.random.default_rng(0), np.array(lengths)
    total = 0
    for position, count in enumerate(counts):
        total, lengths = total + count, lengths + count * (position > 0)
        mask = (np.arange(total) < lengths[:, None]).astype(np.int64)
        yield {"input_ids": random.integers(0, 1000, (len(lengths), count)), "attention_mask": mask}


@pytest.mark.parametrize("precision", [None, "fp16", "bf16"])
def test_a_decoder_appends_in_place(backend, decoder, precision):
    if precision == "bf16" and compiles_slowly(backend):
        pytest.skip("the cases cover its kernels")
    session = Session(decoder, [backend], precision, state=CACHES)
    empty = dict.fromkeys(CACHES, np.zeros((1, 2, 0, 32), "f4"))
    stream = list(steps_of([70, 1, 1, 3, 1], [70]))
    follow(
        session,
        decoder,
        CACHES,
        empty,
        stream[:-1],
        {None: 1e-4, "fp16": 1e-2, "bf16": 8e-2}[precision],
    )
    (plan,) = plans_of(session, stream[-1])
    assert len(plan.appended) == 4
    assert len({step.inputs[3] for step in plan.steps if step.op == "attention"}) == 1  # the mask
    assert session._open_runner().segments.plans_built == 3


def test_items_of_a_batch_may_differ_in_length(backend, decoder):
    session, plain = (Session(decoder, [backend], state=pairs) for pairs in (CACHES, None))
    held = dict.fromkeys(CACHES, np.zeros((2, 2, 0, 32), "f4"))
    for feeds in steps_of([6, 1, 1], [6, 2]):
        expected = plain.run(feeds | held)
        held = {past: expected.pop(present) for past, present in CACHES.items()}
        assert_close(session.run(feeds), expected)


def test_the_tools_take_a_state(decoder):
    (prompt, token), options = steps_of([9, 1], [9]), {"backends": ["cpu"], "state": CACHES}
    caches = {name: normal(1, 2, 9, 32) for name in CACHES}
    assert validate(decoder, token | caches, **options).ok
    assert "kv_append" in {step.op for step in profile(decoder, token | caches, **options).steps}
    assert validate(decoder, prompt, **options).ok


def test_lack_of_memory_leaves_the_state_as_it_was(monkeypatch):
    monkeypatch.setattr(state, "_LEAST_GROWTH", 4)
    model, pairs = onnx_model(GROWING), {"past": "present"}
    session, stream = Session(model, ["cpu"], state=pairs), [{"x": normal(1, 2, 2, 8)}] * 2
    held = follow(session, model, pairs, {"past": normal(1, 2, 0, 8)}, stream)

    def refuse(nbytes):
        raise DeviceError("out of memory")

    with monkeypatch.context() as patch:
        patch.setattr(session._state.slots["past"].backend, "allocate", refuse)
        with pytest.raises(DeviceError, match="out of memory"):
            session.run(stream[0])
    follow(session, model, pairs, held, stream)


def test_another_batch_needs_a_reset():
    session = Session(onnx_model(GROWING), ["cpu"], state={"past": "present"})
    session.run({"x": normal(2, 2, 1, 8)})
    with pytest.raises(InputError, match=r"a batch of 3; call reset\(\)"):
        session.run({"x": normal(3, 2, 1, 8)})
    session.reset()
    assert session.run({"x": normal(3, 2, 1, 8)})["y"].shape == (3, 2, 1, 8)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ({"pasts": "present"}, "no input of the model .did you mean 'past'"),
        ({"past": "future"}, "'future', which is no output"),
        (["past"], "must be a dict"),
    ],
)
def test_a_bad_state_is_named(pairs, message):
    with pytest.raises(InputError, match=message):
        Session(onnx_model(GROWING), ["cpu"], state=pairs)
