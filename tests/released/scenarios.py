"""What the release did to make `files/`, and the tests do again. It must run under both."""

import re
from pathlib import Path

import numpy as np

import gpurt
from tests import absent_devices
from tests.support import normal, onnx_model, plans_of

FILES = Path(__file__).parent / "files"

TUNED = [
    ("H100", "fp16"),
    ("H100", "tf32"),
    ("H100", None),
    ("A100", "fp16"),
    ("OpenCL GPU", "fp16"),
    ("OpenCL GPU", None),
    ("Vulkan GPU", "fp16"),
    ("Vulkan GPU", None),
]
TIMED = [("H100", "fp16"), ("Vulkan GPU", "fp16"), ("OpenCL GPU", None)]


def network():
    return onnx_model(
        """(float[1, 16, 8, 8] x) => (float[1, 10] y) {
            [conv] c = Conv <pads = [1, 1, 1, 1]> (x, w1)
            [relu] r = Relu(c)
            [depthwise] d = Conv <group = 32, pads = [1, 1, 1, 1]> (r, w2)
            [concat] both = Concat <axis = 1> (d, r)
            [mean] m = GlobalAveragePool(both)
            [flatten] f = Flatten(m)
            [dense] g = Gemm(f, w3)
            [softmax] y = Softmax(g)
        }""",
        w1=(32, 16, 3, 3),
        w2=(32, 1, 3, 3),
        w3=(64, 10),
    )


def cnn():
    return onnx_model(
        """(float[8, 3, 112, 112] x) => (float[8, 10] y, float[8, 64, 56, 56] map) {
            [stem] a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w1, b1)
            b = Relu(a)
            [dense] c = Conv <pads = [1, 1, 1, 1]> (b, w2)
            d = Add(c, b)
            [depthwise] e = Conv <group = 64, pads = [1, 1, 1, 1]> (d, w3)
            f = Clip(e, low, high)
            [grouped] g = Conv <group = 4, pads = [1, 1, 1, 1]> (f, w4)
            map = Sigmoid(g)
            [pool] h = MaxPool <kernel_shape = [8, 8], strides = [8, 8]> (g)
            [late] i = Conv <pads = [1, 1, 1, 1]> (h, w5)
            j = Relu(i)
            [mean] k = GlobalAveragePool(j)
            l = Flatten(k)
            [classifier] m = Gemm(l, w6)
            [softmax] y = Softmax(m)
        }""",
        w1=(64, 3, 3, 3),
        b1=(64,),
        w2=(64, 64, 3, 3),
        w3=(64, 1, 3, 3),
        w4=(64, 16, 3, 3),
        w5=(256, 64, 3, 3),
        w6=(256, 10),
        low=np.float32(0),
        high=np.float32(6),
    )


def _attention(name, masking):
    """Nodes from q, k and v to `name`. `masking` makes the masked scores of S."""
    return f"""
        {name}_product = MatMul(q, k)
        {name}_scores = Mul({name}_product, scale)
        {name}_masked = {masking.replace("S", f"{name}_scores")}
        {name}_weights = Softmax({name}_masked)
        [{name}] {name} = MatMul({name}_weights, v)
    """


