"""Tuning, models, the command line, and mistakes."""

import logging
import re

import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers

import gpurt
from gpurt.cli.main import main
from tests.small_models import run_json
from tests.support import normal, onnx_model, require_backend

SHIFT = {
    "opencl": """__kernel void shift(__global const float* x, __global float* y, int n, float by) {
        int i = get_global_id(0);
        if (i < n) y[i] = x[i] + by * i; }""",
    "cuda": """__global__ void shift(const float* x, float* y, int n, float by) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) y[i] = x[i] + by * i; }""",
    "vulkan": """#version 450
        layout(local_size_x_id = 0) in;
        layout(binding = 0) buffer X { float x[]; }; layout(binding = 1) buffer Y { float y[]; };
        layout(push_constant) uniform P { int n; float by; };
        void main() { int i = int(gl_GlobalInvocationID.x); if (i < n) y[i] = x[i] + by * i; }""",
}
SUFFIXES = {"opencl": "cl", "cuda": "cu", "vulkan": "comp"}


def shifted(x, by=1.0):
    return x + by * np.arange(x.size).reshape(x.shape)


def launch(x, *, by, SIZE=32):
    return dict(threads=x.size, group_size=SIZE, scalars=[x.size, by])


def shift(kernel_of, api="opencl", text=None, **changes):
    options = dict(reference=shifted, launch=launch) | changes
    return kernel_of(f"shift.{SUFFIXES[api]}", text or SHIFT[api], **options)


@pytest.mark.parametrize("api", SHIFT)
@pytest.mark.parametrize("precision", [None, "fp16"])
def test_in_a_model_it_gets_dense_tensors_of_the_models_type(api, precision, kernel_of):
    shift(kernel_of, api, flops=lambda x: 2 * x.size).register("Shift")
    model = onnx_model(
        """(float[n, 6] x) => (float[6, m] y) {
            p = MatMul(x, w)
            t = Transpose(p)
            a = Shift <by = 0.5> (t)
            b = Shift(a)
            y = Concat <axis = 1> (t, b)
        }""",
        w=np.eye(6, dtype=np.float32),
    )
    session = gpurt.Session(model, [api], precision=precision)
    for x in (np.arange(6.0 * n, dtype=np.float32).reshape(n, 6) for n in (5, 7)):
        wanted = np.concatenate([x.T, shifted(x.T, 1.5)], 1)
        np.testing.assert_array_equal(session.run({"x": x})["y"], wanted)
    result = gpurt.validate(model, {"x": x}, backends=[api], precision=precision)
    assert result.ok, result


@pytest.mark.parametrize("api", SHIFT)
def test_a_model_of_it_is_profiled(api, kernel_of):
    shift(kernel_of, api, flops=lambda x: 2 * x.size).register("com.example.Shift")
    b = gpurt.GraphBuilder()
    graph = b.build({"y": b.custom("Shift", b.input("x", (100,)), by=2.0)})
    np.testing.assert_array_equal(
        gpurt.Session(graph, ["cpu"]).run({"x": np.zeros(100, np.float32)})["y"],
        np.arange(0, 200, 2),
    )
    (step,) = gpurt.profile(graph, backends=[api]).steps
    assert (step.flops, [(x.grid, x.workgroup) for x in step.launches]) == (200, [(4, 32)])


def test_a_wrong_kernel_fails_in_a_model_and_another_api_refuses_it(kernel_of):
    shift(kernel_of, text=SHIFT["opencl"].replace("by * i", "by * i * 1.001f")).register("Shift")
    model = onnx_model("(float[3, 9] x) => (float[3, 9] y) { y = Shift(x) }")
    assert gpurt.validate(model, backends=["opencl"]).steps[0].fault.kind == "wrong value"
    with pytest.raises(gpurt.UnsupportedError, match=r"shift\.cl is for opencl"):
        gpurt.Session(model, [require_backend("vulkan")])


def test_a_default_session_takes_the_kernels_api(kernel_of, monkeypatch):
    monkeypatch.setattr("gpurt.backends.registry.default_backends", lambda: ["cpu"])
    shift(kernel_of).register("com.example.Shift")
    b = gpurt.GraphBuilder()
    graph = b.build({"y": b.custom("Shift", b.input("x", (9,)))})
    assert [step.backend for step in gpurt.validate(graph, quick=True).steps] == ["opencl"]


