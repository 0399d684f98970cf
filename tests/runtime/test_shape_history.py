"""What a session compiles and keeps while its shapes change."""

import numpy as np
import pytest

import gpurt
from gpurt.backends.base import Fit
from gpurt.ir.types import FLOAT32
from gpurt.runtime import runner
from gpurt.runtime.shape_history import ShapeHistory
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs, plans_of

W = normal(16, 16)
ENCODER = """(float[batch,length,16] x, float[length,16] places) => (float[batch,length,16] y) {
    product = MatMul (x, w)
    y = Add (product, places)
}"""


def run_and_check(session, batch, length):
    feeds = {"x": normal(batch, length, 16), "places": normal(length, 16)}
    assert_close(session.run(feeds), {"y": feeds["x"] @ W + feeds["places"]})


def kernel_count(session):
    (backend,) = session._open_runner().compiler.backends.values()
    return len(backend._kernels)


def test_new_shapes_soon_stop_compiling(kernel_backend):
    session = gpurt.Session(onnx_model(ENCODER, w=W), [kernel_backend])
    for step in range(16):
        run_and_check(session, 2 + step % 3, 3 + step)
    compiled = kernel_count(session)
    for batch, length in [(1, 9), (7, 1), (1, 1), (64, 700)]:
        run_and_check(session, batch, length)
    assert kernel_count(session) == compiled


def test_a_late_shape_that_is_run_often_gets_its_best_kernels(monkeypatch):
    monkeypatch.setattr(runner, "RUNS_BEFORE_OWN_KERNELS", 3)
    session, fits = gpurt.Session(onnx_model(ENCODER, w=W), ["cpu"]), []
    for length in [*range(1, 20), *[30] * 4]:
        run_and_check(session, 2, length)
        fits.append(next(reversed(session._runner._segments.values())).fit)
    assert fits[-4:] == [Fit.AVAILABLE] * 3 + [Fit.VARIANT]


def test_plans_are_bounded_and_come_back(monkeypatch):
    monkeypatch.setattr(runner, "MAX_SEGMENTS", 4)
    session = gpurt.Session(onnx_model(ENCODER, w=W), ["cpu"])
    for length in range(1, 30):
        run_and_check(session, 2, length)
    assert len(session._runner._segments) == 4
    for length in [*range(1, 36)] * 3:
        run_and_check(session, 2, length)
    assert len(session._runner._segments) == 32


@pytest.mark.parametrize(("most_steps", "kept"), [(50_000, 20), (10, 10), (1, 4)])
def test_a_cycle_of_lengths_stops_being_planned(monkeypatch, most_steps, kept):
    monkeypatch.setattr(runner, "MAX_SEGMENTS", 4)
    monkeypatch.setattr(runner, "_MOST_STEPS", most_steps)
    session = gpurt.Session(onnx_model("(float[n] x) => (float[n] y) { y = Exp (x) }"), ["cpu"])
    rounds = [[plans_of(session, {"x": normal(n)}) for n in range(1, 21)] for _ in range(3)]
    assert len(session._runner._segments) == kept
    assert (rounds[1] == rounds[2]) == (kept == 20)


def test_a_cache_and_its_mask_shrink_together():
    history = ShapeHistory()
    for length in range(5, 21):
        rare = history.add({"cache": (FLOAT32, (3, length)), "mask": (FLOAT32, (length + 1,))})
    assert [(x["cache"][1], x["mask"][1]) for x in rare] == [((3, 1), (2,)), ((3, 2), (3,))]


def test_a_model_of_many_segments_is_planned_once(monkeypatch):
    monkeypatch.setattr(runner, "MAX_SEGMENTS", 4)
    stages = " ".join(f"at{i} = NonZero (x{i}) x{i + 1} = Cast <to=1> (at{i})" for i in range(6))
    session = gpurt.Session(onnx_model(f"(float[9] x0) => (float[n,m] x6) {{ {stages} }}"), ["cpu"])
    first, second = (plans_of(session, {"x0": normal(9)}) for _ in range(2))
    assert len(first) > 4
    assert first == second


def test_sizes_that_depend_on_data_are_not_compiled_in(kernel_backend):
    graph = "(float[64] x, int64[1] end) => (float[n] y) { s = Slice (x, zero, end) y = Exp (s) }"
    session, x = gpurt.Session(onnx_model(graph, zero=[0]), [kernel_backend]), normal(64)
    counts = []
    for end in range(3, 19, 2):
        assert_close(session.run({"x": x, "end": np.int64([end])}), {"y": np.exp(x[:end])})
        counts.append(kernel_count(session))
    assert counts[-1] == counts[2]


@pytest.mark.parametrize("shape", [(1, 3, 48, 192), (3, 3, 48, 100)], ids=str)
def test_a_text_classifier_of_any_width(models, backend, shape):
    session = gpurt.Session(models / "ppocr_v2_cls.onnx", [backend])
    if not session._open_runner().compiler.backends[backend].info.is_gpu and backend != "cpu":
        pytest.skip("its many kernels take long to compile for a CPU")
    feeds = {"x": normal(*shape)}
    assert_close(session.run(feeds), onnxruntime_outputs(models / "ppocr_v2_cls.onnx", feeds))


def test_a_voice_detector_carries_its_state_at_either_rate(models, backend):
    path = models / "silero_vad.onnx"
    session = gpurt.Session(path, [backend])
    on_gpu = session._open_runner().compiler.backends[backend].info.is_gpu
    rates = [(16000, 576, 1), (8000, 288, 3)]
    for rate, samples, batch in rates if on_gpu or backend == "cpu" else rates[:1]:
        state = np.zeros((2, batch, 128), np.float32)
        for seed in range(3):
            sound = 0.3 * normal(batch, samples, seed=seed)
            feeds = {"input": sound, "state": state, "sr": np.array(rate)}
            outputs = session.run(feeds)
            assert_close(outputs, onnxruntime_outputs(path, feeds))
            state = outputs["stateN"]
