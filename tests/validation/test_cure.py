import subprocess

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.cli.main import main
from tests.support import assert_close, compiles_slowly, normal, onnx_model, onnxruntime_outputs

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered in cast")

WEIGHTS = {
    "w": normal(32, 32) / 6,
    "big": 8000 * normal(32, 32, seed=1),
    "small": 1e-3 * normal(32, 32, seed=2),
    "huge": 1e5 * normal(32, 32, seed=3),
    "gain": (32,),
}
FEEDS = {"x": normal(4, 32, seed=4)}
STREAM = "d = MatMul(x, big) h = Add(x, d) n = LayerNormalization(h, gain) y = MatMul(n, w)"


def model_of(nodes):
    return onnx_model(
        f"(float[4,32] x) => (float[] y) {{ {nodes} }}", turns=np.int64(12), **WEIGHTS
    )


def cure_of(model, backend="cpu", **options):
    options |= {"backends": [backend], "precision": "fp16"}
    validation = gpurt.validate(model, FEEDS, **options)
    assert not validation.ok
    options["keep_fp32"] = [*options.get("keep_fp32", ()), *validation.keep_fp32]
    assert gpurt.validate(model, FEEDS, **options).ok
    outputs = gpurt.Session(model, **options).run(FEEDS)
    assert_close(outputs, onnxruntime_outputs(model, FEEDS), 1e-2)
    return validation.keep_fp32


def test_a_residual_stream_is_cured_by_one_cheap_node(backend):
    if compiles_slowly(backend):
        pytest.skip("each trial compiles kernels of its own")
    assert cure_of(model_of(STREAM), backend) in (["h"], ["n"])


def test_a_deep_stream_is_cured_by_an_op_type():
    layers = [
        f"""n{i} = LayerNormalization(h{i}, gain) d{i} = MatMul(n{i}, big)
        h{i + 1} = Add(h{i}, d{i})"""
        for i in range(6)
    ]
    model = model_of(f"h0 = Relu(x) {' '.join(layers)} y = LayerNormalization(h6, gain)")
    assert cure_of(model) in (["Add"], ["LayerNormalization"])


TWICE = """a = MatMul(x, big) b = MatMul(a, small) c = Tanh(b)
    d = MatMul(c, huge) e = LayerNormalization(d, gain) y = MatMul(e, w)"""


def test_only_the_gemms_that_need_it_are_kept():
    assert sorted(cure_of(model_of(TWICE))) == ["b", "d"]


def test_the_cure_adds_to_the_keys_given():
    assert cure_of(model_of(TWICE), keep_fp32=["d"]) == ["b"]


def test_an_overflow_in_a_late_turn_of_a_loop_is_found():
    loop = """y = Loop<body=b (int64 turn, bool go, float[] old) => (bool on, float[] new) {
        on = Identity(go) h = MatMul(old, w) s = Add(h, h) new = Gemm<alpha=2.0>(s, w)
    }>(turns, , x)"""
    assert cure_of(model_of(loop))


def test_a_model_in_fp16_has_no_cure():
    model = onnx_model("(float16[4] x) => (float16[4] y) { y = Exp(x) }")
    feeds = {"x": np.full(4, 20, "f2")}
    validation = gpurt.validate(model, feeds, backends=["cpu"], precision="fp16")
    assert (validation.ok, validation.keep_fp32) == (False, [])
    assert "no --keep-fp32 cures" in str(validation)


@pytest.mark.parametrize("name", ["it's a $(name); *", "--json", "é\x1b[2J\n'"])
def test_run_points_to_validate_whose_flags_survive_a_shell(name, tmp_path, capsys):
    model = model_of("a = MatMul(x, huge) y = Neg(a)")
    model.graph.node[0].name = name
    onnx.save(model, tmp_path / "model.onnx")
    words = [str(tmp_path / "model.onnx"), "--backend", "cpu", "--precision", "fp16"]
    assert main(["run", *words]) == 0
    assert "`gpurt validate`" in capsys.readouterr().err
    assert main(["validate", *words]) == 1
    flags = capsys.readouterr().out.partition("flags added: ")[2].splitlines()[0]
    split = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {flags}"]).decode()
    assert split.split("\0")[:-1] == ["--keep-fp32", name]
    for command in (["validate"], ["run"], ["bench", "--runs=1"]):
        assert main([*command, *words, "--keep-fp32", name]) == 0
        assert "NaN" not in capsys.readouterr().err
