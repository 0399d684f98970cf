"""A token's products take in their norms and gates, and share their weights with a prompt's."""

import numpy as np
import pytest

import gpurt
from gpurt.ops.linear import Linear
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs, plans_of

WIDTH = 64
# As onnxruntime-genai writes a residual sum and its norm, and as Optimum does.
NORMS = {
    "genai": """n, "", "", sum = com.microsoft.SkipSimplifiedLayerNormalization
        <epsilon = 1e-5> (x, o, gain)""",
    "optimum": """sum = Add (x, o)
        wide = Cast <to = 1> (sum)
        squares = Pow (wide, two)
        mean = ReduceMean <axes = [-1]> (squares)
        shifted = Add (mean, epsilon)
        root = Sqrt (shifted)
        inverse = Div (one, root)
        unit = Mul (wide, inverse)
        narrow = CastLike (unit, x)
        n = Mul (gain, narrow)""",
}


def model_of(body, outputs, bits=0, dtype=np.float32, norm="genai"):
    """`body` follows a product and a norm. In it, `y = @ x` is a product with new weights."""
    random = np.random.default_rng(0)
    tensors = {"gain": 1 + normal(WIDTH, dtype=dtype) / 4, "heads": [1, -1, 2, WIDTH // 2]}
    tensors |= {"one": np.float32(1), "two": np.float32(2), "epsilon": np.float32(1e-5)}
    lines = f"o = @ x\n{NORMS[norm]}\n{body}".splitlines()
    for i, line in enumerate(lines):
        y, is_product, x = line.partition("= @")
        if is_product and bits:
            tensors[f"w{i}"] = random.integers(0, 256, (WIDTH, 2, 4 * bits), np.uint8)
            tensors[f"s{i}"] = normal(WIDTH, 2, seed=i, dtype=dtype) / (2 << bits)
            sizes = f"K = {WIDTH}, N = {WIDTH}, bits = {bits}, block_size = 32"
            lines[i] = f"{y} = com.microsoft.MatMulNBits <{sizes}> ({x}, w{i}, s{i})"
        elif is_product:
            tensors[f"w{i}"] = normal(WIDTH, WIDTH, seed=i, dtype=dtype) / 8
            lines[i] = f"{y} = MatMul ({x}, w{i})"
    kind = "float" if dtype is np.float32 else "float16"
    listed = ", ".join(f"{kind}[] {y}" for y in outputs.split())
    graph = f"({kind}[1, rows, {WIDTH}] x) => ({listed}) {{ {' '.join(lines)} }}"
    return onnx_model(graph, **tensors)


def steps_of(model, rows, backend="cpu", dtype=np.float32):
    feeds = {"x": normal(1, rows, WIDTH, dtype=dtype)}
    session = gpurt.Session(model, [backend])
    expected = onnxruntime_outputs(model, feeds, rewrites=False)
    assert_close(session.run(feeds), expected, 1e-5 if dtype is np.float32 else 4e-3)
    (plan,) = plans_of(session, feeds)
    return plan.steps


MLP = """g = @ n
    u = @ n
    s = Sigmoid (g)
    silu = Mul (g, s)
    h = Mul (silu, u)
    down = @ h
    y = Add (sum, down)"""


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("bits", [0, 4])
@pytest.mark.parametrize("norm", NORMS)
def test_a_token_takes_three_products_and_nothing_else(norm, bits, dtype):
    _, gated, _ = steps_of(model_of(MLP, "y", bits, dtype, norm), 1, dtype=dtype)
    assert gated.node.op == Linear(bits, 32 if bits else 0, False, pytest.approx(1e-5), True)


@pytest.mark.parametrize("bits", [0, 8])
def test_queries_keys_and_values_are_one_product(bits):
    body = "\n".join(f"{x} = @ n\n{x}h = Reshape ({x}, heads)" for x in "qkv")
    steps = steps_of(model_of(f"{body}\ny = Sum (qh, kh, vh)", "y", bits), 1)
    (merged,) = (step.node for step in steps if step.node.output.shape[-1] == 3 * WIDTH)
    assert merged.op.epsilon is not None
    assert len(steps) == 3


@pytest.mark.parametrize(("outputs", "fused"), [("y n", (False, True)), ("y silu", (True, False))])
def test_what_is_used_elsewhere_is_not_fused(outputs, fused):
    ops = [step.node.op.head for step in steps_of(model_of(MLP, outputs), 1)]
    linears = [op for op in ops if isinstance(op, Linear)]
    assert (any(op.epsilon for op in linears), any(op.gated for op in linears)) == fused


@pytest.mark.parametrize("rows", [1, 40])
def test_the_validator_accepts_them(rows):
    report = gpurt.validate(model_of(MLP, "y", 4), {"x": normal(1, rows, WIDTH)}, backends=["cpu"])
    assert report.ok
