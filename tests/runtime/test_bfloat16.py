"""bfloat16 as a model's type and as a precision."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import gpurt
from gpurt import InputError, Session
from gpurt.backends.gpu.codegen.kernel_files import BUILT_IN
from gpurt.cli.main import main
from gpurt.compat import onnxruntime as ort
from gpurt.ir.types import BFLOAT16
from tests.support import assert_close, normal, onnx_model, plans_of, require_backend

TWICE = "(bfloat16[n] x) => (bfloat16[n] y) { y = Add(x, x) }"
LAYERS = """({0}[24,32] x) => ({0}[] y) {{
    h = MatMul(x, w) g = Gelu(h) m = LayerNormalization(g, gain) y = MatMul(m, w)
}}"""


def layers(dtype):
    weights = {"w": normal(32, 32, seed=1) / 4, "gain": normal(32, seed=2)}
    rounded = {name: x.astype(BFLOAT16).astype(dtype) for name, x in weights.items()}
    return onnx_model(LAYERS.format("bfloat16" if dtype == BFLOAT16 else "float"), 20, **rounded)


@pytest.mark.parametrize("result", ["y = Identity(n)", "y = Cast<to=1>(n)"])
@pytest.mark.parametrize("spare", [0, 1], ids=["vectors", "scalars"])
def test_every_tie_rounds_to_even_and_every_nan_stays(backend, result, spare):
    upper = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16
    bits = (upper | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).ravel()[spare:]
    kind = "float" if "Cast" in result else "bfloat16"
    model = onnx_model(f"(float[{bits.size}] x) => ({kind}[] y) {{ n = Cast<to=16>(x) {result} }}")
    y = Session(model, [backend]).run({"x": bits.view(np.float32)})["y"]
    with np.errstate(invalid="ignore"):
        wanted = bits.view(np.float32).astype(BFLOAT16).astype(np.float32)
        np.testing.assert_array_equal(y.astype(np.float32), wanted)


def test_a_model_in_bfloat16_runs_and_validates(backend):
    x = normal(24, 32).astype(BFLOAT16)
    y = Session(layers(BFLOAT16), [backend]).run({"x": x})["y"]
    wanted = Session(layers(np.float32), ["cpu"]).run({"x": x.astype(np.float32)})
    assert y.dtype == BFLOAT16
    assert_close({"y": y.astype(np.float32)}, wanted, 2**-6)
    assert gpurt.validate(layers(BFLOAT16), {"x": x}, backends=[backend]).ok


def test_the_precision_holds_what_fp16_cannot(backend):
    model = onnx_model(
        "(float[24,32] x) => (float[] y) { h = MatMul(x, w) y = MatMul(h, w) }", w=(32, 32)
    )
    session, feeds = Session(model, [backend], "bf16"), {"x": normal(24, 32) * 1e12}
    first = next(step for step in plans_of(session)[0].steps if step.op == "matmul")
    assert (first.inputs[1].dtype, first.outputs[0].dtype) == (BFLOAT16, BFLOAT16)
    assert_close(session.run(feeds), Session(model, ["cpu"]).run(feeds), 2**-6)
    assert gpurt.validate(model, feeds, backends=[backend], precision="bf16").ok


def test_one_narrow_precision_does_not_convert_the_other_and_says_so(caplog):
    feeds = {"x": normal(24, 32).astype(BFLOAT16)}
    own = Session(layers(BFLOAT16), ["cpu"], "bf16").run(feeds)
    assert caplog.text == ""
    assert_close(Session(layers(BFLOAT16), ["cpu"], "fp16").run(feeds), own, 0)
    assert caplog.text.count("fp16 does not convert the layers that are bf16") == 1


def test_a_mask_of_the_lowest_float_does_not_round_to_infinity(backend):
    graph = (
        "(float[8,8] x) => (float[] y) { s = MatMul(x, x) m = Add(s, mask) y = Softmax<axis=0>(m) }"
    )
    model = onnx_model(graph, mask=np.full((8, 8), np.finfo(np.float32).min))
    y = Session(model, [backend], "bf16").run({"x": normal(8, 8)})["y"]
    np.testing.assert_allclose(y, 1 / 8, 1e-6)


def test_tiny_and_huge_values_survive_the_functions(backend):
    graph = "(bfloat16[4] x) => (bfloat16[] erf, bfloat16[] one) { erf = Erf(x) one = Div(x, x) }"
    session = Session(onnx_model(graph), [backend])
    outputs = session.run({"x": np.array([2.0**-100, -(2.0**-30), 8, 2.0**127], BFLOAT16)})
    erf = [1.128 * 2.0**-100, -1.128 * 2.0**-30, 1, 1]
    np.testing.assert_allclose(outputs["erf"].astype(float), erf, 2**-8)
    assert outputs["one"].tolist() == [1] * 4


def test_no_module_asks_numpy_whether_a_type_is_a_float():
    """TFLite has no bfloat16 here, so its frontend may."""
    paths = [p for p in Path(gpurt.__file__).parent.rglob("*.py") if "tflite" not in p.parts]
    asking = [p.name for p in paths if re.search(r'\.kind [=!]= "f"', p.read_text("utf-8"))]
    assert asking == [], "bfloat16 is of the kind V: use gpurt.ir.types.is_float"


def test_a_wrong_rounding_is_found_and_saved(tmp_path, capsys):
    backend, header = require_backend("opencl"), tmp_path / "prelude" / "bfloat16.h"
    header.parent.mkdir()
    text = (BUILT_IN / "prelude" / header.name).read_text()
    header.write_text(text.replace("bits + 0x7fffu", "bits + 0x27fffu"))
    onnx.save(onnx_model(TWICE.replace("[n]", "[64]")), tmp_path / "m.onnx")
    saved, options = tmp_path / "saved", ["--backend", backend, "--kernels", str(tmp_path)]
    assert main(["validate", str(tmp_path / "m.onnx"), *options, "--save-failure", str(saved)]) == 1
    again = ["validate", str(saved / "model.onnx"), "--input", str(saved / "inputs.npz")]
    assert (main([*again, *options]), main([*again, "--backend", backend])) == (1, 0)
    assert capsys.readouterr().out.count("wrong value") >= 2


def test_numbers_take_the_type_and_other_arrays_are_refused():
    session = Session(onnx_model(TWICE), ["cpu"])
    assert session.run({"x": [1.5, 2.0**100]})["y"].tolist() == [3, 2**101]
    with pytest.raises(InputError, match="must be bfloat16, got uint16"):
        session.run({"x": np.ones(2, np.uint16)})


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_torch_tensors_go_in_and_come_back(device):
    torch = pytest.importorskip("torch")
    session = Session(onnx_model(TWICE), [require_backend(device)])
    x = torch.tensor([1.5, 0, -3e30, 0], dtype=torch.bfloat16, device=device)[::2]
    y = session.run({"x": x})["y"]
    assert y.dtype == BFLOAT16
    back = torch.from_dlpack(y if device == "cuda" else y.view(np.int16)).view(torch.bfloat16)
    assert torch.equal(back, x + x)


def test_cupy_arrays_go_in_and_come_back():
    session = Session(onnx_model(TWICE), [require_backend("cuda")])
    import cupy

    y = session.run({"x": cupy.asarray(np.array([1.5, 0, 2.0**100, 0], BFLOAT16))[::2]})["y"]
    assert y.get().tolist() == [3, 2**101]


def test_the_command_line_reads_what_numpy_and_it_save(tmp_path, capsys):
    model, x, y = (str(tmp_path / name) for name in ("m.onnx", "x.npy", "y.npz"))
    onnx.save(onnx_model(TWICE), model)
    np.save(x, np.array([1.5, -4], BFLOAT16))
    words = [model, "--backend", "cpu", "--input", f"x={x}", "--json"]
    assert main(["run", *words, "--output", y]) == 0
    (summary,) = json.loads(capsys.readouterr().out)["outputs"]
    assert (summary["dtype"], summary["min"], summary["mean"]) == ("bfloat16", -8, -2.5)
    assert np.load(y)["y"].view(BFLOAT16).tolist() == [3, -8]
    assert main(["validate", *words, "--expect", y]) == 0
    assert main(["validate", *words, "--expect", x]) == 1


def test_onnxruntime_scripts_pass_its_bits_as_uint16():
    session = ort.InferenceSession(onnx_model(TWICE).SerializeToString())
    wrap = ort.OrtValue.ortvalue_from_numpy_with_onnx_type
    x, y = np.uint16([0x3FC0]), np.uint16([0])
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", wrap(x, onnx.TensorProto.BFLOAT16))
    binding.bind_ortvalue_output("y", wrap(y, onnx.TensorProto.BFLOAT16))
    session.run_with_iobinding(binding)
    assert (session.get_inputs()[0].type, y[0]) == ("tensor(bfloat16)", 0x4040)
    with pytest.raises(InputError, match="cannot hold the bits of bfloat16"):
        wrap(np.ones(2, np.float32), onnx.TensorProto.BFLOAT16)
