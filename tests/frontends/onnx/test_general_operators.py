"""What ONNX's node tests leave out of the operators beyond CNNs, against onnxruntime."""

import itertools

import numpy as np
import pytest

from gpurt import ModelError, Session, UnsupportedError
from gpurt.backends.base import BackendOptions
from gpurt.backends.registry import open_backend
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs, random_feeds

IMAGES = "2,4,7,6"


def case(body, shape=IMAGES, outputs="float[] y", opset=19, **initializers):
    body = body if " = " in body else f"y = {body}"
    model = onnx_model(f"(float[{shape}] x) => ({outputs}) {{ {body} }}", opset, **initializers)
    return pytest.param(model, id=f"{body}-{opset}")


def transposed_convs():
    for attributes, w in [
        ("strides=[2,2], pads=[1,1,1,1]", (4, 3, 4, 4)),
        ("strides=[3,1], dilations=[2,2], pads=[4,0,1,3]", (4, 3, 3, 2)),
        ("strides=[3,4], output_padding=[2,3], group=4", (4, 2, 2, 1)),
        ("strides=[2,2], pads=[5,4,6,0], group=2", (4, 3, 3, 3)),
        ('strides=[2,2], auto_pad="SAME_LOWER"', (4, 3, 3, 5)),
        ('strides=[2,2], auto_pad="SAME_UPPER"', (4, 3, 3, 5)),
        ("strides=[2,2], output_shape=[14,12]", (4, 3, 3, 3)),
    ]:
        yield case(f"ConvTranspose<{attributes}>(x, w)", w=w)
    yield case("ConvTranspose<strides=[2]>(x, x)", "3,3,4")


def resizes():
    rules = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    roundings = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    modes = [f'nearest_mode="{r}"' for r in roundings] + ['mode="linear"', 'mode="cubic"']
    for rule, mode in itertools.product(rules, modes):
        op = f'Resize<coordinate_transformation_mode="{rule}", {mode}>'
        yield case(f'{op}(x, "", "", s)', s=[2, 4, 21, 4])
        yield case(f'{op}(x, "", s)', "1,2,10,5", s=np.float32([1, 1, 0.7, 1.6]))
    yield case('Resize<mode="linear">(x, "", "", s)', "1,2,3,4,5", s=[1, 2, 5, 3, 9])
    yield case('Resize<mode="linear", antialias=1>(x, "", "", s)', s=[2, 4, 3, 13])
    for mode in ("nearest", "linear"):
        yield case(f'Resize<mode="{mode}">(x, s)', opset=10, s=np.float32([1, 1, 0.6, 2.5]))
        yield case(f'Upsample<mode="{mode}", scales=[1.0,1.0,2.0,1.5]>(x)', opset=7)


def recurrences():
    for op, gates, attributes in [
        ("LSTM", 4, 'direction="bidirectional", clip=0.8'),
        ("LSTM", 4, 'direction="reverse", input_forget=1'),
        (
            "LSTM",
            4,
            'activations=["HardSigmoid","Elu","Softsign"], activation_alpha=[0.3,0.7], '
            "activation_beta=[0.4]",
        ),
        ("GRU", 3, 'direction="bidirectional", linear_before_reset=1'),
        ("GRU", 3, 'direction="reverse", clip=0.9'),
        ("RNN", 1, 'direction="bidirectional", activations=["Relu","Tanh"]'),
    ]:
        ways = 2 if "bidirectional" in attributes else 1
        states = ["y", "last", "cell"][: 3 if op == "LSTM" else 2]
        more = {"c": (ways, 3, 5), "p": (ways, 15)} if op == "LSTM" else {}
        weights = {"w": (ways, gates * 5, 2), "r": (ways, gates * 5, 5), "b": (ways, gates * 10)}
        for lengths in ("n", '""'):
            inputs = ", ".join(["x", *weights, lengths, "h", *more])
            yield case(
                f"{', '.join(states)} = {op}<hidden_size=5, {attributes}>({inputs})",
                "4,3,2",
                ", ".join(f"float[] {name}" for name in states),
                n=np.int32([4, 1, 3]),
                h=(ways, 3, 5),
                **weights,
                **more,
            )


def samplings():
    modes, paddings = ("nearest", "bilinear", "bicubic"), ("zeros", "border", "reflection")
    for mode, padding, corners in itertools.product(modes, paddings, (0, 1)):
        attributes = f'mode="{mode}", padding_mode="{padding}", align_corners={corners}'
        yield case(f"GridSample<{attributes}>(x, g)", g=1.5 * normal(2, 5, 3, 2))
    boxes = np.float32([[0, 1, 9, 7], [-5, 3, 20, 30], [4, 4, 4.5, 4.2]])
    for attributes in ("sampling_ratio=2", 'coordinate_transformation_mode="output_half_pixel"'):
        op = f"RoiAlign<output_height=2, output_width=3, spatial_scale=0.5, {attributes}>"
        yield case(f"{op}(x, r, i)", r=boxes, i=[1, 0, 1])


