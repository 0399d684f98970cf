import itertools

import numpy as np
import pytest

import gpurt
from gpurt.backends.cpu import backend as cpu
from gpurt.cli.main import main
from gpurt.compiler.rewrites import simplify
from gpurt.frontends.onnx.ir_nodes import to_onnx
from gpurt.ops.movement import Concat
from gpurt.ops.reduce import Softmax
from gpurt.runtime.arena import Arena
from gpurt.runtime.sample_inputs import generate_inputs
from gpurt.validation.reproduce import reproduce
from gpurt.validation.results import Failure
from tests import host_devices
from tests.random_graphs import RandomGraph
from tests.small_models import network, run_json
from tests.support import normal, onnx_model, onnxruntime_outputs


def faults(validation):
    return [(step.name, step.fault.kind) for step in validation.steps if not step.ok]


@pytest.mark.parametrize("precision", [None, "tf32", "fp16"])
def test_a_sound_plan_passes_with_its_fusions(backend, precision):
    validation = gpurt.validate(network(), backends=[backend], precision=precision)
    assert validation.ok, validation
    fused = [step.nodes for step in validation.steps if step.op == "conv"]
    assert fused == [["conv", "relu"], ["depthwise", "rectify"]]
    assert 0 < max(step.error for step in validation.steps) < (5e-3 if precision else 1e-5)


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_random_graphs_raise_no_alarm(precision, monkeypatch):
    host_devices.install(monkeypatch, left=host_devices.HostDevice)
    for seed in (*range(60), 205):  # the last reads a merged node, and that node's input
        case = RandomGraph(seed, 14)
        placement = {node.name: "cpu" for node in case.graph.nodes[:: 3 + seed % 9]}
        options = {"backends": ["left", "cpu"], "placement": placement, "precision": precision}
        validation = gpurt.validate(case.graph, case.feeds, quick=seed % 6 != 3, **options)
        assert validation.ok, f"seed {seed}: {validation}"


def test_transfers_are_steps_too(kernel_backend):
    placed = {"backends": [kernel_backend], "placement": {"MaxPool": "cpu"}}
    validation = gpurt.validate(network(), **placed)
    assert validation.ok, validation
    assert [step.variant for step in validation.steps].count("transfer") == 2


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_cancellation_raises_no_alarm(backend, precision):
    """Every result is a millionth of its terms, or less."""
    w = normal(256, 8) * np.float32(100)
    model = onnx_model("(float[8, 512] x) => (float[8, 8] y) { y = MatMul(x, w) }", w=np.r_[w, -w])
    x = np.tile(normal(8, 256, seed=1), 2) * (1 + np.float32(1e-6) * normal(8, 512, seed=2))
    validation = gpurt.validate(model, {"x": x}, backends=[backend], precision=precision)
    assert validation.ok, validation


def test_fp16_overflow_is_named_and_blames_one_step(kernel_backend):
    model = onnx_model(
        """(float[8, 64] x) => (float[8, 64] y) {
            [first] h = MatMul(x, w)
            [second] y = MatMul(h, w)
        }""",
        w=np.full((64, 64), 100, np.float32),
    )
    feeds = {"x": np.full((8, 64), 100, np.float32)}
    validation = gpurt.validate(model, feeds, backends=[kernel_backend], precision="fp16")
    assert faults(validation) == [("first", "fp16 overflow")]
    assert gpurt.validate(model, feeds, backends=[kernel_backend]).ok


@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_a_weight_beyond_fp16_is_named_too(kernel_backend):
    w = np.full((64, 64), 1e5, np.float32)
    model = onnx_model("(float[8, 64] x) => (float[8, 64] y) { y = MatMul(x, w) }", w=w)
    feeds = {"x": normal(8, 64) / np.float32(1000)}
    validation = gpurt.validate(model, feeds, backends=[kernel_backend], precision="fp16")
    assert faults(validation) == [("y", "fp16 overflow")]


