import numpy as np
import pytest

from gpurt import InputError, Session
from tests.support import (
    assert_close,
    compiles_slowly,
    normal,
    onnx_model,
    onnxruntime_outputs,
    plans_of,
)


def test_fp16_narrows_storage_and_keeps_the_models_types(backend):
    model = onnx_model(
        "(float[8,16] x) => (float[] y) { h = MatMul(x, w) y = MatMul(h, w) }", w=(16, 16)
    )
    session, feeds = Session(model, [backend], "fp16"), {"x": normal(8, 16)}
    first = next(step for step in plans_of(session)[0].steps if step.op == "matmul")
    assert first.outputs[0].dtype == np.float16
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds), 2e-3)


def test_fp16_spares_values_off_the_matrix_products_paths(kernel_backend):
    model = onnx_model("(float[4,8] x) => (float[] y) { e = Abs(x) y = ReduceSum(e) }")
    outputs = Session(model, [kernel_backend], "fp16").run({"x": np.full((4, 8), 2**20, "f4")})
    assert outputs["y"].item() == 2**25


@pytest.mark.parametrize(
    "masking",
    [
        "m = Where(hidden, lowest, s)",
        "f = Cast<to=1>(hidden) p = Mul(f, lowest) t = Transpose(p) m = Add(s, t)",
    ],
)
def test_fp16_keeps_the_range_of_masked_scores(kernel_backend, masking):
    model = onnx_model(
        f"""(float[8,16] x, bool[8,8] hidden) => (float[] y) {{
            s = MatMul(x, w) {masking} y = Softmax(m)
        }}""",
        w=(16, 8),
        lowest=np.finfo(np.float32).min,
    )
    hidden = np.add.outer(np.arange(8) > 5, np.arange(8) > 5)  # the last rows are wholly hidden
    feeds = {"x": normal(8, 16) / 4, "hidden": hidden}
    outputs = Session(model, [kernel_backend], "fp16").run(feeds)
    assert_close(outputs, onnxruntime_outputs(model, feeds), 2e-3)


def test_cpu_overflows_as_a_device_does_unless_it_only_helps_one(kernel_backend):
    model = onnx_model(
        "(float[8,16] x) => (float[] y) { h = MatMul(x, w) y = MatMul(h, w) }",
        w=np.full((16, 16), 100, "f4"),
    )
    feeds = {"x": np.full((8, 16), 100, "f4")}
    for backends in (["cpu"], [kernel_backend]):
        assert np.isinf(Session(model, backends, "fp16").run(feeds)["y"]).all()
    helped = Session(model, [kernel_backend], "fp16", placement={"MatMul": "cpu"})
    assert (helped.run(feeds)["y"] == 256e6).all()


def test_cpu_rounds_both_factors():
    model = onnx_model("(float[8,8] x) => (float[] y) { y = MatMul(x, w) }", w=(8, 8))
    x, w = normal(8, 8).astype("f2"), normal(8, 8, seed=100).astype("f2")
    y = Session(model, ["cpu"], "fp16").run({"x": normal(8, 8)})["y"]
    np.testing.assert_allclose(y, x.astype("f4") @ w.astype("f4"), 1e-5, 1e-6)


def eighths(*shape, seed=0):
    """Values whose products and sums fp16 holds exactly, so that only a position can round."""
    return np.random.default_rng(seed).integers(-8, 9, shape).astype("f4") / 8


WIDE = 1920
GRID = np.float32(np.stack(np.meshgrid(np.linspace(-1, 1, WIDE), [-1, 1]), -1)[None])
FLOW = """flow = Conv(x, k) last = Transpose<perm=[0,2,3,1]>(flow)
    step = Div(last, half) grid = Add(base, step)"""