def selections():
    rounded, everything = "r = Round(x)", "float[] y, int64[] i, int64[] j, int64[] n"
    yield case(f"{rounded} y = NonZero(r)", outputs="int64[] y")
    yield case(f"{rounded} y, i = TopK<axis=2>(r, k)", outputs="float[] y, int64[] i", k=[3])
    yield case(f"{rounded} y, i, j, n = Unique<sorted=0>(r)", outputs=everything)
    yield case(f"{rounded} y, i, j, n = Unique<axis=1>(r)", "2,40", everything)
    yield case("Compress<axis=-1>(x, c)", c=np.array([True, False, True]))
    window = "kernel_shape=[3,2], strides=[2,2], pads=[1,1,1,0], ceil_mode=1"
    yield case(f"{rounded} y, i = MaxPool<{window}>(r)", outputs="float[] y, int64[] i")
    limits = {"m": [9], "o": np.float32([0.2]), "t": np.float32([-0.5])}
    yield case("NonMaxSuppression(b, x, m, o, t)", "2,3,50", "int64[] y", b=(2, 50, 4), **limits)


CASES = [
    *transposed_convs(),
    *resizes(),
    *recurrences(),
    *samplings(),
    *selections(),
    case("Gather<axis=2>(x, i)", i=[[6, -7], [0, 3]]),
    case("Gather<axis=-1>(x, i)", i=np.int32(-2)),
    case("Gather<axis=1>(x, i)", i=np.zeros((0, 2), np.int64)),
    case("GatherElements<axis=1>(x, i)", "3,4", i=[[3, -1, 0, 0, 2], [1, 1, 0, -4, 2]]),
    case("GatherND<batch_dims=1>(x, i)", i=[[[[3, 6]], [[0, -1]]], [[[1, 2]], [[1, 2]]]]),
    case('ScatterND<reduction="max">(x, i, u)', i=[[1, 3], [0, -1], [1, 3]], u=(3, 7, 6)),
    case('ScatterElements<axis=1, reduction="mul">(x, i, u)', "3,4", i=[[1, 1, -1]], u=(1, 3)),
    case("CumSum<exclusive=1, reverse=1>(x, a)", a=np.int32(-2)),
    case('Einsum<equation="bhid,bhjd->bhij">(x, x)'),
    case('Einsum<equation="...ij,j...,k->k...i">(x, w, v)', w=(6, 1, 4), v=(3,)),
    case('Einsum<equation="iij,jk">(x, w)', "3,3,4", w=(4, 1)),
    case('Einsum<equation="abcd,b->">(x, w)', w=(4,)),
    case("Hardmax<axis=2>(x)", opset=11),
    case("LpPool<kernel_shape=[2,3], p=3, pads=[1,0,0,1]>(x)"),
    case("Col2Im<strides=[2,1], pads=[1,0,0,1]>(x, s, k)", "2,8,12", s=[5, 4], k=[2, 2]),
]


@pytest.mark.parametrize("model", CASES)
def test_it_matches_onnxruntime(model, backend):
    if backend != "cpu" and not open_backend(backend, BackendOptions()).info.is_gpu:
        pytest.skip("compiling all these is too slow on a CPU")
    session = Session(model, [backend])
    feeds = random_feeds(session)
    assert_close(session.run(feeds), onnxruntime_outputs(model, feeds), 2e-5)


def test_a_long_line_is_summed_exactly(backend):
    graph = "(int64[20001,2] x) => (int64[] y) { y = CumSum<exclusive=1, reverse=1>(x, a) }"
    model = onnx_model(graph, a=np.int64(0))
    feeds = {"x": np.random.default_rng(0).integers(0, 2**40, (20001, 2))}
    assert_close(Session(model, [backend]).run(feeds), onnxruntime_outputs(model, feeds))


def test_float64_is_moved_exactly(backend):
    graph = """(double[3,4] x, int64[2] i) => (double[] y) {
        t = Transpose(x) g = Gather(t, i) p = Pad(g, pads, fill) y = Concat<axis=1>(p, p) }"""
    model = onnx_model(graph, pads=[1, 0, 0, 2], fill=np.float64(np.pi))
    feeds = {"x": normal(3, 4, dtype=np.float64), "i": np.int64([3, -4])}
    assert_close(Session(model, [backend]).run(feeds), onnxruntime_outputs(model, feeds), 0)


def test_float64_arithmetic_is_refused_by_kernels(kernel_backend):
    with pytest.raises(UnsupportedError, match=r"Exp 'y'.*float64"):
        Session(onnx_model("(double[3] x) => (double[3] y) { y = Exp(x) }"), [kernel_backend])


def test_a_sparse_initializer_is_refused():
    model = onnx_model("(float[2] x) => (float[2] y) { y = Add(x, w) }")
    model.graph.sparse_initializer.add(dims=[2]).values.name = "w"
    with pytest.raises(UnsupportedError, match="'w' is a sparse tensor"):
        Session(model, ["cpu"])


@pytest.mark.parametrize("equation", ["ij,jk", "ijk->i", "ij->ii", "ij->k", "ii", "i.j"])
def test_a_bad_equation_is_a_model_error(equation):
    graph = f'(float[2,3] x) => (float[] y) {{ y = Einsum<equation="{equation}">(x) }}'
    with pytest.raises(ModelError, match="Einsum node 'y'"):
        Session(onnx_model(graph), ["cpu"])
