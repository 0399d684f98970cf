"""A bug in each rewrite: validate must name the pass, and the nodes."""

import importlib
import inspect

import numpy as np
import pytest

import gpurt
from benchmarks.false_alarms import ALARM, outcome
from gpurt.compiler import pipeline
from gpurt.compiler.rewrites import simplify
from gpurt.ir.graph import Graph
from tests.compiler.test_fuse_linear import MLP, WIDTH, model_of
from tests.differential.models import generate, pattern_of
from tests.generation.exports import export
from tests.support import normal, onnx_model

NO_AVERAGE = ("pointwise_convs", ' or pool.op.kind != "average"', "")
# The rule, its module, the bug, and the pattern that makes it fire.
BUGS = {
    "fold_batch_norm": (
        "fold_batch_norm",
        "b.call(function, bias, constant)",
        "bias",
        "batch_norm",
    ),
    "find_norm": ("find_norms", "op.axes, epsilon,", "op.axes, 2 * epsilon,", "norm"),
    "find_softmax": ("find_softmax", "op.axes[0], log)", "op.axes[0], not log)", "softmax"),
    "find_attention": ("find_attention", " * k.scale", "", "attention"),
    "share_key_heads": ("find_attention", "in (keys, values))", "in (values, keys))", "attention"),
    "find_group_norm": ("group_norm", "range(2, y.rank)", "range(3, y.rank)", "group_norm"),
    "fold_pad": ("fold_pad", "(a + c, z + d)", "(a + d, z + c)", "padding"),
    "join_summed_convs": ("pointwise_convs", '"add", *biases', '"sub", *biases', "summed_convs"),
    "merge_projections": (
        "projections",
        "b.concat(biases, 0)",
        "b.concat(biases[::-1], 0)",
        "projections",
    ),
    "project_before_viewing": (
        "projections",
        "found.weights, found.bias)",
        "found.weights, None)",
        "projections",
    ),
    "compose_views": ("compose_views", "if not self.is_in_order:", "if False:", "projections"),
    "drop_redundancy": (
        "redundancy",
        "(node.op, node.inputs, n",
        "(node.output.type, node.inputs, n",
        "repeats",
    ),
    "fuse": (
        "fuse",
        "in node.inputs]",
        "in node.inputs][:: -1 if len(node.inputs) == 2 else 1]",
        "epilogue",
    ),
}
MAX_THEN_CONV = """(float[1, 8, 6, 6] x) => (float[1, 2, 6, 6] y) {
    [pool] p = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)
    [conv] y = Conv(p, w)
}"""


def plant(monkeypatch, module, sound, faulty):
    module = importlib.import_module(f"gpurt.compiler.rewrites.{module}")
    source, names = inspect.getsource(module), {"__name__": module.__name__}
    assert sound in source, f"{module.__name__} has changed; plant this bug anew"
    exec(source.replace(sound, faulty, 1), names)
    for user in (simplify, pipeline):
        for name, value in vars(user).copy().items():
            if getattr(value, "__module__", None) == module.__name__:
                monkeypatch.setattr(user, name, names[name])


def blamed(validation):
    return [(x.name, x.nodes) for x in validation.rewrites if not x.ok]


@pytest.mark.parametrize("rule", BUGS)
def test_a_wrong_rewrite_is_named(rule, monkeypatch):
    *bug, pattern = BUGS[rule]
    plant(monkeypatch, *bug)
    for seed in (seed for seed in range(2000) if pattern_of(seed).__name__ == pattern):
        model, feeds = generate(seed)
        if found := blamed(gpurt.validate(model, feeds, backends=["cpu"], quick=True)):
            assert found[0][0] == rule
            return
    pytest.fail("no model showed the bug")


@pytest.mark.parametrize(
    ("rule", "sound", "faulty"),
    [
        ("fuse_gate", "[*inputs.weights, *others.weights]", "[*others.weights, *inputs.weights]"),
        ("fuse_norms", "epsilon=op.epsilon", "epsilon=op.epsilon / 2"),
    ],
)
def test_a_wrong_fusion_of_a_decoder_is_named(rule, sound, faulty, monkeypatch):
    plant(monkeypatch, "fuse_linear", sound, faulty)
    validation = gpurt.validate(model_of(MLP, "y"), {"x": normal(1, 1, WIDTH)}, backends=["cpu"])
    assert [name for name, _ in blamed(validation)] == [rule]


