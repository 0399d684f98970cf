"""Float operators between dequantisers and a quantiser."""

import numpy as np

_LONG = 40_000  # a sum of this many products of bytes can pass int32


def _scale(d, shape=()):
    scales = np.exp(d.numbers.uniform(-4, -1, shape))
    if d.chance(d.wildness / 2):
        scales = scales * d.pick(-1, 1e-25, 1e-8, 1e8, 1e17)
    return np.asarray(scales, np.float32)


def _codes(d, shape, dtype):
    limits = np.iinfo(dtype)
    if d.chance(d.wildness) or _LONG in shape:
        return np.full(shape, d.pick(limits.min, limits.max), dtype)
    return d.numbers.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def _parameters(d, shape, dtype, axis):
    each = () if axis is None else (shape[axis],)
    scale = _scale(d, each)
    if d.usual(False, False, True):
        scale.flat[0] = 0
    zero_point = _codes(d, each, dtype) if d.chance(0.6) else np.zeros(each, dtype)
    return [d.given(scale, d.usual(True, True, False)), d.given(zero_point, True)]


def _dequantized(d, shape, constant=False, axis=None):
    """The floats, and their scale and zero point."""
    axis = d.usual(axis, d.random.randrange(-len(shape), len(shape)))
    dtype = d.pick(np.uint8, np.int8)
    parameters = _parameters(d, shape, dtype, axis)
    codes = d.given(_codes(d, shape, dtype), constant)
    given = parameters[: d.usual(2, 1)]
    return d.op("DequantizeLinear", codes, *given, axis=axis or 0), parameters


def _quantized(d, y, parameters=None):
    if parameters is None:
        axis = d.usual(None, 0) if y.rank else None
        scale = _scale(d, () if axis is None else y.shape[:1])
        zero_point = _codes(d, scale.shape, d.pick(np.uint8, np.int8))
        parameters = [d.given(np.asarray(scale * 8), True), d.given(zero_point, True)]
    return d.op("QuantizeLinear", y, *parameters, axis=0)


def _bias(d, shape, *scales):
    x_scale, w_scale = ({**d.feeds, **d.constants}[scale.name] for scale in scales)
    if d.chance(0.2) or x_scale.size > 1 or w_scale.shape not in ((), shape[-1:]):
        return d.given(d.numbers.standard_normal(shape, np.float32), d.chance(0.8))
    codes = d.numbers.integers(-5000, 5000, shape, np.int32)
    if d.chance(0.3):
        codes.flat[0] = d.pick(2**31 - 1000, 1000 - 2**31)
    scale = d.given(np.asarray(x_scale * w_scale * np.float32(d.usual(1, 1.01, 2))), True)
    axis = d.usual(len(shape) - 1, 0)
    return d.op("DequantizeLinear", d.given(codes, d.usual(True, False)), scale, axis=axis)


def qdq_product(d):
    rows, depth, width = d.shape(3)
    depth, constant = _LONG if d.chance(0.06) else depth, d.chance(0.8)
    op_type, attributes, bias_shape = d.pick("Conv", "MatMul", "Gemm"), {}, (width,)
    match op_type:
        case "Conv":
            taps, groups = (1, 1) if depth == _LONG else (d.pick(1, 2), d.pick(1, 1, 2))
            width *= groups
            shapes, axis = [(1, depth * groups, 2, rows + 1), (width, depth, taps, taps)], 0
            attributes, bias_shape = {"group": groups, "pads": [d.pick(0, 1)] * 4}, (width,)
        case "MatMul":
            left = d.pick((rows, depth), (2, rows, depth), (depth,))
            shapes, axis = [left, d.pick((depth, width), (2, depth, width), (depth,))], -1
        case "Gemm":
            turned = d.pick(0, 1), d.pick(0, 1)
            shapes = [(rows, depth)[:: 1 - 2 * turned[0]], (depth, width)[:: 1 - 2 * turned[1]]]
            attributes = {"transA": turned[0], "transB": turned[1]}
            attributes |= {name: d.usual(1.0, 0.5) for name in ("alpha", "beta")}
            axis, bias_shape = 1 - turned[1], d.pick((width,), (rows, width), (rows, 1))
    x, (x_scale, _) = _dequantized(d, shapes[0])
    w, (w_scale, _) = _dequantized(d, shapes[1], constant, d.pick(None, axis))
    bias = [_bias(d, bias_shape, x_scale, w_scale)] if op_type != "MatMul" and d.chance(0.7) else []
    y = d.op(op_type, x, w, *bias, **attributes)
    return [_quantized(d, y) if d.chance(0.5) else y]


def qdq_between(d):
    x, parameters = _dequantized(d, d.shape(4))
    op_type = d.pick("Add", "Mul", "Concat", "GlobalAveragePool", "MaxPool", "Transpose", "Gather")
    match op_type:
        case "Add" | "Mul":
            other, _ = _dequantized(d, d.within(x.shape) or (1,), d.chance(0.3))
            y, parameters = d.either_way(op_type, x, d.usual(other, x)), None
        case "Concat":
            y = d.op(op_type, x, _dequantized(d, x.shape)[0], axis=d.pick(0, 1, -1))
        case "MaxPool":
            y = d.op(op_type, x, kernel_shape=[2, 2], pads=[d.pick(0, 1)] * 4)
        case "Gather":
            y = d.op(op_type, x, [-1, 0], axis=d.pick(0, 1))
        case _:
            y = d.op(op_type, x)
    # Dividing by a scale of 0 can give NaN, which has no code.
    reusable = parameters and np.all(d.constants.get(parameters[0].name, 0))
    reusable = reusable and not parameters[0].rank
    return [_quantized(d, y, d.usual(parameters, None) if reusable else None)]