LAYER = "h = MatMul(f, w) "  # 16 x 4
STORED = "at = Gather(made, order)"  # keeps `made` from being fused into its user
AT = f"{LAYER} made = Add(h, starts) {STORED}"
POSITIONS = {
    "warp": f"{FLOW} y = GridSample(x, grid)",
    "warp in a branch": f"""{FLOW} y = If<
        then_branch=a () => (float[] p) {{ p = GridSample(x, grid) }},
        else_branch=b () => (float[] q) {{ q = Identity(x) }}>(yes)""",
    "warp after a size is read": f"""{FLOW} some = NonZero(f) count = Size(some)
        z = GridSample(x, grid) n = Cast<to=1>(count) y = Mul(z, n)""",
    "affine grid": """t = MatMul(row, w6) u = Div(t, thousand) v = Reshape(u, two_by_three)
        theta = Add(v, eye) grid = AffineGrid(theta, size)
        both = Concat<axis=0>(x, x) y = GridSample(both, grid)""",
    "index": f"{AT} i = Cast<to=7>(at) y = Gather(table, i)",
    "index in a loop": f"""{AT} y = Loop<body=
        b (int64 turn, bool go, float[] old) => (bool on, float[] new) {{
            on = Identity(go) i = Cast<to=7>(at) found = Gather(table, i) new = Add(old, found)
        }}>(twice, yes, starts)""",
    "regions": f"""{LAYER} boxes = Add(h, regions)
        y = RoiAlign<sampling_ratio=1>(x, boxes, images)""",
    "suppression": f"""{LAYER} moved = Add(h, small_boxes) boxes = Unsqueeze(moved, first)
        kept = NonMaxSuppression(boxes, scores, most, overlap) y = Cast<to=1>(kept)""",
    "size": f"""{AT} end = ReduceMax<keepdims=0>(at)
        steps = Range(zero, end, one) y = ReduceSum(steps)""",
    "ranking": f"{LAYER} s = Add(h, thousands) i = ArgMax(s) y = Cast<to=1>(i)",
    "phase": f"{AT} y = Sin(at)",
    "anchors": f"{AT} y = Neg(at)",
    "boxes in pixels": f"{LAYER} b = Sigmoid(h) made = Mul(b, thousand) {STORED} y = Neg(at)",
    "boxes by a size": f"{LAYER} s = Cast<to=1>(sides) made = Mul(h, s) {STORED} y = Neg(at)",
    "transformed points": "points = Slice(f, first, four, second) y = MatMul(points, camera)",
}
CONSTANTS = {
    "k": 2 * normal(2, 3, 1, 1),
    "half": np.float32([WIDE / 2, 1]),
    "base": GRID,
    "w": eighths(8, 4),
    "w6": (8, 6),
    "eye": np.eye(2, 3, dtype="f4"),
    "two_by_three": [2, 2, 3],
    "size": [2, 3, 2, WIDE],
    "starts": np.arange(4501, 4565, dtype="f4").reshape(16, 4),
    "table": (5000,),
    "regions": np.tile(np.float32([1800.3, 0, 1810.3, 1]), (16, 1)),
    "images": [0] * 16,
    "order": [*range(16)][::-1],
    "small_boxes": np.tile(np.float32([8000, 8000, 8006, 8006]), (16, 1)),
    "scores": np.linspace(0.1, 0.9, 16, dtype="f4").reshape(1, 1, 16),
    "camera": 1000 * normal(4, 3),
    "thousands": np.full(4, 8000, "f4"),
    "overlap": np.float32([0.5]),
    "twice": np.int64(2),
    **{"first": [0], "second": [1], "four": [4], "most": [16]},
    **{"zero": np.float32(0), "one": np.float32(1), "thousand": np.float32(1000)},
}


