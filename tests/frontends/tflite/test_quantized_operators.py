"""One-op quantised models, over awkward scales and zero points, against LiteRT's integers."""

import numpy as np
import pytest

from tests.support import compiles_slowly
from tests.tflite_support import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    Graph,
    Op,
    Tensor,
    assert_matches_litert,
    constant,
    drawn,
    feeds_of,
    ints,
    one_op,
    options,
    weights,
)

MAKERS = {}
BYTES, SIGNED = (np.uint8, np.int8), (np.int8, np.int16)


class Draw:
    """Random parameters. Even seeds take simple fractions as scales, which make many ties."""

    def __init__(self, dtype, seed):
        self.dtype, self.seed, self.random = dtype, seed, np.random.default_rng(seed)
        self.lowest, self.is_wide = np.iinfo(dtype).min, dtype == np.int16

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def scale(self, around):
        if self.seed % 2:
            return float(np.float32(around * 4 ** self.random.uniform(-1, 1)))
        return 2.0 ** round(np.log2(around)) * self.pick(0.5, 0.75, 1, 1, 1.25, 1.5, 2, 49 / 32)

    def zero_point(self):
        if self.is_wide:
            return 0
        return self.lowest + self.pick(0, 255, 128, *self.random.integers(256, size=3))

    def tensor(self, shape=(), around=0.05):
        return Tensor(shape, self.dtype, self.scale(around / 256**self.is_wide), self.zero_point())

    def activation(self):
        return self.pick(0, 0, RELU, RELU6, RELU_N1_TO_1)

    def probabilities(self):
        return Tensor((), self.dtype, *((2**-15, 0) if self.is_wide else (2**-8, self.lowest)))

    def layer(self, x, shape, axis, terms, per_channel=True):
        """Weights, a bias, and an output that is seldom saturated."""
        if self.dtype == np.uint8:
            w = weights(shape, np.uint8, scale=self.scale(0.01), zero_point=self.pick(0, 131, 255))
        else:
            count = self.pick(1, shape[axis]) if per_channel else 1
            scales = np.array([self.scale(0.01) for _ in range(count)])
            w = weights(shape, np.int8, values=(-127, 127), scale=scales, axis=axis)
        dtype = (
            self.pick(np.int64, np.int32 if axis == 0 else np.int64) if self.is_wide else np.int32
        )
        bias = weights((shape[axis],), dtype, values=(-9999, 9999), scale=x.scale * w.scale)
        return w, bias, self.tensor(around=x.scale * 256**self.is_wide * np.sqrt(terms))

    def window(self):
        return {
            "padding": self.pick(SAME, VALID),
            "strideH": self.pick(1, 2),
            "strideW": self.pick(1, 2, 3),
            "fusedActivationFunction": self.activation(),
        }


def maker(*op_types, dtypes=(np.uint8, np.int8, np.int16)):
    def register(function):
        MAKERS.update({(op_type, dtype): function for op_type in op_types for dtype in dtypes})
        return function

    return register


@maker("CONV_2D", "DEPTHWISE_CONV_2D")
def _(op_type, draw):
    x, depthwise = draw.tensor((2, 9, 10, 6)), op_type != "CONV_2D"
    size, multiplier = draw.pick((3, 3), (1, 1), (2, 4)), draw.pick(1, 2)
    shape = (1, *size, 6 * multiplier) if depthwise else (10, *size, draw.pick(6, 6, 3))
    w, bias, y = draw.layer(x, shape, 3 * depthwise, np.prod(size) * (1 if depthwise else 6))
    fields = draw.window() | {"dilationHFactor": draw.pick(1, 2), "dilationWFactor": 1}
    table = "DepthwiseConv2D" if depthwise else "Conv2D"
    fields |= {"depthMultiplier": multiplier} if depthwise else {}
    return one_op(op_type, [x, w, bias], y, options(table, **fields))


@maker("TRANSPOSE_CONV")
def _(op_type, draw):
    x, padding = draw.tensor((1, 4, 5, 3)), draw.pick(SAME, VALID)
    w, bias, y = draw.layer(x, (4, 3, 3, 3), 0, 9)
    shape = ints(1, 8 + padding, 10 + padding, 4)
    fields = options("TransposeConv", padding=padding, strideH=2, strideW=2)
    return one_op(op_type, [shape, w, x, bias], y, fields)


@maker("FULLY_CONNECTED")
def _(op_type, draw):
    depth = draw.pick(1, 2, 33)
    x = draw.tensor((3, 50, depth))
    w, bias, y = draw.layer(x, (40, depth), 0, depth)
    fields = {"fusedActivationFunction": draw.activation(), "keepNumDims": draw.pick(False, True)}
    return one_op(op_type, [x, w, draw.pick(bias, None)], y, options("FullyConnected", **fields))


@maker("BATCH_MATMUL", dtypes=SIGNED)
def _(op_type, draw):
    fields = options("BatchMatMul", adjX=draw.pick(False, True), adjY=draw.pick(False, True))
    factors = [draw.tensor((2, 3, 9, 9)), draw.tensor((3, 9, 9))]
    return one_op(op_type, factors, draw.tensor(around=1), fields)


