"""Norms and attention as exporters spell them, and near misses that must stay as they are."""

import numpy as np
import pytest

import gpurt
from tests.support import (
    assert_close,
    normal,
    onnx_model,
    onnxruntime_outputs,
    plans_of,
    random_feeds,
)

NUMBERS = {"zero": 0, "one": 1, "two": 2, "eps": 1e-3, "root": 0.6, "minus_inf": -np.inf}
NUMBERS["lowest"] = np.finfo(np.float32).min


def launches(graph, backend="cpu", feeds=None, precision=None, placement=None, **constants):
    """The ops of the model's steps, once it has matched onnxruntime."""
    numbers = {name: np.float32(value) for name, value in NUMBERS.items()}
    model = onnx_model(graph, **numbers, **constants)
    session = gpurt.Session(model, [backend], precision, placement=placement)
    feeds = random_feeds(session) | (feeds or {})
    tolerance = 5e-3 if precision else 1e-5
    # onnxruntime's own rewrites mistake some of the near misses for the real thing.
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds, rewrites=False), tolerance)
    (plan,) = plans_of(session, feeds)
    return [step.op for step in plan.steps]


LAYER_NORM = """(float[2,4,4] x) => (float[2,4,4] y) {
    mean = ReduceMean <axes=[-1]> (x)
    d = Sub (x, mean)
    square = Pow (d, two)
    variance = ReduceMean <axes=[2]> (square)
    shifted = Add (variance, eps)
    spread = Sqrt (shifted)
    unit = Div (d, spread)
    y = Mul (unit, scale)
}"""


def changed(text, *pairs):
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return text


@pytest.mark.parametrize(
    "changes",
    [
        [],
        [("[-1]", "[1]"), ("[2]>", "[1]>")],
        [("Pow (d, two)", "Mul (d, d)"), ("(variance, eps)", "(eps, variance)")],
        [("unit = Div (d,", "again = Sub (x, mean) unit = Div (again,")],
        [
            ("Sub (x, mean)", "Identity (x)"),
            ("unit = Div (d, spread)", "r = Div (one, spread) unit = Mul (d, r)"),
        ],
    ],
    ids=["plain", "channels", "product", "centred twice", "rms"],
)
def test_a_spelled_norm_is_one_launch(changes):
    assert launches(changed(LAYER_NORM, *changes), scale=(4,)) == ["norm"]


@pytest.mark.parametrize(
    "changes",
    [
        [("[-1]", "[1]")],
        [("[2]>", "[2], keepdims=0>"), ("2,4,4", "4,4,4")],
        [("Pow (d, two)", "Mul (d, x)")],
        [("Div (d, spread)", "Div (x, spread)")],
        [("Div (d, spread)", "Div (spread, d)")],
        [("Sub (x, mean)", "Sub (mean, x)")],
        [("(float[2,4,4] y)", "(float[2,4,4] y, float[2,4,1] spread)")],
        [("(float[2,4,4] y)", "(float[2,4,4] y, float[2,4,4] d)")],
    ],
)
def test_what_only_resembles_a_norm_keeps_its_value(changes):
    assert "reduce" in launches(changed(LAYER_NORM, *changes), scale=(4,))


ATTENTION = """(float[2,3,5,8] q, float[2,3,8,5] k, float[2,3,5,8] v, bool[2,1,5,5] seen)
        => (float[2,3,5,8] y) {
    product = MatMul (q, k)
    scaled = Div (product, two)
    mask = Where (seen, zero, lowest)
    scores = Add (scaled, mask)
    weights = Softmax (scores)
    y = MatMul (weights, v)
}"""
SEEN = np.tri(5, 5, -1, bool) | np.array([False, True]).reshape(2, 1, 1, 1)  # one query sees no key
GUARD = "p = Softmax (scores) bad = IsNaN (p) weights = Where (bad, zero, p)"


@pytest.mark.parametrize(
    "changes",
    [
        [],
        [("Add (scaled, mask)", "Where (seen, scaled, lowest)")],
        [("zero, lowest", "zero, minus_inf"), ("weights = Softmax (scores)", GUARD)],
        [
            (
                "product = MatMul (q, k)",
                "a = Mul (q, root) b = Mul (k, root) product = MatMul (a, b)",
            )
        ],
        [("float[2,3,8,5] k", "float[8,5] k"), ("float[2,3,5,8] v", "float[2,1,5,8] v")],
    ],
    ids=["added mask", "filled mask", "NaN guard", "scaled factors", "shared keys"],
)
def test_spelled_attention_makes_no_score_matrix(changes):
    ops = launches(changed(ATTENTION, *changes), feeds={"seen": SEEN})
    assert ops in (["attention"], ["elementwise", "attention"])