@pytest.mark.parametrize("kind", POSITIONS)
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_positions_stay_fp32(backend, kind, precision):
    if precision == "bf16" and backend != "cpu":
        pytest.skip("every backend gets the same storage types")
    if compiles_slowly(backend) and kind != "index":
        pytest.skip("every backend gets the same storage types, and this one compiles slowly")
    inputs = f"float[1,3,2,{WIDE}] x, float[16,8] f, float[2,8] row, int64[4] sides, bool yes"
    model = onnx_model(f"({inputs}) => (float[] y) {{ {POSITIONS[kind]} }}", 20, **CONSTANTS)
    feeds = {"x": normal(1, 3, 2, WIDE), "f": eighths(16, 8, seed=1), "row": normal(2, 8)}
    feeds |= {"sides": np.int64([4097, 2161] * 2), "yes": np.array(True)}
    outputs = Session(model, [backend], precision).run(feeds)
    # The samplers magnify even fp32's rounding of a position.
    tolerance = 5e-4 if "x, " in POSITIONS[kind] else 1e-6
    assert_close(outputs, onnxruntime_outputs(model, feeds, rewrites=False), tolerance)


def stored_types(session):
    products = [s for s in plans_of(session)[0].steps if s.node.op.head.matrix_inputs]
    return {step.name: (step.inputs[1].dtype, step.outputs[0].dtype) for step in products}


def test_the_network_before_a_position_stays_fp16(backend):
    model = onnx_model(
        """(float[16,8] x) => (float[] y) {
            early = MatMul(x, w) r = Relu(early) late = MatMul(r, w) s = Relu(late)
            head = MatMul(s, w) i = Cast<to=7>(head) y = Gather(table, i)
        }""",
        w=(8, 8),
        table=(5000,),
    )
    types = stored_types(Session(model, [backend], "fp16"))
    assert types == {"early": ("f2", "f2"), "late": ("f2", "f2"), "head": ("f4", "i8")}


CHAIN = """(float[16,16] x) => (float[] y) {
    a = MatMul(x, w) r = Relu(a) b = Gemm(r, w) s = Relu(b) c = MatMul(s, w) y = Softmax(c)
}"""


@pytest.mark.parametrize("key", ["b", "Gemm"])
def test_keep_fp32_spares_a_node_and_no_other(backend, key):
    session = Session(onnx_model(CHAIN, w=(16, 16)), [backend], "fp16", keep_fp32=[key])
    types = stored_types(session)
    assert (types["b"][0], types["a"], types["c"]) == ("f4", ("f2", "f4"), ("f2", "f2"))


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
@pytest.mark.parametrize(
    ("graph", "keys"),
    [
        (CHAIN, ["MatMul", "Gemm"]),
        (
            """(float[1,2,16,16] x) => (float[] y) {
                k = Transpose<perm=[0,1,3,2]>(x) s = MatMul(x, k) p = Softmax(s) y = MatMul(p, x)
            }""",
            ["Softmax"],
        ),
        (
            """(float[16,16] x) => (float[] y) { y = Loop<body=
                b (int64 turn, bool go, float[] old) => (bool on, float[] new) {
                    on = Identity(go) new = MatMul(old, w)
                }>(twice, , x) }""",
            ["Loop"],
        ),
    ],
    ids=["chain", "attention", "loop"],
)
def test_kept_nodes_compute_in_true_fp32(backend, precision, graph, keys):
    model = onnx_model(graph, w=(16, 16), twice=np.int64(2))
    session = Session(model, [backend], precision, keep_fp32=keys)
    feeds = {"x": normal(*session.inputs[0].shape)}
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds), 1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [(["gemm"], "did you mean 'Gemm'"), ("Gemm", "must be a list"), ([1], "must be a list")],
)
def test_a_wrong_keep_fp32_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        Session(onnx_model(CHAIN, w=(16, 16)), ["cpu"], "fp16", keep_fp32=keys)


def test_a_keep_fp32_that_can_change_nothing_says_so(caplog):
    Session(onnx_model(CHAIN, w=(16, 16)), ["cpu"], keep_fp32=["b"])
    narrow = onnx_model("(float16[4] x) => (float16[4] y) { y = Exp(x) }")
    Session(narrow, ["cpu"], "fp16", keep_fp32=["Exp"])
    assert "no precision is asked for" in caplog.text
    assert "cannot widen 'Exp'" in caplog.text
