"""One plan serves many shapes, and which one does depends on the shapes alone."""

import logging

import numpy as np
import pytest

from gpurt import InputError, Session
from gpurt.runtime import segments
from gpurt.runtime.size_classes import class_of
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs

ENCODER = """(float[batch,tokens,32] x) => (float[] y) {
    shape = Shape(x) tokens = Slice(shape, one, two) places = Slice(table, zero, tokens)
    placed = Add(x, places) q = MatMul(placed, w) k = Transpose<perm=[0,2,1]>(placed)
    scores = MatMul(q, k) weights = Softmax(scores) mixed = MatMul(weights, x)
    normed = LayerNormalization(mixed, gain) y = ReduceMean<axes=[1]>(normed) }"""
CNN = """(float[1,3,height,width] x) => (float[] y) {
    a = Conv<strides=[2,2], auto_pad="SAME_UPPER">(x, stem) r = Relu(a)
    b = Conv<pads=[1,1,1,1]>(r, w) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
    shape = Shape(r) up = Resize<mode="linear">(p, , , shape) y = Concat<axis=2>(up, r) }"""
PINNING = "(float[n] x) => (float[] y) { s = Size(x) n = Cast<to=1>(s) y = Range(half, n, one) }"


def encoder():
    weights = {"table": (64, 32), "w": normal(32, 32) / 32, "gain": (32,)}
    return onnx_model(ENCODER, zero=[0], one=[1], two=[2], **weights)


def cnn():
    return onnx_model(CNN, stem=(16, 3, 3, 3), w=normal(16, 16, 3, 3) / 12)


def plans(session):
    return session._open_runner().segments.plans_built


def poison(session):
    arena = session._open_runner().segments.arena
    for name, buffers in arena._buffers.items():
        for buffer, size in buffers.values():
            backend = session._open_runner().compiler.backends[name]
            backend.write_bytes(buffer, 0, np.full(size, 255, np.uint8))


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (encoder, [(4, 64, 32), (2, 33, 32), (3, 47, 32)]),
        (cnn, [(1, 3, 32, 64), (1, 3, 17, 33), (1, 3, 22, 51)]),
    ],
)
def test_small_shapes_follow_large_ones_in_an_arena_of_nan(backend, make, shapes, precision):
    model = make()
    session = Session(model, [backend], precision)
    for shape in shapes:
        feeds = {"x": normal(*shape) / 4}
        expected = onnxruntime_outputs(model, feeds)
        assert_close(session.run(feeds), expected, 1e-2 if precision else 1e-4)
        poison(session)
    assert plans(session) == 1


def test_the_bits_do_not_depend_on_what_ran_before(backend):
    feeds, other = {"x": normal(3, 40, 32)}, Session(encoder(), [backend])
    for tokens in (64, *range(33, 64), *[40] * 220):
        other.run({"x": normal(4, tokens, 32)})
    alone = Session(encoder(), [backend]).run(feeds)["y"]
    assert other.run(feeds)["y"].tobytes() == alone.tobytes()


@pytest.mark.parametrize("maxima", [{}, {"n": 2}, {"n": 8}, {"n": 77}, {"n": 640}])
def test_classes_divide_the_sizes_among_them(maxima):
    for value in range(2, 1400):
        low, high = bounds = class_of("n", value, maxima)
        assert 2 <= low <= value <= high
        assert class_of("n", low, maxima) == bounds == class_of("n", high, maxima)


def test_with_max_shapes_no_run_compiles_but_a_larger_one(caplog):
    model = encoder()
    session = Session(model, ["cpu"], max_shapes={"x": (4, 48, 32)})
    at_load = plans(session)
    with caplog.at_level(logging.INFO, "gpurt"):
        for batch in range(1, 5):
            for tokens in range(1, 49):
                session.run({"x": normal(batch, tokens, 32)})
        assert (plans(session), caplog.messages) == (at_load, [])
        feeds = {"x": normal(2, 60, 32)}
        assert_close(session.run(feeds), onnxruntime_outputs(model, feeds))
    assert "tokens of 49 to 64" in caplog.text


def test_max_shapes_warns_of_a_pin(caplog):
    model = onnx_model(PINNING, half=np.float32(0.5), one=np.float32(1))
    session = Session(model, ["cpu"], max_shapes={"x": (9,)})
    assert "Range node 'y' pins n" in caplog.text
    assert session.run({"x": normal(7)})["y"].shape == (7,)


@pytest.mark.parametrize(
    ("max_shapes", "message"),
    [
        ({"z": (1, 2, 32)}, "'z', which is no input"),
        ({"x": (1, 2)}, "shape 1x2, and the model batchxtokensx32"),
        ({"x": (1, 2, 33)}, "shape 1x2x33"),
        ({"x": "big"}, "a tuple of sizes"),
        ({}, "needs the input 'x' too"),
        ([(1, 2, 32)], "must be a dict"),
    ],
)
def test_bad_max_shapes_are_named(max_shapes, message):
    with pytest.raises(InputError, match=message):
        Session(encoder(), ["cpu"], max_shapes=max_shapes)