def transformer():
    maskings = {
        "unmasked": "Identity(S)",
        "added": "Add(S, penalty)",
        "kept": "Where(padding, S, fill)",
        "dropped": "Where(padding, fill, S)",
        "causal": "Where(triangle, S, fill)",
        "expanded": "Where(spread, fill, S)",
        "both": "Where(triangle, S, fill) both_masked = Add(both_filled, penalty)",
    }
    nodes = "".join(_attention(*pair) for pair in maskings.items())
    heads = "float[8, 4, 128, 64]"
    return onnx_model(
        f"""(float[64, 256, 128] x, {heads} q, float[8, 4, 64, 128] k, {heads} v,
             float[8, 1, 1, 128] penalty, bool[8, 1, 1, 128] padding, uint8[512, 256] bytes)
            => (float[64, 256, 384] y, int32[512, 128] sums,
                {", ".join(f"{heads} {name}" for name in maskings)}) {{
            [norm] a = LayerNormalization(x, gain)
            [up] b = MatMul(a, w1)
            c = Relu(b)
            [down] y = MatMul(c, w2)
            [integer] sums = MatMulInteger(bytes, w3)
            spread = Expand(padding, square)
            {nodes.replace("both_masked = Where", "both_filled = Where")}
        }}""",
        gain=(128,),
        w1=(128, 2048),
        w2=(2048, 384),
        w3=np.ones((256, 128), np.int8),
        scale=np.float32(0.125),
        fill=np.finfo(np.float32).min,
        triangle=np.tri(128, dtype=bool),
        square=[8, 1, 128, 128],
    )


def steps_of(model, gpu, precision, monkeypatch, *others, **options):
    backends = [absent_devices.install(monkeypatch, gpu), *others]
    with gpurt.Session(model, backends, precision, **options) as session:
        feeds = {x.name: np.zeros(x.shape, x.dtype) for x in session.inputs}
        return [step for plan in plans_of(session, feeds) for step in plan.steps]


def variants(gpu, precision, monkeypatch, tune=False):
    """The name of each step's variant."""
    return {
        f"{step.name} {step.op}": step.task.name
        for model in (cnn(), transformer())
        for step in steps_of(model, gpu, precision, monkeypatch, tune=tune)
    }


def failing_models():
    """By the op whose kernel fails."""
    cube = "float[1, 2, 5, 8]"
    return {
        "conv": onnx_model(
            """(float[1, 4, 6, 6] x) => (float[1, 8, 3, 3] y) {
                c = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w, b)
                y = Relu(c) }""",
            w=(8, 4, 3, 3),
            b=(8,),
        ),
        "matmul": onnx_model(
            "(float[5, 12] x) => (float[5, 8] y) { y = Gemm(x, w, b) }", w=(12, 8), b=(8,)
        ),
        "pool": onnx_model(
            f"({cube} x) => (float[1, 2, 4, 7] y) {{ y = AveragePool <kernel_shape = [2, 2]> (x) }}"
        ),
        "norm": onnx_model(f"({cube} x) => ({cube} y) {{ y = LayerNormalization(x, g) }}", g=(8,)),
        "gather": onnx_model(
            "(float[6, 8] x) => (float[3, 8] y) { y = Gather(x, at) }", at=[4, -1, 0]
        ),
        "resize": onnx_model(
            f"""({cube} x) => (float[1, 2, 7, 12] y) {{
                y = Resize <mode = "cubic"> (x, "", "", sizes) }}""",
            sizes=[1, 2, 7, 12],
        ),
        "attention": onnx_model(
            f"""({cube} q, float[1, 2, 8, 5] k, {cube} v) => ({cube} y) {{
                {_attention("y", "Where(triangle, S, fill)")} }}""",
            scale=np.float32(0.3),
            fill=np.finfo(np.float32).min,
            triangle=np.tri(5, dtype=bool),
        ),
    }


def lazy_kernels(op, folder):
    """A folder for `kernels=`, in which the first workgroup of the op's kernels does nothing."""
    (folder / "portable").mkdir(parents=True)
    (built_in,) = Path(gpurt.__file__).parents[1].glob("kernels/portable")
    for name in (op, "product") if op in ("conv", "matmul") else (op,):
        text = (built_in / f"{name}.c").read_text()
        lazy = re.sub(r"\nKERNEL [^{]*\{", r"\g<0> if (GROUP_ID == 0) return;", text)
        (folder / "portable" / f"{name}.c").write_text(lazy)
    return folder


def feeds_of(model):
    shapes = {
        x.name: [d.dim_value for d in x.type.tensor_type.shape.dim] for x in model.graph.input
    }
    return {name: normal(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}
