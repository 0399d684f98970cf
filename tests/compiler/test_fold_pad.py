import numpy as np
import pytest

import gpurt
from tests.support import assert_close, onnx_model, onnxruntime_outputs, plans_of, random_feeds


def steps_of(session, feeds):
    (plan,) = plans_of(session, feeds)
    return [step.node.op.name for step in plan.steps]


@pytest.mark.parametrize(
    ("mode", "pads", "fill", "folds"),
    [
        ("constant", [0, 0, 1, 0, 0, 0, 2, 3], 0, True),
        ("constant", [0, 0, 1, 0, 0, 0, 2, 3], 1, False),
        ("constant", [1, 0, 1, 0, 0, 0, 2, 3], 0, False),
        ("edge", [0, 0, 1, 0, 0, 0, 2, 3], 0, False),
    ],
)
def test_only_spatial_zeros_fold(mode, pads, fill, folds):
    model = onnx_model(
        f"""(float[1, 3, 6, 7] x) => (float[?, ?, ?, ?] y) {{
            padded = Pad <mode = "{mode}"> (x, pads, fill)
            y = Conv <pads = [1, 0, 0, 1], strides = [2, 1]> (padded, w)
        }}""",
        pads=pads,
        fill=np.float32(fill),
        w=(4, 3, 3, 3),
    )
    session = gpurt.Session(model, ["cpu"])
    feeds = random_feeds(session)
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds))
    assert ("pad" not in steps_of(session, feeds)) == folds


@pytest.mark.parametrize(("fill", "folds"), [(7, True), (0, False)])
def test_a_quantised_pad_folds_if_it_holds_the_zero_point(fill, folds):
    model = onnx_model(
        """(uint8[1, 2, 4, 4] x) => (int32[?, ?, ?, ?] y) {
            padded = Pad (x, pads, fill)
            y = ConvInteger (padded, w, zero)
        }""",
        pads=[0, 0, 1, 1, 0, 0, 1, 1],
        fill=np.uint8(fill),
        zero=np.uint8(7),
        w=np.arange(36, dtype=np.uint8).reshape(2, 2, 3, 3),
    )
    session, feeds = gpurt.Session(model, ["cpu"]), {"x": np.full((1, 2, 4, 4), 200, np.uint8)}
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds))
    assert ("pad" not in steps_of(session, feeds)) == folds
