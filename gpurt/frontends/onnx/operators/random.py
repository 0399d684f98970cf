"""Random tensors. They follow ONNX's distributions, and not any other runtime's numbers."""

import numpy as np

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.frontends.onnx.tensors import dtype_of
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, INT32, UINT32, DType, Shape, is_float
from gpurt.ops import ordering, random
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require


def _seed(node: OnnxNode) -> int | None:
    seed = node.attribute("seed", None)
    return None if seed is None else int(np.float32(seed).view(UINT32))


def _type(node: OnnxNode) -> tuple[DType, Shape]:
    if node.op_type.endswith("Like"):
        dtype, shape = node[0].dtype, node[0].shape
    else:
        dtype, shape = FLOAT32, tuple(node.attribute("shape"))
    dtype = dtype_of(declared) if (declared := node.attribute("dtype", 0)) else dtype
    require(is_float(dtype) and all(n >= 0 for n in shape), f"cannot draw {shape} of {dtype}")
    return dtype, shape


@operator("RandomNormal", "RandomNormalLike")
def random_normal(b: Builder, node: OnnxNode) -> Operand:
    dtype, shape = _type(node)
    y = b.call("mul", random.normal(b, shape, _seed(node)), node.attribute("scale", 1.0))
    return b.cast(b.call("add", y, node.attribute("mean", 0.0)), dtype)


@operator("RandomUniform", "RandomUniformLike")
def random_uniform(b: Builder, node: OnnxNode) -> Operand:
    dtype, shape = _type(node)
    low, high = node.attribute("low", 0.0), node.attribute("high", 1.0)
    y = b.call("add", b.call("mul", random.uniform(b, shape, _seed(node)), high - low), low)
    # Rounding must not reach `high`: floor(n * y) would be no index.
    narrowest = min(dtype, FLOAT32).type
    below_high = float(np.nextafter(narrowest(high), narrowest(low)))
    return b.cast(b.call("min", y, below_high) if low < high else y, dtype)


@operator("Bernoulli")
def bernoulli(b: Builder, node: OnnxNode) -> Operand:
    chances, declared = node[0], node.attribute("dtype", 0)
    hits = b.call("less", random.uniform(b, chances.shape, _seed(node)), b.cast(chances, FLOAT32))
    return b.cast(hits, dtype_of(declared) if declared else chances.dtype)


@operator("Multinomial")
def multinomial(b: Builder, node: OnnxNode) -> Operand:
    """With Gumbel noise added to the logits, each is the largest by its own chance."""
    logits, samples = b.cast(node[0], FLOAT32), node.attribute("sample_size", 1)
    require(logits.rank == 2 and samples >= 0, f"cannot draw {samples} classes from {node[0]!r}")
    (batch, classes), declared = logits.shape, node.attribute("dtype", 0)
    chances = random.uniform(b, (batch, samples, classes), _seed(node))
    noise = b.call("log", b.call("neg", b.call("log", chances)))
    scores = b.call("sub", b.reshape(logits, (batch, 1, classes)), noise)
    drawn = ordering.arg_reduce(b, "max", scores, 2, False, False)
    return b.cast(drawn, dtype_of(declared) if declared else INT32)