def test_a_size_that_the_model_fixes_is_compiled_in():
    model = onnx_model("(float[n,k] x) => (float[] y) { y = MatMul(x, w) }", w=(24, 8))
    session = Session(model, ["cpu"])
    session.run({"x": normal(5, 24)})
    (segment,) = session._open_runner().segments.all()
    assert segment.size_class.bounds == {"n": (5, 8), "k": (24, 24)}


def test_a_count_from_data_is_one_more_size(backend):
    graph = """(float[64] scores, float[64,4] boxes) => (float[] y) {
        high = Greater(scores, t) at = NonZero(high) rows = Squeeze(at, zero)
        kept = Gather(boxes, rows) y = MatMul(kept, w) }"""
    model = onnx_model(graph, t=np.float32(0), zero=[0], w=(4, 3))
    session = Session(model, [backend])
    for count in range(2, 17):
        feeds = {"scores": np.float32(count - np.arange(64)), "boxes": normal(64, 4)}
        assert_close(session.run(feeds), onnxruntime_outputs(model, feeds))
    assert plans(session) == 2


def test_a_size_that_adds_little_work_gets_a_wide_class_after_a_count_from_data():
    graph = """(float[n] x) => (float[] y) {
        high = Greater(x, t) at = NonZero(high) rows = Transpose(at)
        kept = Gather(x, rows) wide = Mul(kept, w) y = Softmax(wide) }"""
    model = onnx_model(graph, t=np.float32(0), w=(512,))
    session = Session(model, ["cpu"])
    for n, count in [(12, 9), (30, 3), (60, 16), (256, 11), (100, 20), (40, 32), (300, 200)]:
        feeds = {"x": np.float32(count - np.arange(n)) / 32}
        assert_close(session.run(feeds), onnxruntime_outputs(model, feeds))
    built = (x.size_class.bounds for x in session._open_runner().segments.all() if x.plan)
    assert [sorted(bounds.values()) for bounds in built if len(bounds) == 2] == [
        [(2, 16), (2, 256)],
        [(2, 256), (17, 32)],
        [(129, 256), (257, 4096)],
    ]


LOOP = """(int64 trips, float[40,8] rows, float[1,8] first) => (float[] last) {
    last = Loop(trips, , first) <body = b (int64 i, bool go, float[1,8] state)
        => (bool on, float[1,8] next) {
        start = Unsqueeze(i, zero) end = Add(start, one) row = Slice(rows, start, end)
        mixed = MatMul(state, w) sum = Add(mixed, row) next = Tanh(sum) on = Identity(go) }> }"""


def test_a_loop_slices_by_its_counter_and_keeps_its_state_on_the_device(backend, monkeypatch):
    model = onnx_model(LOOP, zero=[0], one=[1], w=(8, 8))
    session = Session(model, [backend])
    feeds = {"trips": np.array(40), "rows": normal(40, 8), "first": normal(1, 8)}
    device, reads = session._open_runner().compiler.backends[backend], []
    read = device.read_bytes
    monkeypatch.setattr(device, "read_bytes", lambda *given: reads.append(given[2]) or read(*given))
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds), 1e-3)
    assert plans(session) <= 5  # before and after it, and for a counter of 0, of 1 and of more
    assert reads.count(8 * 4) == 1


def test_what_every_trip_reads_is_uploaded_once_in_each_run(kernel_backend, monkeypatch):
    model = onnx_model(LOOP.replace("float[40,8]", "float[n,8]"), zero=[0], one=[1], w=(8, 8))
    session = Session(model, [kernel_backend])
    device, sent = session._open_runner().compiler.backends[kernel_backend], []
    write = device.write_bytes
    monkeypatch.setattr(device, "write_bytes", lambda *x: sent.append(x[2].size) or write(*x))
    for count in (40, 37):
        feeds = {"trips": np.array(6), "rows": normal(count, 8, seed=count), "first": normal(1, 8)}
        assert_close(session.run(feeds), onnxruntime_outputs(model, feeds), 1e-3)
        assert sent.count(count * 8 * 4) == 1


def test_plans_that_pin_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(segments, "MAX_SEGMENTS", 4)
    model = onnx_model(PINNING, half=np.float32(0.5), one=np.float32(1))
    session = Session(model, ["cpu"])
    for size in (*range(2, 20), 3):
        assert session.run({"x": normal(size)})["y"].shape == (size,)
    assert len(session._open_runner().segments.all()) == 4