def test_it_is_a_custom_operator_of_tflite(kernel_of):
    from tests.tflite_support import Tensor, one_op, tflite_file

    shift(kernel_of).register("com.example.Shift")
    graph = one_op("Shift", [Tensor((2, 3))], op_options=bytes(flexbuffers.Dumps({"by": 0.5})))
    (y,) = gpurt.Session(tflite_file(graph), ["opencl"]).run({"t0": normal(2, 3)}).values()
    np.testing.assert_allclose(y, shifted(normal(2, 3), 0.5), rtol=1e-6)


def test_tuning_lists_what_cannot_run_and_keeps_the_fastest(kernel_of, capsys):
    text = SHIFT["opencl"].replace(
        "if (i < n)",
        """\n#if WASTE == 1\n#error not this one\n#endif
        float waste = i;  // a compiler may drop an empty loop, even a volatile one
        for (int k = 0; k < WASTE; ++k) waste = 0.5f * waste + 1;
        if (waste == -1) return;
        if (i < n)""",
    )

    def kernel():
        return shift(
            kernel_of, text=text, tunables={"WASTE": [20_000, 1, 0], "SIZE": [32, 1 << 20]}
        )

    assert kernel().profile((100,)).configuration == {"WASTE": 20_000, "SIZE": 32}
    tuning = kernel().tune([(64,)], quick=True)
    assert (tuning.best, len(tuning.timings)) == ({"WASTE": 0, "SIZE": 32}, 2)
    shown = capsys.readouterr().out
    assert all(x in shown for x in ("spread", "not this one", "1,048,576", "kept"))
    profile = kernel().profile((100,), cache="flushed")
    assert (profile.configuration, profile.bytes) == (tuning.best, 800)
    assert "GB/s" in str(profile)


def test_an_edited_file_is_read_again(kernel_of, tmp_path):
    kernel, x = shift(kernel_of), normal(4)
    np.testing.assert_allclose(kernel(x), shifted(x), rtol=1e-6)
    (tmp_path / "shift.cl").write_text(SHIFT["opencl"].replace(" + by * i", ""))
    np.testing.assert_array_equal(kernel(x), x)


def test_a_hang_is_reported_and_stops_nothing(kernel_of):
    text = SHIFT["opencl"].replace("if (i < n)", "for (volatile int k = HANGS; k;); if (i < n)")
    kernel = shift(kernel_of, text=text, tunables={"HANGS": [1, 0]})
    if gpurt.devices()[0].is_gpu:
        pytest.skip("a GPU may be shared")
    kernel(normal(4), HANGS=0)  # so that it is compiled
    result = kernel.validate([(4,)], quick=True, timeout=2)
    assert [x.message for x in result.outcomes] == ["crash: it did not finish in 2 s", ""]


OPS = """
import numpy as np, gpurt
print("a remark")
gpurt.Kernel("wild.{suffix}", tunables={{"FAR": [1, 0]}}, cases=[(40,)],
    reference=lambda x: x + np.arange(40),
    launch=lambda x: dict(groups=1, group_size=64, scalars=[40, 1]))
"""


@pytest.mark.parametrize("api", ["opencl", "cuda"])
def test_check_and_tune_survive_a_crash(api, tmp_path, capsys):
    require_backend(api)
    (tmp_path / f"wild.{SUFFIXES[api]}").write_text(
        SHIFT[api].replace("y[i]", "y[i + FAR * (1L << 44)]")
    )
    (tmp_path / "ops.py").write_text(OPS.format(suffix=SUFFIXES[api]))
    status, result = run_json(capsys, "check", "--quick", "--ops", tmp_path / "ops.py")
    found = [(x["variant"], x["status"], x["message"][:5]) for x in result["checks"]]
    assert (status, found) == (1, [("FAR=1", "failed", "crash"), ("FAR=0", "passed", "")])
    status, result = run_json(capsys, "tune", "--ops", tmp_path / "ops.py")
    assert (status, result["kernels"][0]["winners"]) == (0, {"float32[40]": {"FAR": 0}})


def test_tune_takes_its_cases_from_a_model(tmp_path, capsys):
    require_backend("opencl")
    (tmp_path / "shift.cl").write_text(SHIFT["opencl"])
    made = (
        OPS.format(suffix="cl").replace("wild", "shift").replace('tunables={"FAR": [1, 0]}, ', "")
    )
    (tmp_path / "ops.py").write_text(f"{made.rstrip()}.register('Shift')".replace("(40,)", "(9,)"))
    onnx.save(onnx_model("(float[40] x) => (float[40] y) { y = Shift(x) }"), tmp_path / "m.onnx")
    options = ["--ops", tmp_path / "ops.py", "--backend", "opencl", "--quick"]
    status, result = run_json(capsys, "tune", tmp_path / "m.onnx", *options)
    assert (status, result["kernels"][0]["winners"]) == (0, {"float32[40]": {}})
    assert [step["op"] for step in result["steps"]] == ["shift"]
    assert main(["tune", *map(str, options), "--precision", "fp16"]) == 2
    assert "do not apply" in capsys.readouterr().err


