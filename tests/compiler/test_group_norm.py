import pytest

import gpurt
from tests.support import assert_close, onnx_model, onnxruntime_outputs, plans_of, random_feeds


def exported(merged=(2, 3, -1), restored=(2, 6, 5, 7), scale=(6, 1, 1)):
    """As PyTorch spells GroupNorm and SiLU, between two convolutions."""
    return onnx_model(
        """(float[2, 4, 5, 7] x) => (float[?, ?, ?, ?] y) {
            features = Conv (x, w)
            groups = Reshape (features, merged)
            normalised = InstanceNormalization (groups, gain, shift)
            channels = Reshape (normalised, restored)
            scaled = Mul (scale, channels)
            shifted = Add (scaled, bias)
            gate = Sigmoid (shifted)
            active = Mul (shifted, gate)
            y = Conv (active, v)
        }""",
        w=(6, 4, 1, 1),
        v=(2, 6, 1, 1),
        merged=list(merged),
        restored=list(restored),
        gain=merged[1:2],
        shift=merged[1:2],
        scale=scale,
        bias=(1, 6, 1, 1),
    )


def checked_ops(model, backend):
    session = gpurt.Session(model, [backend])
    feeds = random_feeds(session)
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds, rewrites=False))
    assert gpurt.validate(model, feeds, backends=[backend]).ok
    return [step.op for step in plans_of(session, feeds)[0].steps]


def test_a_group_norm_is_one_step_with_its_scale_and_activation(backend):
    assert checked_ops(exported(), backend) == ["conv", "norm", "conv"]


@pytest.mark.parametrize(
    "model",
    [
        exported(merged=(2, 5, -1)),
        exported(merged=(1, 3, -1)),
        exported(restored=(2, 6, 7, 5)),
        exported(scale=(7,)),
    ],
    ids=["groups cut channels", "groups span items", "another shape", "scale along width"],
)
def test_lookalikes_keep_their_meaning(model):
    assert checked_ops(model, "cpu").count("norm") == 1