def test_a_wrong_append_to_a_cache_is_named(monkeypatch, tmp_path):
    folder, options = export(tmp_path, "plain"), {"context": 9, "backends": ["cpu"]}
    assert gpurt.validate(folder, **options).ok
    plant(monkeypatch, "find_kv_append", "for x in (cos, sin))", "for x in (sin, cos))")
    assert {name for name, _ in blamed(gpurt.validate(folder, **options))} == {"find_kv_append"}


def test_a_wrong_tie_of_an_embedding_is_named(monkeypatch):
    plant(monkeypatch, "tied_embeddings", "b.transpose(w, (1, 0))", "w")
    model = onnx_model(
        """(int64[3] tokens) => (float[3, 16] y) {
            x = Gather(table, tokens)
            w = Transpose(table)
            y = MatMul(x, w)
        }""",
        table=(16, 16),
    )
    assert [name for name, _ in blamed(gpurt.validate(model, backends=["cpu"]))] == [
        "tie_embedding"
    ]


@pytest.mark.parametrize("quick", [False, True])
def test_the_verdict_names_the_pass_and_its_nodes(quick, monkeypatch):
    plant(monkeypatch, *NO_AVERAGE)
    model = onnx_model(MAX_THEN_CONV, w=(2, 8, 1, 1))
    lines = str(gpurt.validate(model, backends=["cpu"], quick=quick)).splitlines()
    assert lines[0].startswith("FAIL: 1 of 1 rewrites")
    assert lines[1:3] == ["rewrite convolve_before_averaging", "  nodes:  pool, conv"]


def test_a_rewrite_that_is_wrong_only_on_other_values(monkeypatch):
    plant(monkeypatch, *BUGS["find_norm"][:3])
    model = onnx_model(
        """(float[4, 16] x) => (float[4, 16] y) {
            s = Mul(x, x)
            m = ReduceMean <axes = [1]> (s)
            e = Add(m, epsilon)
            r = Sqrt(e)
            y = Div(x, r)
        }""",
        epsilon=np.array(1e-9, np.float32),
    )
    assert gpurt.validate(model, backends=["cpu"], quick=True).ok
    (rewrite,) = gpurt.validate(model, backends=["cpu"]).rewrites
    assert (rewrite.name, rewrite.fault.family) == ("find_norm", "tiny values")


def test_drift_that_nothing_explains_fails(monkeypatch):
    """The pass leaves no record, and each step is right by its own node."""
    plant(monkeypatch, *NO_AVERAGE)
    monkeypatch.setattr(Graph, "rewritten", lambda graph, _, nodes, *__: graph.with_nodes(nodes))
    validation = gpurt.validate(onnx_model(MAX_THEN_CONV, w=(2, 8, 1, 1)), backends=["cpu"])
    assert all(step.ok for step in validation.steps)
    assert validation.outputs[0].fault.kind == "drift"
    assert "pool, conv" in str(validation)


def test_what_is_lost_to_precision_is_a_warning_with_its_cure():
    model = onnx_model(
        """(float[8, 64] x) => (float[8, 64] y, float[8, 64] z) {
            [first] a = MatMul(x, w)
            [second] b = MatMul(x, nearly)
            [apart] y = Sub(a, b)
            [harmless] z = MatMul(a, w)
        }""",
        w=normal(64, 64),
        nearly=normal(64, 64) * np.float32(1.0002),
    )
    options = {"backends": ["cpu"], "precision": "fp16"}
    validation = gpurt.validate(model, **options)
    assert validation.ok, validation
    assert "warning: the kernels are sound, but fp16 loses" in str(validation)
    assert validation.keep_fp32
    assert "harmless" not in validation.keep_fp32
    assert gpurt.validate(model, keep_fp32=validation.keep_fp32, **options).warnings == []


def test_generated_models_raise_no_alarm():
    outcomes = [outcome(seed, "cpu") for seed in (*range(40), 237, 893)]  # those two overflow
    assert [verdict for kind, verdict in outcomes if kind == ALARM] == []