@pytest.mark.parametrize(
    "changes",
    [
        [("Softmax (", "Softmax <axis=2> (")],
        [("Softmax (", "LogSoftmax ("), ("zero, lowest", "zero, one")],
        [("Div (product, two)", "Div (two, product)")],
        [("scores = Add (scaled, mask)", "sum = Add (scaled, mask) scores = Mul (sum, root)")],
        [("Add (scaled, mask)", "Where (seen, scaled, one)")],
        [("Add (scaled, mask)", "Add (scaled, scaled)")],
        [("weights = Softmax (scores)", GUARD.replace("bad, zero", "bad, one"))],
        [("MatMul (weights, v)", "MatMul (k, weights)"), ("[2,3,5,8] y", "[2,3,8,5] y")],
        [("8] y)", "8] y, float[2,3,5,5] weights)")],
    ],
)
def test_what_only_resembles_attention_keeps_its_value(changes):
    assert "softmax" in launches(changed(ATTENTION, *changes), feeds={"seen": SEEN})


@pytest.mark.parametrize(
    ("kept", "repeated", "copies"),
    [("2,3,1,5,8", [2, 3, 2, 5, 8], 0), ("2,1,3,5,8", [2, 2, 3, 5, 8], 2)],
    ids=["neighbouring heads", "alternating heads"],
)
def test_repeated_keys_are_not_copied_if_neighbouring_heads_share_them(kept, repeated, copies):
    graph = f"""(float[2,6,5,8] q, float[{kept}] k, float[{kept}] v) => (float[2,5,6,8] y) {{
        k5 = Expand (k, repeated) k4 = Reshape (k5, merged)
        v5 = Expand (v, repeated) v4 = Reshape (v5, merged)
        columns = Transpose <perm=[0,1,3,2]> (k4)
        scores = MatMul (q, columns)
        weights = Softmax (scores)
        mixed = MatMul (weights, v4)
        y = Transpose <perm=[0,2,1,3]> (mixed)
    }}"""
    ops = launches(graph, repeated=repeated, merged=[2, 6, 5, 8])
    assert ops == ["permute"] * copies + ["attention"]


def test_a_placed_softmax_is_not_absorbed(kernel_backend):
    ops = launches(ATTENTION, kernel_backend, {"seen": SEEN}, placement={"Softmax": "cpu"})
    assert "softmax" in ops


def weights(*names, inputs=32, outputs=32):
    return {
        f"{kind}{name}": 0.2 * normal(*shape, seed=seed)
        for seed, name in enumerate(names)
        for kind, shape in (("w", (inputs, outputs)), ("b", (outputs,)))
    }


def linear(y, x):
    return f"{y}_ = MatMul ({x}, w{y}) {y} = Add (b{y}, {y}_)"


def heads(x):
    return f"{x}4 = Reshape ({x}, split) {x}h = Transpose <perm=[0,2,1,3]> ({x}4)"


BERT_LAYER = f"""(float[2,5,32] x, bool[2,1,1,5] flags) => (float[2,5,32] y) {{
    seen = And (every_query, flags)
    mask = Where (seen, zero, lowest)
    {linear("q", "x")} {heads("q")} {linear("k", "x")} {heads("k")} {linear("v", "x")} {heads("v")}
    k3 = Reshape (kh, merged)
    kt3 = Transpose <perm=[0,2,1]> (k3)
    kt = Reshape (kt3, unmerged)
    qs = Mul (qh, root)
    ks = Mul (kt, root)
    product = MatMul (qs, ks)
    scores = Add (product, mask)
    {GUARD}
    mixed = MatMul (weights, vh)
    by_query = Transpose <perm=[0,2,1,3]> (mixed)
    joined = Reshape (by_query, join)
    {linear("o", "joined")}
    sum = Add (o, x)
    y = LayerNormalization (sum, bq, bk)
}}"""


def test_a_bert_layer_has_one_projection_and_no_copies(backend):
    constants = weights("q", "k", "v", "o") | {
        "every_query": np.ones((1, 1, 5, 1), bool),
        "split": [2, 5, 2, 16],
        "merged": [4, 5, 16],
        "unmerged": [2, 2, 16, 5],
        "join": [2, 5, 32],
    }
    feeds = {"flags": SEEN[:, :, 3:4]}
    ops = launches(BERT_LAYER, backend, feeds, **constants)
    assert ops == ["elementwise", "matmul", "attention", "matmul", "norm"]
    assert launches(BERT_LAYER, backend, feeds, "fp16", **constants).count("attention") == 1


