"""Operators on integers that float32 cannot hold, against Python's own arithmetic."""

import functools
import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import onnx
import pytest

import gpurt
from tests.support import compiles_slowly, onnx_model

TYPES = [np.int32, np.int64, np.uint32, np.uint64]


def run(backend, text, dtype, opset=18, constants=None, **feeds):
    model = onnx_model(f"() => () {{ {text} }}", opset, **(constants or {}))
    describe, code = onnx.helper.make_tensor_value_info, onnx.helper.np_dtype_to_tensor_dtype
    model.graph.input.extend(describe(name, code(x.dtype), x.shape) for name, x in feeds.items())
    model.graph.output.append(describe("y", code(np.dtype(dtype)), None))
    y = gpurt.Session(model, [backend]).run(feeds)["y"]
    assert y.dtype == dtype
    return y.tolist()


def large(dtype, *shape, share=1, seed=0):
    """Values over that share of the type's range."""
    ends = np.iinfo(dtype)
    rng = np.random.default_rng(seed)
    return rng.integers(ends.min // share, ends.max // share, shape, dtype, endpoint=True)


@pytest.fixture(params=TYPES)
def dtype(request, backend):
    if request.param is not np.int64 and compiles_slowly(backend):
        pytest.skip("a CPU compiles too slowly for all the types")
    return request.param


def test_mean(backend, dtype):
    x, ends = large(dtype, 40, 7), np.iinfo(dtype)
    x[0], x[1], x[2, 1:] = ends.max, ends.min, ends.min
    expected = [int(Fraction(sum(row), 7)) for row in x.tolist()]
    text = "y = ReduceMean <axes=[1], keepdims=0> (x)"
    assert run(backend, text, dtype, 13, x=x) == expected


def test_l2_norm(backend, dtype):
    x, side = large(dtype, 40, 4, share=2), np.iinfo(dtype).max // 5
    x[:3] = np.array([[3 * side, 4 * side, 0, 0], [3 * side, 4 * side - 1, 0, 1], [0] * 4], dtype)
    expected = [math.isqrt(sum(n * n for n in row)) for row in x.tolist()]
    assert run(backend, "y = ReduceL2 <axes=[1], keepdims=0> (x)", dtype, 13, x=x) == expected


def test_log_sum(backend, dtype):
    top = np.iinfo(dtype).max
    powers = [int(Decimal(n).exp()) for n in range(1, int(math.log(top)) + 1)]
    rows = [[power, extra, 0] for power in powers for extra in (0, 1)] + [[top] * 3]
    expected = [int(Decimal(sum(row)).ln()) for row in rows]
    text = "y = ReduceLogSum <axes=[1], keepdims=0> (x)"
    assert run(backend, text, dtype, 13, x=np.array(rows, dtype)) == expected


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_log_sum_exp(backend, dtype):
    low, top = np.iinfo(dtype).min, np.iinfo(dtype).max - 2
    x = np.array([[top] * 3, [top, low, 0], [-5, -6, -9], [-top, low, low], [-9, low, low]], dtype)
    text = "y = ReduceLogSumExp <axes=[1], keepdims=0> (x)"
    assert run(backend, text, dtype, 13, x=x) == [top + 1, top, -4, 1 - top, -9]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_float_exponents(backend, dtype):
    top, rng = np.iinfo(dtype).max, np.random.default_rng(0)
    root = math.isqrt(top)
    whole = [(4097, 2), (root, 2), (top, 1), (-3, 19), (-1, -3), (2, -1), (0, 0), (-1, 2**40)]
    bases = [*large(dtype, 200).tolist(), *range(2, 200)]
    pairs = [(abs(n), np.float32(rng.uniform(0, 30 / math.log2(abs(n))))) for n in bases]
    pairs += [(n**k, e / k) for n in range(40) for k in (2, 4) for e in (1, 3)]
    pairs += [(root**2, 0.5), (1, -0.5), (7, -0.5), (min(root, 2**24) ** 2 - 1, 0.5)]
    expected = [int(Fraction(n) ** (e % 2 if n == -1 else e)) for n, e in whole]
    expected += [int(n ** float(e)) for n, e in pairs]
    x, e = zip(*whole, *pairs, strict=True)
    assert run(backend, "y = Pow (x, e)", dtype, x=np.array(x, dtype), e=np.float32(e)) == expected


@pytest.mark.parametrize("exponent", [np.float16(2), np.float32(2), np.float64(2), np.float64(1.5)])
def test_constant_exponents(backend, exponent):
    x = np.int64([4097, 50001])
    expected = [int(n ** float(exponent)) for n in x.tolist()]
    assert run(backend, "y = Pow (x, e)", np.int64, constants={"e": exponent}, x=x) == expected


def test_exponents_wider_than_the_base(backend):
    e = np.int64([2**32, -(2**32), -(2**63), 2**24 + 1, 2049])
    assert run(backend, "y = Pow (x, e)", np.int32, x=np.int32([0, 2, -1, -1, -1]), e=e) == [
        *(0, 0, 1, -1, -1)
    ]
    for dtype in (np.float16, np.float32):
        x = np.full(5, -1, dtype)
        assert run(backend, "y = Pow (x, e)", dtype, x=x, e=e) == [1, 1, 1, -1, -1]


def test_gemm_with_fractions(backend, dtype):
    a = large(dtype, 3, 4, share=64)
    b, c = np.arange(8, dtype=dtype).reshape(4, 2), large(dtype, 2, share=4, seed=1)
    alpha, beta = Fraction(float(np.float32(0.3))), Fraction(3, 2)
    exact = alpha * (a.astype(object) @ b.astype(object)) + beta * c.astype(object)
    y = run(backend, "y = Gemm <alpha=0.3, beta=1.5> (a, b, c)", dtype, a=a, b=b, c=c)
    assert y == [list(map(int, row)) for row in exact]


def test_gemm_refuses_a_factor_that_it_cannot_keep():
    with pytest.raises(gpurt.UnsupportedError, match="scaled exactly"):
        run("cpu", "y = Gemm <alpha=1e-20> (x, x)", np.int32, x=np.int32([[1]]))


def test_shrink(backend, dtype):
    x = np.concatenate([large(dtype, 8), np.arange(4, dtype=dtype)])
    bias = Fraction(3, 2)
    expected = [int(n + bias if n < -1.5 else n - bias if n > 1.5 else 0) for n in x.tolist()]
    assert run(backend, "y = Shrink <lambd=1.5, bias=1.5> (x)", dtype, x=x) == expected


def test_linear_resize(backend, dtype):
    x = large(dtype, 2, 3)
    weights = [
        np.array(
            [[max(1 - abs(Fraction(i, 4) - j), 0) for j in range(n)] for i in range(4 * n - 3)]
        )
        for n in x.shape
    ]
    expected = [list(map(round, row)) for row in weights[0] @ x.astype(object) @ weights[1].T]
    text = 'y = Resize <mode="linear", coordinate_transformation_mode="align_corners"> (x, , , s)'
    assert run(backend, text, dtype, constants={"s": [5, 9]}, x=x) == expected


@pytest.mark.parametrize("dtype", TYPES)
def test_cubic_resize_saturates(dtype):
    low, top = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([low] * 3 + [top] * 3, dtype)
    y = run("cpu", 'y = Resize <mode="cubic"> (x, , , s)', dtype, constants={"s": [12]}, x=x)
    assert (y[:5], y[7:]) == ([low] * 5, [top] * 5)


def test_scattered_mean(backend, dtype):
    x, updates = large(dtype, 3), large(dtype, 5, seed=1)
    indices = np.int64([0, 0, 2, 0, 2])
    terms = [[x[i].item(), *updates[indices == i].tolist()] for i in range(3)]
    text = 'y = ScatterElements <reduction="mean"> (x, i, u)'
    assert run(backend, text, dtype, x=x, i=indices, u=updates) == [sum(t) // len(t) for t in terms]


def test_the_ends_of_int64_as_parameters():
    on_cpu, top = functools.partial(run, "cpu"), 2**63 - 1
    ends = {"a": np.int64(0), "z": np.int64(2**62 + 1), "d": np.int64(2**61)}
    assert on_cpu("y = Range (a, z, d)", np.int64, constants=ends) == [0, 2**61, 2**62]
    x = np.ones((2, 2), np.int32)
    assert on_cpu("y = Trilu <upper=0> (x, k)", np.int32, x=x, k=np.array(top)) == x.tolist()
    hot = {"depth": np.int64(2), "values": [0, 1]}
    i = np.array([2**64 - 1, 1], np.uint64)
    assert on_cpu("y = OneHot (i, depth, values)", np.int64, constants=hot, i=i) == [[0, 0], [0, 1]]


def test_einsum_of_bytes_gives_bytes():
    x = np.int8([[1, 2], [3, -4]])
    y = run("cpu", 'y = Einsum <equation="ij,jk,kl->il"> (x, x, x)', np.int8, x=x)
    assert y == (x @ x @ x).tolist()
