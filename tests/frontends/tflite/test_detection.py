"""TFLite_Detection_PostProcess, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import gpurt
from gpurt.compat.litert import Interpreter
from tests.support import assert_close, compiles_slowly
from tests.tflite_support import (
    Tensor,
    feeds_of,
    invoke,
    one_op,
    reference_interpreter,
    tflite_file,
    weights,
)

OPTIONS = {
    "max_detections": 10,
    "max_classes_per_detection": 1,
    "num_classes": 4,
    "nms_score_threshold": 0.25,
    "nms_iou_threshold": 0.3,
    "y_scale": 10.0,
    "x_scale": 8.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}
CASES = {
    "plain": {},
    "no background, with key points": {"num_classes": 5, "length": 8},
    "few pass": {"nms_score_threshold": 252 / 256, "max_detections": 40},
    "none pass": {"nms_score_threshold": 2.0},
    "more places than boxes": {"count": 3, "max_detections": 20},
    "few for each class": {"detections_per_class": 2, "nms_iou_threshold": 1},
    "several classes": {"max_classes_per_detection": 3},
    "more classes than there are": {"max_classes_per_detection": 6},
}


def detector(dtype=np.float32, count=300, length=4, **changes):
    if dtype == np.uint8:
        encodings, scores = (
            Tensor((1, count, length), dtype, 0.02, 120),
            Tensor((1, count, 5), dtype, 1 / 256),
        )
        anchors = weights((count, 4), dtype, values=(40, 255), scale=0.004, zero_point=3)
    else:
        encodings, scores = Tensor((1, count, length)), Tensor((1, count, 5), values=(0, 1))
        anchors = weights((count, 4), values=(0.1, 1))
    fields = {name: value for name, value in (OPTIONS | changes).items() if value is not None}
    outputs = [Tensor((), dtype) for _ in range(4)]  # as old converters declare them
    inputs = [encodings, scores, anchors]
    return one_op("TFLite_Detection_PostProcess", inputs, outputs, flexbuffers.Dumps(fields))


def expected_of(graph, feeds):
    """LiteRT leaves the places that it does not fill as they were, so they are zeroed here."""
    fields, found = (
        flexbuffers.Loads(graph.ops[0].options),
        invoke(reference_interpreter(tflite_file(graph)), feeds),
    )
    *lists, (count,) = found.values()
    width = 1 if fields.get("use_regular_nms") else fields["max_classes_per_detection"]
    rows, columns = np.divmod(np.arange(lists[0].shape[1]), width)
    for values in lists:
        values[0, (rows >= count) | (columns >= fields["num_classes"])] = 0
    return found


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("regular", [None, True], ids=["fast", "regular"])
@pytest.mark.parametrize("case", CASES)
def test_detections_are_those_of_litert(case, regular, dtype, backend):
    if compiles_slowly(backend) and (case, dtype) != ("few pass", np.uint8):
        pytest.skip("one case stands for all where kernels compile slowly")
    graph = detector(dtype, use_regular_nms=regular, **CASES[case])
    session = gpurt.Session(tflite_file(graph), [backend])
    for seed in range(3):
        feeds = feeds_of(graph, seed)
        if dtype == np.uint8 and "max_classes_per_detection" in CASES[case]:
            feeds["t1"] = feeds["t1"] % 51 * 5 + np.arange(5, dtype=dtype)  # no ties in a box
        assert_close(session.run(feeds), expected_of(graph, feeds), 1e-6)


def test_the_outputs_details_are_known_before_a_run():
    content = tflite_file(detector(np.uint8))
    ours = Interpreter(model_content=content, backends=["cpu"])
    ours.allocate_tensors()
    found, wanted = (
        [(y["shape"].tolist(), y["dtype"]) for y in interpreter.get_output_details()]
        for interpreter in (ours, reference_interpreter(content))
    )
    assert found == wanted


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_classes": 2}, "does not score 300 boxes for 2 classes"),
        ({"y_scale": None}, "the option y_scale is missing"),
        ({"nms_iou_threshold": 0}, "nms_iou_threshold must be above 0"),
        ({"max_detections": -1}, "must be positive"),
        ({"length": 3}, "expected the boxes of one image"),
    ],
)
def test_a_bad_detector_is_refused(changes, message):
    with pytest.raises(gpurt.ModelError, match=message):
        gpurt.Session(tflite_file(detector(**changes)), ["cpu"])