def test_a_nan_in_the_outputs_never_passes_but_blames_no_kernel():
    model = onnx_model("(float[4] x) => (float[4] y) { [root] y = Sqrt(x) }")
    validation = gpurt.validate(model, {"x": np.float32([1, -1, 4, 9])}, backends=["cpu"])
    assert (validation.ok, faults(validation)) == (False, [])
    assert "from root on" in str(validation)
    assert gpurt.validate(model, backends=["cpu"]).ok  # generated inputs keep to the domain


def test_a_result_that_changes_between_runs(monkeypatch):
    calls, evaluate = itertools.count(), cpu.evaluate

    def wavering(op, inputs, types):
        results = evaluate(op, inputs, types)
        if isinstance(op, Softmax) and next(calls) % 3 == 1:
            return [np.nextafter(results[0], np.float32(1))]
        return results

    monkeypatch.setattr(cpu, "evaluate", wavering)
    assert faults(gpurt.validate(network(), backends=["cpu"])) == [("softmax", "unstable")]


def test_a_kernel_that_stops_the_device_is_named(monkeypatch):
    evaluate = cpu.evaluate

    def lost(*arguments):
        raise gpurt.DeviceError("misaligned address")

    def crashing(op, inputs, types):
        if op.name == "pool":
            monkeypatch.setattr(cpu.CpuBackend, "finish", lost)
            lost()
        return evaluate(op, inputs, types)

    monkeypatch.setattr(cpu, "evaluate", crashing)
    validation = gpurt.validate(network(), backends=["cpu"])
    assert faults(validation) == [("pool", "crash")]
    assert "misaligned address; later steps were not checked" in str(validation)


def test_a_wrong_rewrite_is_held_against_the_original_nodes(monkeypatch):
    def as_log_softmax(node, matcher):
        if isinstance(node.op, Softmax):
            return [node], lambda b: b.apply(Softmax(node.op.axis, log=True), *node.inputs)
        return None

    monkeypatch.setattr(simplify, "find_softmax", as_log_softmax)
    assert faults(gpurt.validate(network(), backends=["cpu"])) == [("softmax", "wrong value")]


def test_sub_tensors_in_the_wrong_place(monkeypatch):
    """Every kernel is right on its own inputs, and the concat launches nothing."""
    origins = Concat.origins
    monkeypatch.setattr(Concat, "origins", lambda op, shapes: list(origins(op, shapes))[::-1])
    assert faults(gpurt.validate(network(), backends=["cpu"])) == [("mean", "miswired")]


def test_steps_that_go_wrong_only_in_shared_memory(monkeypatch):
    house = Arena.house

    def all_in_one_place(arena, plan):
        house(arena, plan)
        for root in plan.memory.addresses:
            root.start = 0

    monkeypatch.setattr(Arena, "house", all_in_one_place)
    validation = gpurt.validate(network(), backends=["cpu"])
    assert faults(validation) == []
    assert validation.outputs[0].fault.kind == "unstable"


def test_every_branch_that_runs_is_checked(backend):
    model = onnx_model(
        """(bool flag, float[4] x) => (float[4] y) {
            [before] h = Exp(x)
            y = If(flag) <then_branch = a () => (float[4] t) { [taken] t = Sqrt(h) },
                          else_branch = b () => (float[4] e) { [other] e = Neg(h) }>
        }"""
    )
    validation = gpurt.validate(model, {"flag": np.array(True)}, backends=[backend])
    assert validation.ok, validation
    assert {name for step in validation.steps for name in step.nodes} - {"y"} == {"before", "taken"}