RAW = """KERNEL raw(INPUT x, RESULT y, int count) {
    if (GLOBAL_ID < count) y[GLOBAL_ID] = BY * x[GLOBAL_ID];
}"""


@pytest.mark.parametrize("api", ["opencl", "cuda"])
def test_register_op_copies_for_raw_pointers_and_warns_of_unused_keys(api, tmp_path, caplog):
    (tmp_path / "raw.c").write_text(RAW)
    gpurt.register_op(
        "Raw",
        shape=lambda x: x,
        reference=lambda x: 3 * x,
        kernel=tmp_path / "raw.c",
        launch=lambda x: {
            "groups": (2, 2),
            "group_size": (4, 4),
            "defines": {"BY": 3},
            "gruops": 1,
        },
    )
    model = onnx_model(
        "(float[5, 7] x) => (float[7, 5] y) { t = Transpose(x) r = Raw(t) y = Relu(r) }"
    )
    with caplog.at_level(logging.WARNING):
        y = gpurt.Session(model, [require_backend(api)]).run({"x": normal(5, 7)})["y"]
    np.testing.assert_array_equal(y, np.maximum(3 * normal(5, 7).T, 0))
    assert re.findall(r"gives '(\w+)', which is not used", caplog.text) == ["gruops"]


def test_check_survives_a_crash_of_register_op(tmp_path, capsys):
    (tmp_path / "raw.c").write_text(RAW.replace("y[GLOBAL_ID] = BY *", "y[1L << 44] ="))
    (tmp_path / "ops.py").write_text(
        "import gpurt\ngpurt.register_op('Raw', shape=lambda x: x, reference=abs, "
        f"kernel={str(tmp_path / 'raw.c')!r}, cases=[[(4,)]])"
    )
    options = ["--ops", str(tmp_path / "ops.py"), "--backend", require_backend("opencl")]
    assert main(["check", "raw", *options]) == 1
    assert "crash" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"entry": "shfit"}, "which has shift"),
        ({"backend": "cuda:0"}, "runs on opencl, not on 'cuda:0'"),
        ({"tunables": {"TIEL": [1]}}, "uses the tunable TIEL"),
        ({"domains": {"y": (0, 1)}}, "`domains` names 'y'"),
        ({"tolerance": -1}, "`tolerance` is a number"),
        ({"reference": lambda x: 1 / 0}, "`reference` raised ZeroDivisionError"),
        ({"zeroed": [1]}, r"name \[1\] of 1 output"),
        ({"launch": lambda x: dict(grid=1)}, "`launch` gives 'grid'"),
        ({"launch": lambda x: dict(groups=x[0])}, "not its values"),
        ({"launch": lambda x: dict(groups=0.5, group_size=1)}, "whole numbers"),
        ({"launch": lambda x: dict(groups=1, group_size=1)}, r"takes 4 arguments \(x, y, n, by\)"),
        ({"launch": lambda x: launch(x, by=1) | dict(scalars=[1.5, 1])}, "n of shift is .* int32"),
        ({"launch": lambda x: launch(x, by=1) | dict(scalars=[1 << 31, 1])}, "is given 2147483648"),
        ({"launch": lambda x: launch(x, by=1) | dict(shared_bytes=8)}, "has 0 `__local` pointer"),
    ],
)
def test_mistakes_are_named(changes, message, kernel_of, tmp_path):
    shift(kernel_of)
    with pytest.raises(gpurt.InputError, match=message):
        gpurt.Kernel(tmp_path / "shift.cl", **dict(reference=shifted, launch=launch) | changes)(
            normal(4)
        )


def test_an_attribute_that_cannot_reach_the_kernel_is_refused(kernel_of):
    kernel = shift(kernel_of, launch=lambda x: launch(x, by=1.0))
    with pytest.raises(gpurt.InputError, match="by would not reach the kernel"):
        kernel(normal(4), by=2.0)


def test_a_tolerance_and_a_domain_of_the_users_own(kernel_of):
    rough = SHIFT["opencl"].replace("x[i] +", "sqrt(x[i] * x[i]) * 1.001f +")
    verdicts = [
        shift(kernel_of, text=rough, **options).validate([(50,)]).ok
        for options in (
            dict(domains={"x": (0, 100)}),
            dict(tolerance=2e-3),
            dict(domains={"x": (0, 100)}, tolerance=2e-3),
        )
    ]
    assert verdicts == [False, False, True]