def torch_heads(x):
    swapped = f"{x}3 = Reshape ({x}, merged) {x}t = Transpose <perm=[1,0,2]> ({x}3)"
    return f"{swapped} {x}h = Reshape ({x}t, unmerged)"


# torch.nn.MultiheadAttention puts the length first, and merges the batch with the heads.
TORCH_LAYER = f"""(float[2,5,32] x) => (float[2,5,32] y) {{
    by_length = Transpose <perm=[1,0,2]> (x)
    {linear("p", "by_length")}
    q, k, v = Split <axis=2> (p)
    {torch_heads("q")} {torch_heads("k")} {torch_heads("v")}
    columns = Transpose <perm=[0,1,3,2]> (kh)
    scores = MatMul (qh, columns)
    weights = Softmax (scores)
    mixed = MatMul (weights, vh)
    by_query = Transpose <perm=[2,0,1,3]> (mixed)
    rows = Reshape (by_query, flat)
    o = Gemm <transB=1> (rows, wo, bo)
    o3 = Reshape (o, unflat)
    by_batch = Transpose <perm=[1,0,2]> (o3)
    y = Add (by_batch, x)
}}"""


def test_torchs_attention_layer_has_no_copies():
    constants = weights("p", outputs=96) | weights("o")
    shapes = {"merged": [5, 4, 16], "unmerged": [2, 2, 5, 16], "flat": [10, 32]}
    ops = launches(TORCH_LAYER, **constants, **shapes, unflat=[5, 2, 32])
    assert ops == ["matmul", "attention", "matmul"]


def test_products_with_epilogues_of_their_own_stay_apart():
    graph = f"""(float[5,32] x) => (float[5,32] a, float[5,32] b) {{
        {linear("q", "x")} {linear("k", "x")} a = Relu (q) b = Sigmoid (k)
    }}"""
    assert launches(graph, **weights("q", "k")) == ["matmul", "matmul"]


@pytest.mark.parametrize("seed", range(40))
def test_any_chain_of_views_round_a_product_keeps_its_value(seed):
    random = np.random.default_rng(seed)
    builder = gpurt.GraphBuilder()
    expected = x = normal(2, 3, 4, 1, 6)
    y = builder.input("x", x.shape)
    for step in random.permutation(["reshape"] * 4 + ["transpose"] * 3 + ["product"]):
        if step == "product":
            w = normal(y.shape[-1], y.shape[-1])
            y, expected = builder.matmul(y, builder.constant(w)), expected @ w
        elif step == "transpose":
            axes = [*random.permutation(y.rank - seed % 2).tolist(), y.rank - 1][: y.rank]
            y, expected = builder.transpose(y, axes), expected.transpose(axes)
        else:
            factors = np.split(random.permutation([2, 3, 2, 2, 2, 3]), sorted(random.choice(7, 3)))
            shape = [int(np.prod(part)) for part in factors]
            y, expected = builder.reshape(y, shape), expected.reshape(shape)
    assert_close(gpurt.Session(builder.build({"y": y}), ["cpu"]).run({"x": x}), {"y": expected})


SHIFTED_WINDOWS = """(float[8,3,5,8] q, float[8,3,8,5] k, float[8,3,5,8] v) => (float[8,3,5,8] y) {
    product = MatMul (q, k)
    biased = Add (product, bias)
    windows = Reshape (biased, by_window)
    masked = Add (windows, mask)
    scores = Reshape (masked, by_head)
    weights = Softmax (scores)
    y = MatMul (weights, v)
}"""


@pytest.mark.parametrize(
    ("bias", "mask", "by_window", "fused"),
    [
        ((1, 3, 5, 5), (1, 4, 1, 5, 5), [2, 4, 3, 5, 5], True),
        ((5, 5), (2, 1, 3, 1, 5), [2, 4, 3, 5, 5], True),
        ((8, 1, 5, 5), (1, 4, 1, 5, 5), [2, 4, 3, 5, 5], False),
        ((1, 3, 5, 5), (1, 3, 1, 5, 5), [2, 3, 4, 5, 5], False),
    ],
    ids=["swin", "mask for each item", "bias for each window", "heads regrouped"],
)
def test_windows_with_masks_of_their_own_count_as_heads(bias, mask, by_window, fused):
    shapes = {"by_window": by_window, "by_head": [8, 3, 5, 5]}
    assert ("attention" in launches(SHIFTED_WINDOWS, bias=bias, mask=mask, **shapes)) == fused