def test_a_bad_index_is_the_inputs_fault(backend):
    model = onnx_model("(int64[2] i) => (float[2, 4] y) { y = Gather(table, i) }", table=(3, 4))
    with pytest.raises(gpurt.InputError, match="index"):
        gpurt.validate(model, {"i": np.array([0, 7])}, backends=[backend])


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (1.01, 1), (np.nan, 1)])
def test_expect(factor, status, model_file, tmp_path, capsys):
    feeds = {"x": normal(1, 8, 13, 13)}
    np.savez(tmp_path / "x.npz", **feeds)
    np.savez(tmp_path / "y.npz", onnxruntime_outputs(model_file, feeds)["y"] * factor)
    files = ["--input", tmp_path / "x.npz", "--expect", tmp_path / "y.npz"]
    found, result = run_json(capsys, "validate", model_file, "--backend", "cpu", *files)
    assert (found, result["ok"]) == (status, status == 0)
    assert all(step["ok"] for step in result["steps"])


def test_expect_refuses_other_names_and_fails_other_shapes():
    with pytest.raises(gpurt.InputError, match="no output 'logits'"):
        gpurt.validate(network(), expect={"logits": np.zeros(10)}, backends=["cpu"])
    validation = gpurt.validate(network(), expect={"y": np.zeros(10)}, backends=["cpu"])
    assert "float64[10] was expected" in str(validation)
    assert not validation


def test_names_cannot_steer_the_terminal(tmp_path, capsys):
    model = network()
    model.graph.node[0].name = "\x1b[2J[bold]\nPASS"
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert main(["validate", str(tmp_path / "model.onnx"), "--backend", "cpu", "--steps"]) == 0
    shown = capsys.readouterr().out
    assert "\x1b" not in shown
    assert r"\x1b[2J[bold]\nPASS" in shown


@pytest.mark.parametrize("name", ["ppocr_v2_cls.onnx", "kws_int8.tflite", "kws_hybrid.tflite"])
def test_any_step_can_be_saved_alone(name, models):
    """Saved and loaded, each step gives the very values that it gave in its model."""
    seen = []

    def execute(loaded, values):
        loaded.feed(values)
        for step in loaded.plan.steps:
            given = [step.backend.read(x) for x in step.inputs]
            step.task.run()
            seen.append(
                (
                    Failure(step, given, step.size_class, step.size_class.values),
                    step.backend.read(step.outputs[0]),
                )
            )
        return loaded.fetch()

    session = gpurt.Session(models / name, backends=["cpu"])
    session._run(generate_inputs(session), execute)
    assert len(seen) > 10
    for failure, result in seen:
        graph, feeds = reproduce(failure)
        alone = gpurt.Session(to_onnx(graph).SerializeToString(), backends=["cpu"]).run(feeds)
        ours, theirs = (np.sort(y[y != 0]) for y in (alone["output0"], result))
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, err_msg=failure.step.name)


@pytest.mark.parametrize(
    "text",
    [
        '{"class": "subprocess:Popen", "fields": ["true"]}',
        '{"class": "gpurt.ops.reduce:Reduce", "fields": ["sum\\n#error", [0]]}',
        '{"class": "gpurt.ops.reduce:Reduce", "fields": []}',
        "[1",
    ],
)
def test_a_damaged_saved_step_is_refused(text):
    b = gpurt.GraphBuilder()
    model = to_onnx(b.build({"y": b.softmax(b.input("x", (2, 3)))}))
    next(a for a in model.graph.node[0].attribute if a.name == "op").s = text.encode()
    with pytest.raises(gpurt.ModelError):
        gpurt.Session(model, backends=["cpu"])


@pytest.mark.parametrize(
    ("name", "precision"),
    [("mnist.onnx", None), ("mnist.onnx", "fp16"), ("while_000.circle", None)],
)
def test_small_real_models_raise_no_alarm(backend, name, precision, models):
    """benchmarks/validate_and_profile.py takes any number of larger ones."""
    validation = gpurt.validate(models / name, backends=[backend], precision=precision)
    assert validation.ok, validation


@pytest.mark.parametrize(
    "name", ["kws_int8.tflite", "kws_hybrid.tflite", "silero_vad.onnx", "squeezenet_fp16.onnx"]
)
def test_each_kind_of_real_model_validates(name, models):
    validation = gpurt.validate(models / name, backends=["cpu"], quick="squeezenet" in name)
    assert validation.ok, validation
    assert len(validation.steps) > 5
