"""What only int16 activations have. test_quantized_operators.py tries each operator in int16."""

import numpy as np
import pytest

from tests.tflite_support import (
    RELU,
    Tensor,
    assert_matches_litert,
    constant,
    ints,
    one_op,
    options,
    schema,
    weights,
)


def wide(shape, scale, **fields):
    return Tensor(shape, np.int16, scale, **fields)


@pytest.mark.parametrize("op_type", ["LOGISTIC", "TANH"])
@pytest.mark.parametrize("scale", [2**-12, 2**-11, 2**-10, 1.0002 * 2**-12, 3e-7, 0.00077, 0.9])
def test_squashing_of_every_value(op_type, scale):
    graph = one_op(op_type, [wide((2**16,), scale)], wide((), 2**-15))
    assert_matches_litert(graph, "cpu", feeds={"t0": np.arange(2**16).astype(np.int16)})


@pytest.mark.parametrize("op_type", ["ADD", "SUB"])
@pytest.mark.parametrize("shifts_only", [False, True])
@pytest.mark.parametrize("scales", [(2**-12, 2**-15), (2**-13, 2**-12), (2**-12, 0.0001)])
def test_pot_scale_int16(op_type, shifts_only, scales):
    fields = options(op_type.title(), potScaleInt16=shifts_only, fusedActivationFunction=RELU)
    inputs = [wide((999,), scale) for scale in scales]
    assert_matches_litert(one_op(op_type, inputs, wide((), 2**-12), fields), "cpu")


@pytest.mark.parametrize("bias_type", ["FLOAT32", "INT32", "INT64"])
def test_quantized_bias_type_decides_the_rounding_without_a_bias(bias_type):
    kind = getattr(schema.TensorType, bias_type)
    fields = options("TransposeConv", strideH=1, strideW=1, quantizedBiasType=kind)
    w = weights((4, 3, 3, 3), np.int8, scale=0.0123)
    inputs = [ints(1, 9, 9, 4), w, wide((1, 9, 9, 3), 0.001)]
    assert_matches_litert(one_op("TRANSPOSE_CONV", inputs, wide((), 0.01), fields), "cpu")


@pytest.mark.parametrize("op_type", ["FULLY_CONNECTED", "BATCH_MATMUL"])
def test_sums_far_beyond_int32(op_type):
    depth, is_dense = 70_000, op_type == "FULLY_CONNECTED"
    x = wide((3, depth), 1.0, values=(32766, 32767))
    if is_dense:
        bias = constant([2**36, -(2**39)], np.int64, scale=1.0)
        others, scale = [weights((2, depth), np.int8, values=(126, 127), scale=1.0), bias], 1.3e7
    else:
        others, scale = [wide((depth, 2), 1.0, values=(254, 255))], 2.1e7
    fields = options("FullyConnected" if is_dense else "BatchMatMul")
    assert_matches_litert(one_op(op_type, [x, *others], wide((), scale), fields), "cpu")


def test_bytes_in_and_int16_out():
    w = weights((7, 9), np.uint8, scale=0.01, zero_point=120)
    bias = weights((7,), np.int32, values=(-99, 99), scale=0.00021)
    inputs = [Tensor((50, 9), np.uint8, 0.021, 3), w, bias]
    graph = one_op("FULLY_CONNECTED", inputs, wide((), 0.0011), options("FullyConnected"))
    assert_matches_litert(graph, "cpu")


def test_int16_in_and_bytes_out():
    inputs = [wide((9999,), 2**-15) for _ in range(2)]
    assert_matches_litert(one_op("MUL", inputs, Tensor((), np.int8, 2**-7), options("Mul")), "cpu")
