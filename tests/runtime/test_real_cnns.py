import pytest

from gpurt import Session
from tests.support import assert_close, onnxruntime_outputs, plans_of, random_feeds


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("mnist.onnx", 1e-4), ("squeezenet_fp16.onnx", 2e-2), ("ultraface_rfb_320.onnx", 1e-4)],
)
def test_one_backend_alone_matches_onnxruntime_with_the_same_bits_each_run(
    models, backend, name, tolerance
):
    session = Session(models / name, [backend])
    feeds = random_feeds(session)
    outputs = session.run(feeds)
    assert_close(outputs, onnxruntime_outputs(models / name, feeds), tolerance)
    session.run(random_feeds(session, seed=1))
    assert_close(session.run(feeds), outputs, 0)


def test_squeezenet_needs_no_concat_and_little_memory(models, backend):
    (plan,) = plans_of(Session(models / "squeezenet_fp16.onnx", [backend]))
    assert "concat" not in {step.op for step in plan.steps}
    assert len(plan.steps) <= 36
    assert plan.memory.arena_bytes <= 1.15 * plan.memory.peak_live_bytes
