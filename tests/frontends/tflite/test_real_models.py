"""Published models against LiteRT's reference kernels, on a photo and on noise."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

import gpurt
from gpurt.cli.main import main
from tests.support import assert_close, compiles_slowly, photo
from tests.tflite_support import (
    Tensor,
    drawn,
    invoke,
    packed,
    reference_interpreter,
    schema,
)

QUANTIZED = [
    "deeplabv3_mnv2_dm05_pascal_quant",
    "kws_int8",
    "mobilenet_v1_0.25_128_quant",
    "mobilenet_v2_1.0_224_quant",
    "movenet_single_pose_lightning_ptq",
    "person_detect",
    "resnet8_int8",
    "vww_96_int8",
]
FLOAT = [
    "basic_pitch_nmp",
    "face_detection_short_range",
    "mnist_lstm_float",
    "resnet8_float",
    "selfie_segmentation",
]
# LiteRT rounds a hybrid model's activations to 8 bits at every layer, and gpurt does not.
TOLERANCES = dict.fromkeys(QUANTIZED, 0) | dict.fromkeys(FLOAT, 1e-4) | {"kws_hybrid": 0.05}
ON_SLOW_BACKENDS = ("kws_int8", "resnet8_int8")


def with_valid_bias_axes(content):
    """LiteRT refuses person_detect, whose biases name an axis that they do not have."""
    model = schema.ModelT.InitFromPackedBuf(content)
    for tensor in model.subgraphs[0].tensors:
        if len(tensor.shape) == 1 and tensor.quantization:
            tensor.quantization.quantizedDimension = 0
    return packed(model)


@functools.cache
def references(path):
    content = path.read_bytes()
    content = with_valid_bias_axes(content) if path.stem == "person_detect" else content
    resolver = "AUTO" if path.stem == "selfie_segmentation" else "BUILTIN_REF"
    (x,) = reference_interpreter(content, resolver).get_input_details()
    shape = tuple(x["shape"].tolist())
    arrays = [drawn(Tensor(shape, x["dtype"]), np.random.default_rng(0))]
    arrays += [photo(shape, x["dtype"])] if len(shape) == 4 else []
    feeds = [{x["name"]: array} for array in arrays]
    return [(feed, invoke(reference_interpreter(content, resolver), feed)) for feed in feeds]


@pytest.mark.parametrize("name", TOLERANCES)
def test_model_matches_litert(name, models, backend):
    if compiles_slowly(backend) and name not in ON_SLOW_BACKENDS:
        pytest.skip("a few models stand for all where kernels compile slowly")
    path = models / f"{name}.tflite"
    session = gpurt.Session(path, [backend])
    for feeds, expected in references(path):
        assert_close(session.run(feeds), expected, TOLERANCES[name])


def test_a_batch_gives_each_image_its_own_result(models):
    path = models / "resnet8_int8.tflite"
    session = gpurt.Session(path, ["cpu"])
    (x,), (y,) = session.inputs, session.outputs
    assert (x.shape, x.quantization.zero_points) == ((None, 32, 32, 3), (-128,))
    feeds, expected = zip(*references(path), strict=True)
    batch = session.run({x.name: np.concatenate([feed[x.name] for feed in feeds])})
    np.testing.assert_array_equal(batch[y.name], np.concatenate([e[y.name] for e in expected]))


def test_circle_sample_equals_the_same_graph_as_tflite(models, backend):
    content = (models / "test_onnx.circle").read_bytes()
    session = gpurt.Session(content, [backend])
    feeds = {x.name: drawn(Tensor(x.shape), np.random.default_rng(0)) for x in session.inputs}
    model = schema.ModelT.InitFromPackedBuf(content)
    model.version = 3
    expected = invoke(reference_interpreter(packed(model)), feeds)
    assert_close(session.run(feeds), expected)


@pytest.mark.parametrize(("start", "end"), [(10, 11), (3, 3)])
def test_circle_loop_runs_while_its_counter_is_ten(start, end, models, backend):
    session = gpurt.Session(models / "while_000.circle", [backend])
    outputs = session.run({"ifm1": np.int32(start), "ifm4": np.ones((2, 3), np.float32)})
    assert outputs == {"ofm1": end}


@pytest.mark.parametrize("name", [*TOLERANCES, "test_onnx", "while_000"])
def test_validate_and_profile(name, models, kernel_backend):
    if compiles_slowly(kernel_backend) and name != "kws_int8":
        pytest.skip("one model stands for all where kernels compile slowly")
    (path,) = models.glob(f"{name}.*")
    assert gpurt.validate(path, backends=[kernel_backend], quick=True).ok
    assert gpurt.profile(path, backends=[kernel_backend]).total_us > 0


def test_run_quantises_a_photo_and_prints_real_scores(models, capsys):
    model, cat = models / "resnet8_int8.tflite", Path(__file__).parents[3] / "examples" / "cat.jpg"
    assert main(["run", str(model), "--input", str(cat), "--backend", "cpu", "--json"]) == 0
    (scores,) = json.loads(capsys.readouterr().out)["outputs"]
    assert (scores["dtype"], scores["min"]) == ("int8", 0)
    assert scores["mean"] == pytest.approx(0.1, abs=0.005)
