"""One-op models of floats and plain integers, against LiteRT."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import gpurt
from gpurt.frontends.tflite.importer import SUPPORTED
from tests.support import compiles_slowly
from tests.tflite_support import (
    RELU,
    RELU6,
    SAME,
    TANH,
    VALID,
    Graph,
    Op,
    Tensor,
    assert_matches_litert,
    constant,
    ints,
    invoke,
    one_op,
    options,
    reference_interpreter,
    schema,
    tflite_file,
    variable,
    weights,
)

I32, I64 = np.int32, np.int64
GRAPHS = []


def case(op_type, inputs, output=None, op_options=None):
    """A tuple stands for a float input of that shape, and a type for an output."""
    inputs = [Tensor(x) if isinstance(x, tuple) else x for x in inputs]
    outputs = output if isinstance(output, list) else [output or inputs[0].dtype]
    GRAPHS.append(one_op(op_type, inputs, [Tensor(dtype=y) for y in outputs], op_options))


def table(op_type):
    return op_type.title().replace("_", "")


def positive(*shape):
    return Tensor(shape, values=(0.1, 3))


def small(shape, low=-9, high=9, dtype=I32):
    return Tensor(shape, dtype, values=(low, high))


def scalar(value, dtype=I32):
    return constant(value, dtype)


IMAGE, MASK = (2, 7, 8, 4), Tensor((3, 5), bool)

UNARY = (
    "ABS CEIL COS EXP FLOOR NEG ROUND SIGN SIN SQUARE RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 "
    "LOGISTIC TANH ELU HARD_SWISH LOG_SOFTMAX ZEROS_LIKE"
)
for name in UNARY.split():
    case(name, [Tensor((3, 5), values=(-7, 7))])
for name in ("LOG", "SQRT", "RSQRT"):
    case(name, [positive(3, 5)])
for name in ("ADD", "SUB", "MUL", "DIV"):
    case(name, [(3, 1, 5), (4, 1)], None, options(table(name), fusedActivationFunction=RELU6))
    case(name, [small((3, 5)), small((5,), 1)], None, options(table(name)))
for name in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "PRELU"):
    case(name, [(3, 4, 5), (1, 5)])
for name in ("FLOOR_DIV", "FLOOR_MOD"):
    case(name, [(3, 5), (5,)])
    case(name, [small((9, 4)), ints(-4, -1, 2, 5)])
for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    case(name, [small((9, 4), 0, 2), small((4,), 0, 2)], bool)
for name in ("LOGICAL_AND", "LOGICAL_OR"):
    case(name, [MASK, Tensor((5,), bool)])
case("LOGICAL_NOT", [MASK])
case("POW", [positive(3, 5), (5,)])
case("ATAN2", [(9, 5), (9, 5)])
case("BITWISE_XOR", [small((3, 5)), small((3, 5))])
case("RIGHT_SHIFT", [small((3, 5), -999, 999), small((3, 5), 0, 7)])
case("ADD_N", [(3, 5), (3, 5), (3, 5)])
case("SELECT", [Tensor((3,), bool), (3, 3), (3, 3)], np.float32)
case("SELECT_V2", [Tensor((3,), bool), (3, 3), (1,)], np.float32)
case("CAST", [Tensor((3, 5), values=(-99, 99))], I32)
case("CAST", [small((3, 5), 0, 2)], bool)
case("BITCAST", [(3, 5)], I32)
case("BUCKETIZE", [(3, 5)], I32, options("Bucketize", boundaries=[-1, 0, 0.5]))
case("FAKE_QUANT", [(99,)], None, options("FakeQuant", min=-1.1, max=1.7, numBits=5))
case("DEQUANTIZE", [Tensor((3, 5), np.float16)], np.float32)
case("DEQUANTIZE", [Tensor((3, 5), np.int8, [0.1, 0.2, 0.3])], np.float32)
case("LEAKY_RELU", [(3, 5)], None, options("LeakyRelu", alpha=0.3))
case("SOFTMAX", [(3, 5)], None, options("Softmax", beta=0.4))
for approximate in (False, True):
    case("GELU", [(3, 5)], None, options("Gelu", approximate=approximate))

for padding in (SAME, VALID):
    window = {"padding": padding, "strideH": 2, "strideW": 3, "fusedActivationFunction": RELU}
    dilated = window | {"dilationHFactor": 2, "dilationWFactor": 1}
    case(
        "CONV_2D", [IMAGE, weights((6, 3, 2, 2)), weights((6,))], None, options("Conv2D", **dilated)
    )
    depthwise = options("DepthwiseConv2D", depthMultiplier=2, **dilated)
    case("DEPTHWISE_CONV_2D", [IMAGE, weights((1, 3, 2, 8)), weights((8,))], None, depthwise)
    for name in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        case(name, [IMAGE], None, options("Pool2D", filterHeight=3, filterWidth=4, **window))
    shape = ints(2, 14 + padding, 24 + padding, 5)
    operands = [shape, weights((5, 3, 4, 4)), IMAGE, weights((5,))]
    case("TRANSPOSE_CONV", operands, np.float32, options("TransposeConv", **window))
    volume = options("Conv3D", strideD=1, **window)
    case("CONV_3D", [(1, 3, *IMAGE[1:]), weights((2, 3, 3, 4, 5)), weights((5,))], None, volume)
    operands = [ints(1, 3 + padding, 14 + padding, 24, 5), weights((2, 3, 3, 5, 4))]
    case("CONV_3D_TRANSPOSE", [*operands, (1, 3, *IMAGE[1:])], np.float32, volume)
for keep in (False, True):
    dense = options("FullyConnected", keepNumDims=keep, fusedActivationFunction=RELU)
    case(
        "FULLY_CONNECTED",
        [(2, 3, 7), weights((5, 7)), weights((5,)) if keep else None],
        None,
        dense,
    )
    case(
        "BATCH_MATMUL",
        [(2, 1, 4, 4), (3, 4, 4)],
        None,
        options("BatchMatMul", adjX=keep, adjY=True),
    )
    for name in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
        case(name, [(2, 3, 4), ints(-1, 0, 2)], None, options("Reducer", keepDims=keep))
for name in ("REDUCE_ANY", "REDUCE_ALL"):
    case(name, [Tensor((9, 2), bool), ints(1)], None, options("Reducer"))
case("ARG_MAX", [small((9, 5), 0, 3), ints(-1)], I64, options("ArgMax", outputType=4))
case("ARG_MIN", [(9, 5), scalar(0)], I32, options("ArgMin", outputType=2))
case("L2_NORMALIZATION", [(3, 5)], None, options("L2Norm"))
local = options("LocalResponseNormalization", radius=1, bias=1.5, alpha=0.3, beta=0.75)
case("LOCAL_RESPONSE_NORMALIZATION", [IMAGE], None, local)
for corners, centers in ((False, False), (True, False), (False, True)):
    for name in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        rule = options(table(name), alignCorners=corners, halfPixelCenters=centers)
        case(name, [IMAGE, ints(3, 19)], None, rule)

case("SHAPE", [IMAGE], I64, options("Shape", outType=schema.TensorType.INT64))
case("RANK", [IMAGE], I32)
case("FILL", [ints(2, 3), ()], np.float32)
case("RANGE", [scalar(9), scalar(-3), scalar(-4)])
case("RESHAPE", [IMAGE, ints(4, -1)])
case("RESHAPE", [IMAGE], None, options("Reshape", newShape=[-1, 8]))
case("SQUEEZE", [(1, 3, 1)], None, options("Squeeze", squeezeDims=[-1]))
case("SQUEEZE", [(1, 3, 1)], None, options("Squeeze"))
case("EXPAND_DIMS", [(3, 5), scalar(-2)])
case("TRANSPOSE", [IMAGE, ints(2, 0, 3, 1)])
case("BROADCAST_TO", [(3, 1), ints(2, 3, 4)])
case("BROADCAST_ARGS", [ints(3, 1), ints(2, 1, 4)])
case("CONCATENATION", [(3, 5), (3, 2)], None, options("Concatenation", axis=-1))
case("PACK", [(3, 5), (3, 5)], None, options("Pack", valuesCount=2, axis=-1))
case("UNPACK", [(3, 2, 5)], [np.float32] * 2, options("Unpack", num=2, axis=1))
case("SPLIT", [scalar(-1), (3, 6)], [np.float32] * 3, options("Split", numSplits=3))
case("SPLIT_V", [(3, 6), ints(1, -1), scalar(1)], [np.float32] * 2, options("SplitV", numSplits=2))
case("SLICE", [IMAGE, ints(1, 2, 0, 1), ints(1, -1, 3, 2)])
for masks in (
    {},
    {"beginMask": 1, "endMask": 6},
    {"shrinkAxisMask": 5},
    {"ellipsisMask": 2},
    {"newAxisMask": 2, "ellipsisMask": 1},
):
    operands = [IMAGE, ints(1, -2, 1), ints(9, 0, -1), ints(1, -2, 1)]
    case("STRIDED_SLICE", operands, None, options("StridedSlice", **masks))
operands = [IMAGE, ints(1, 2, 1, 0), ints(1, 3, 4, 2), ints(1, 1, 2, 1)]
case("STRIDED_SLICE", operands, None, options("StridedSlice", offset=True))
case("REVERSE_V2", [IMAGE, ints(1, 2)])
PADS = constant([[1, 0], [2, 3]], I32)
case("PAD", [(3, 5), PADS])
case("PADV2", [(3, 5), PADS, scalar(2.5, np.float32)])
for mode in (0, 1):
    case("MIRROR_PAD", [(3, 5), PADS], None, options("MirrorPad", mode=mode))
case("TILE", [(3, 5), ints(2, 3)])
case("DEPTH_TO_SPACE", [(2, 3, 5, 8)], None, options("DepthToSpace", blockSize=2))
case("SPACE_TO_DEPTH", [(2, 4, 6, 3)], None, options("SpaceToDepth", blockSize=2))
case("SPACE_TO_BATCH_ND", [(2, 7, 4, 3), ints(2, 3), PADS])
case("SPACE_TO_BATCH_ND", [(2, 7, 3), ints(4), constant([[1, 0]], I32)])
case("BATCH_TO_SPACE_ND", [(12, 4, 3, 2), ints(2, 3), PADS])

case("GATHER", [IMAGE, small((2, 3), 0, 7)], None, options("Gather", axis=-2))
case("GATHER", [IMAGE, small((2, 3), 0, 7)], None, options("Gather", axis=2, batchDims=1))
case("GATHER_ND", [IMAGE, small((5, 2), 0, 1)])
case("EMBEDDING_LOOKUP", [small((6,), 0, 2), weights((3, 5))], np.float32)
for scale in (0.1, [0.1, 0.2, 0.3]):
    case("EMBEDDING_LOOKUP", [small((6,), 0, 2), weights((3, 5), np.int8, scale=scale)], np.float32)
hot = [small((3, 2), -1, 5), scalar(5), scalar(2, np.float32), scalar(-1, np.float32)]
case("ONE_HOT", hot, np.float32, options("OneHot", axis=1))
case("REVERSE_SEQUENCE", [IMAGE, ints(3, 8)], None, options("ReverseSequence", seqDim=2))
case("MATRIX_DIAG", [(2, 3)])
case("MATRIX_SET_DIAG", [(2, 3, 4), (2, 3)])
case("DYNAMIC_UPDATE_SLICE", [(4, 5, 6), (1, 5, 3), small((3,), -1, 5)])

case("TOPK_V2", [small((3, 9), 0, 5), scalar(4)], [I32, I32])
case("UNIQUE", [small((19,), 0, 5)], [I32, I32], options("Unique"))
case("WHERE", [MASK], I64)
case("CUMSUM", [(3, 5), scalar(-1)], None, options("Cumsum", exclusive=True, reverse=True))
case("SCATTER_ND", [small((6, 1), 0, 3), (6, 2), ints(4, 2)], np.float32)
case("SPARSE_TO_DENSE", [PADS, ints(3, 4), (2,), ()], np.float32, options("SparseToDense"))
case("SEGMENT_SUM", [(4, 2), ints(0, 0, 1, 2)])
for name in ("SUM", "PROD", "MAX", "MIN"):
    case(f"UNSORTED_SEGMENT_{name}", [(5, 2), ints(2, -3, 0, 2, 3), scalar(4)])
boxes = [(40, 4), (40,), scalar(30), scalar(0.3, np.float32), scalar(-1, np.float32)]
case("NON_MAX_SUPPRESSION_V4", boxes, [I32, I32])
case("NON_MAX_SUPPRESSION_V5", [*boxes, scalar(0, np.float32)], [I32, np.float32, I32])

simple = [weights((4, 3)), weights((4, 4), values=(-0.5, 0.5)), weights((4,)), variable(2, 4)]
case("RNN", [(2, 3), *simple], None, options("RNN", fusedActivationFunction=RELU))
sequence = options("SequenceRNN", fusedActivationFunction=TANH, timeMajor=True)
case("UNIDIRECTIONAL_SEQUENCE_RNN", [(3, 2, 3), *simple], None, sequence)
filters = [weights((6, 3)), weights((6, 4)), weights((3,)), variable(2, 24)]
case("SVDF", [(2, 3), *filters], None, options("SVDF", rank=2, fusedActivationFunction=RELU))


def lstm_inputs(x, plain):
    """Not `plain`: no input gate, but peepholes, a projection and layer norms."""
    seeds, width = iter(range(99)), 4 if plain else 2

    def gates(shape, count=4):
        made = [weights(shape, seed=next(seeds), values=(-1, 1)) for _ in range(count)]
        return made if plain else [None, *made[1:]]

    peepholes, norms = ([None] * 3, [None] * 4) if plain else (gates((4,), 3), gates((4,)))
    projection = [None, None] if plain else [weights((2, 4)), weights((2,))]
    states = [variable(2, width), variable(2, 4)]
    return [
        x,
        *gates((4, 3)),
        *gates((4, width)),
        *peepholes,
        *gates((4,)),
        *projection,
        *states,
        *norms,
    ]


for plain in (True, False):
    cell = {"fusedActivationFunction": TANH, "cellClip": 0.6, "projClip": 1.5}
    case("LSTM", lstm_inputs((2, 3), plain), None, options("LSTM", **cell))
    sequence = options("UnidirectionalSequenceLSTM", **cell)
    case("UNIDIRECTIONAL_SEQUENCE_LSTM", lstm_inputs((2, 3, 3), plain), None, sequence)


@pytest.mark.parametrize("graph", GRAPHS, ids=lambda graph: graph.ops[0].type)
def test_operator(graph, backend):
    if compiles_slowly(backend) and zlib.crc32(graph.ops[0].type.encode()) % 16:
        pytest.skip("a few operators stand for all where kernels compile slowly")
    # The reference kernel's window stops one channel short of TensorFlow's and the other kernel's.
    resolver = "BUILTIN" if graph.ops[0].type == "LOCAL_RESPONSE_NORMALIZATION" else "BUILTIN_REF"
    assert_matches_litert(graph, backend, resolver=resolver)


@pytest.mark.parametrize("padding", [1, 2], ids=["same", "valid"])
def test_mediapipe_transposed_convolution(padding):
    operands = [Tensor((1, 5, 6, 4)), weights((3, 2, 2, 4)), weights((3,))]
    custom = struct.pack("<3i", padding, 2, 2)
    graph = one_op("Convolution2DTransposeBias", operands, Tensor((1, 10, 12, 3)), custom)
    assert_matches_litert(graph, "cpu", resolver="AUTO")


@pytest.mark.parametrize("scale", [0.01, np.linspace(0.005, 0.02, 5)], ids=["one", "per channel"])
def test_int8_weights_with_float_activations(scale):
    """LiteRT also rounds the activations to 8 bits."""
    w = weights((5, 32), np.int8, values=(-127, 127), scale=scale)
    graph = one_op(
        "FULLY_CONNECTED", [Tensor((9, 32)), w, weights((5,))], None, options("FullyConnected")
    )
    assert_matches_litert(graph, "cpu", tolerance=0.01)


@pytest.mark.parametrize("lengths", [(1, 16), (4, 8), (8, 4)])
def test_spectrum(lengths, backend):
    if compiles_slowly(backend) and lengths != (1, 16):
        pytest.skip("one size stands for all where kernels compile slowly")
    x, spectrum, flat = Tensor((2, 3, 7)), Tensor(dtype=np.complex64), Tensor(dtype=np.complex64)
    parts = {name: Tensor() for name in ("REAL", "IMAG", "COMPLEX_ABS")}
    ops = [
        Op("RFFT2D", [x, ints(*lengths)], [spectrum]),
        Op("RESHAPE", [spectrum, ints(2, -1)], [flat]),
    ]
    ops += [Op(name, [flat], [y]) for name, y in parts.items()]
    assert_matches_litert(Graph([x], ops, list(parts.values())), backend)
    cast = Op("CAST", [flat], [parts["REAL"]])
    with pytest.raises(gpurt.UnsupportedError, match="holds COMPLEX64"):
        gpurt.Session(tflite_file(Graph([x], [*ops[:2], cast], cast.outputs)), [backend])


def test_every_operator_has_a_case():
    elsewhere = (
        "QUANTIZE DENSIFY IF WHILE CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE "
        "Convolution2DTransposeBias BatchMatMulV2 INSTANCE_NORM RMS_NORM "
        "RFFT2D REAL IMAG COMPLEX_ABS STABLEHLO_COMPOSITE TFLite_Detection_PostProcess"
    )
    assert {graph.ops[0].type for graph in GRAPHS} | set(elsewhere.split()) == SUPPORTED


def test_atan2_of_zeros_and_infinities(backend):
    sizes = np.array([0, 1e-30, 1, 2, 3e38, np.inf, np.nan], np.float32)
    y, x = np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2)
    content = tflite_file(one_op("ATAN2", [Tensor(y.shape), Tensor(x.shape)]))
    (found,) = gpurt.Session(content, [backend]).run({"t0": y, "t1": x}).values()
    (expected,) = invoke(reference_interpreter(content), {"t0": y, "t1": x}).values()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-37)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


def test_the_manual_lists_every_operator():
    page = (Path(__file__).parents[3] / "docs/reference/tflite.md").read_text("utf-8")
    table = page.partition("## Operators")[2].partition("\n## ")[0]
    rows = [line.split("|")[2] for line in table.splitlines() if line.startswith("| ")][1:]
    assert set(", ".join(rows).replace(",", " ").split()) == SUPPORTED