@maker("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _(op_type, draw):
    height, width = draw.pick((2, 2), (3, 4), (7, 6))
    fields = options("Pool2D", filterHeight=height, filterWidth=width, **draw.window())
    return one_op(op_type, [draw.tensor((2, 7, 6, 8))], None, fields)


@maker("ADD", "SUB", "MUL")
def _(op_type, draw):
    fields = options(op_type.title(), fusedActivationFunction=draw.activation())
    inputs = [draw.tensor((256, 1)), draw.tensor((256,))]
    if op_type != "MUL":
        fields.potScaleInt16 = False
    return one_op(op_type, inputs, draw.tensor(around=0.2 if op_type == "MUL" else 0.1), fields)


@maker("DIV")
def _(op_type, draw):
    """LiteRT's shift overflows for a quotient of under a step, so these are larger, or zero."""
    x, divisor = draw.tensor((256, 1)), draw.tensor((256,))
    divisor.zero_point = 0 if draw.is_wide else draw.lowest + 100
    sides = ((-32768, -99), (99, 32767)) if draw.is_wide else ((-100, -1), (1, 155))
    divisor.values = np.add(divisor.zero_point, draw.pick(*sides)).tolist()
    return one_op(op_type, [x, divisor], draw.tensor(around=0.0005), options("Div"))


@maker("SQUARED_DIFFERENCE", dtypes=[np.int8])
@maker("PRELU")
def _(op_type, draw):
    bytewise = Draw(np.int8, draw.seed) if draw.is_wide else draw
    inputs = [draw.tensor((256, 64)), bytewise.tensor((64,))]
    return one_op(op_type, inputs, draw.tensor(around=0.3))


@maker("LESS", "EQUAL", "NOT_EQUAL", "GREATER_EQUAL")
def _(op_type, draw):
    return one_op(op_type, [draw.tensor((256, 1)), draw.tensor((256,))], Tensor(dtype=bool))


@maker("RELU", "RELU6", "LEAKY_RELU", "GELU")
@maker("RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH", "TANH", dtypes=BYTES)
@maker("ABS", "EXP", "LOG", "SQRT", "RSQRT", dtypes=SIGNED)
@maker("ELU", dtypes=[np.int8])
def _(op_type, draw):
    x, y = draw.tensor((2048,)), draw.tensor(around=0.03)
    if op_type in ("LOG", "SQRT", "RSQRT"):
        x.zero_point, x.values = (0, (0, 32767)) if draw.is_wide else (draw.lowest, None)
    fields = {
        "LEAKY_RELU": options("LeakyRelu", alpha=draw.pick(0.1, 0.25, -0.3)),
        "GELU": options("Gelu", approximate=draw.pick(False, True)),
    }
    return one_op(op_type, [x], y, fields.get(op_type))


@maker("LOGISTIC")
@maker("TANH", dtypes=[np.int16])
def _(op_type, draw):
    return one_op(op_type, [draw.tensor((2048,), draw.pick(0.05, 0.1))], draw.probabilities())


@maker("SOFTMAX")
def _(op_type, draw):
    x = draw.tensor((40, draw.pick(1, 2, 10, 301)), around=draw.pick(0.01, 0.1, 1))
    y = draw.probabilities()
    return one_op(op_type, [x], y, options("Softmax", beta=draw.pick(1, 0.3, 2.5)))


@maker("L2_NORMALIZATION", dtypes=BYTES)
def _(op_type, draw):
    x = draw.tensor((60, draw.pick(1, 3, 128)))
    return one_op(
        op_type, [x], Tensor((), draw.dtype, 1 / 128, draw.lowest + 128), options("L2Norm")
    )


@maker("MEAN", "SUM", "REDUCE_MAX")
def _(op_type, draw):
    x, axes = draw.tensor((3, 7, 6, 16)), draw.pick((1, 2), (-1,), (0, 2), (2,))
    y = None if op_type == "REDUCE_MAX" else draw.pick(None, draw.tensor(around=0.1))
    return one_op(op_type, [x, ints(*axes)], y, options("Reducer", keepDims=draw.pick(False, True)))


@maker("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _(op_type, draw):
    corners, centers = draw.pick((False, False), (True, False), (False, True))
    table = op_type.title().replace("_", "")
    fields = options(table, alignCorners=corners, halfPixelCenters=centers)
    size = ints(draw.pick(1, 3, 10, 33), draw.pick(4, 12, 17))
    return one_op(op_type, [draw.tensor((2, 5, 6, 8)), size], None, fields)


@maker("CONCATENATION", dtypes=[np.uint8, np.int16])
def _(op_type, draw):
    parts = [draw.tensor((300, 2)), draw.tensor((300, 3))]
    return one_op(op_type, parts, None, options("Concatenation", axis=-1))


@maker("NEG", dtypes=[np.int16])
def _(op_type, draw):
    return one_op(op_type, [draw.tensor((99,))])


@maker("PAD")
def _(op_type, draw):
    return one_op(op_type, [draw.tensor((3, 4)), constant([[1, 0], [2, 3]], np.int32)])


@maker("QUANTIZE")
def _(op_type, draw):
    source = Draw(draw.pick(*(BYTES if draw.dtype == np.uint8 else SIGNED)), draw.seed + 2).tensor(
        (2048,)
    )
    return one_op(op_type, [source], draw.tensor())


@maker("float operators between quantisers")
def _(_, draw):
    """Any rounding that differs in the floats moves some of the ties."""
    x, z, y = draw.tensor((256, 1)), draw.tensor((256,)), draw.tensor(around=0.01)
    a, b, square, total, root, quotient = (Tensor() for _ in range(6))
    ops = [
        Op("DEQUANTIZE", [x], [a]),
        Op("DEQUANTIZE", [z], [b]),
        Op("MUL", [a, a], [square], options("Mul")),
        Op("ADD", [square, constant(0.25, np.float32)], [total], options("Add")),
        Op("SQRT", [total], [root]),
        Op("DIV", [b, root], [quotient], options("Div")),
        Op("QUANTIZE", [quotient], [y]),
    ]
    return Graph([x, z], ops, [y, quotient])


# With one of each kind of expression, these stand for the rest where compiling is slow.
_ON_SLOW_BACKENDS = (
    "FULLY_CONNECTED",
    "AVERAGE_POOL_2D",
    "SUB",
    "float operators between quantisers",
)
_INT16_ON_SLOW_BACKENDS = ("FULLY_CONNECTED", "SOFTMAX")


@pytest.mark.parametrize(
    ("op_type", "dtype"), [pytest.param(*key, id=f"{key[0]}-{key[1].__name__}") for key in MAKERS]
)
def test_operator_gives_the_reference_integers(op_type, dtype, backend):
    seeds = range(2 if backend != "cpu" else 12 if dtype == np.int16 else 24)
    if compiles_slowly(backend):
        if op_type not in {np.int8: _ON_SLOW_BACKENDS, np.int16: _INT16_ON_SLOW_BACKENDS}.get(
            dtype, ()
        ):
            pytest.skip("a few operators stand for all where kernels compile slowly")
        seeds = range(1)
    for seed in seeds:
        graph = MAKERS[op_type, dtype](op_type, Draw(dtype, seed))
        assert_matches_litert(graph, backend, feeds=feeds_of(graph, seed), tolerance=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_quantize_rounds_ties_away_from_zero(dtype):
    halves = np.arange(-600, 600, dtype=np.float32) * np.float32(0.15)
    x = np.stack([halves, np.nextafter(halves, 999), np.nextafter(halves, -999)])
    graph = one_op("QUANTIZE", [Tensor(x.shape)], Tensor((), dtype, 0.3, 3 * (dtype != np.int16)))
    assert_matches_litert(graph, "cpu", feeds={"t0": x})


@pytest.mark.parametrize("dtype", SIGNED)
@pytest.mark.parametrize("divisor", [0.4, 6, 10, 14, 98, 206, 214, 394])
def test_fully_connected_rounds_as_doubles_do(divisor, dtype):
    """Half of 49 times the double nearest 1/49 is just under a tie, and other ties stay ties."""
    x, w = Tensor((256, 1), dtype, 1.0), constant(np.arange(-127, 128)[:, None], np.int8, scale=1)
    graph = one_op("FULLY_CONNECTED", [x, w], Tensor((), dtype, divisor), options("FullyConnected"))
    values = np.arange(-128, 128, dtype=dtype)[:, None] * (1 if dtype == np.int8 else 251)
    assert_matches_litert(graph, "cpu", feeds={"t0": values})


_PRODUCTS = "CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV FULLY_CONNECTED BATCH_MATMUL MUL PRELU"
_RATIOS = "RELU LEAKY_RELU ABS QUANTIZE SUM MEAN"


@pytest.mark.parametrize(
    ("op_type", "dtype"), [key for key in MAKERS if key[0] in f"{_PRODUCTS} {_RATIOS}".split()]
)
def test_factors_are_worked_out_in_the_reference_precision(op_type, dtype):
    """Each factor is a simple fraction but for the last bit of an fp32, which decides the ties."""
    for seed in range(1, 24, 2):
        draw = Draw(dtype, seed)
        (op,) = (graph := MAKERS[op_type, dtype](op_type, draw)).ops
        factors = [x for x in op.inputs if x is not None and np.dtype(x.dtype).itemsize <= 2]
        for x in factors:
            x.zero_point = 128 * (x.dtype == np.uint8)
            x.values = (x.zero_point - 5, x.zero_point + 5)
            x.data = None if x.data is None else drawn(x, draw.random)
        for bias in (x for x in op.inputs if x and x.scale is not None and x not in factors):
            bias.data = np.zeros_like(bias.data)
        product = np.prod([np.float32(np.ravel(x.scale)[0]) for x in factors])
        op.outputs[0].scale = product / draw.pick(0.5, 0.75, 1.5)
        op.outputs[0].zero_point = 128 * (dtype == np.uint8)
        assert_matches_litert(graph, "cpu", feeds=feeds_of(graph, seed))
