"""The patterns round a convolution, and those of elementwise fusion and of repeated work."""

import numpy as np

from tests.differential.transformers import viewed


def _features(d, depth=None):
    return d.input(d.pick(1, 2), depth or d.size(), *(d.size() + 2 for _ in range(d.pick(1, 2, 2))))


def _conv(d, x, depth, taps, stride=1, pad=0, groups=1):
    axes = x.rank - 2
    w = d.weights(depth * groups, x.shape[1] // groups, *[taps] * axes)
    bias = [d.weights(depth * groups)] if d.chance(0.5) else []
    window = {"strides": [stride] * axes, "pads": [pad] * 2 * axes}
    return d.op("Conv", x, w, *bias, group=groups, **window)


def _any_conv(d, x):
    groups = d.pick(1, 1, x.shape[1])
    return _conv(d, x, d.size(), d.pick(1, 2, 3), d.pick(1, 2), d.pick(0, 1), groups)


def batch_norm(d):
    y = _any_conv(d, _features(d))
    for _ in range(d.pick(1, 2, 3)):
        depth = y.shape[1]
        if d.chance(0.3):
            variance = d.given(np.abs(d.floats((depth,), d.dtype)), constant=True)
            y = d.op("BatchNormalization", y, *(d.weights(depth) for _ in range(3)), variance)
        else:
            shape = d.usual(
                (depth, *[1] * (y.rank - 2)), (depth,), d.within(y.shape), (1, *y.shape)
            )
            other = d.usual(d.weights(*shape), y)
            y = d.either_way(d.usual(d.pick("Mul", "Mul", "Add"), "Sub", "Div"), y, other)
    return [y]


def upsampling(d):
    """Large enough for each phase to store in place."""
    x, depth = d.input(1, 2, *d.pick((4096,), (64, 64))), d.usual(32, 8)
    axes, (taps, pads) = (
        x.rank - 2,
        d.usual(d.pick((2, (0, 0)), (4, (1, 1)), (3, (1, 0))), (3, (0, 0))),
    )
    window = {"strides": [2] * axes, "pads": [pad for pad in pads for _ in range(axes)]}
    w = d.given(d.floats((2, depth, *[taps] * axes), d.dtype), constant=d.usual(True, False))
    y = d.op("ConvTranspose", x, w, d.weights(depth), **window)
    gain = d.weights(*d.usual((depth, *[1] * axes), y.shape[-1:], ()))
    return [d.op("Relu", d.either_way("Mul", y, gain))]


def padding(d):
    x = _features(d)
    pads = [
        d.usual(0, 0, 1) if axis < 2 else d.usual(d.pick(0, 1, 2), -1) for axis in range(x.rank)
    ]
    pads += [0, 0, *(d.pick(0, 1, 2) for _ in x.shape[2:])]
    fill = d.given(np.array(d.usual(0, -0.0, 1, np.nan), d.dtype), constant=True)
    padded = d.op("Pad", x, pads, fill, mode=d.usual("constant", "edge", "reflect"))
    return [_any_conv(d, padded)]


def averaging(d):
    x = _features(d, 2 * d.size() + 2)
    axes, pad = x.rank - 2, d.usual(1, 0)
    pooled = d.op(
        "AveragePool",
        x,
        kernel_shape=[3] * axes,
        pads=[pad] * 2 * axes,
        strides=[d.usual(1, 2)] * axes,
        count_include_pad=d.pick(0, 1),
    )
    pooled = d.op("Abs", pooled) if d.usual(False, True) else pooled
    window = d.usual(1, 3), d.usual(1, 2), d.usual(0, 1)
    return [_conv(d, pooled, d.size(), *window, groups=d.usual(1, 2))]


def summed_convs(d):
    x, stride, depth = _features(d), d.pick(1, 2), d.usual(16, 2)
    pixels = [d.usual((size - 1) // stride + 1, 1) for size in x.shape[2:]]
    other = d.input(d.usual(x.shape[0], 1), d.size(), *pixels)
    taps = d.usual(1, 3)
    branches = [
        _conv(d, x, depth, 1, stride),
        _conv(d, other, d.usual(depth, 1), taps, 1, taps // 2),
    ]
    if d.chance(0.3):
        branches[0] = d.either_way("Add", branches[0], d.weights(*d.within(branches[0].shape)))
    return [d.either_way(d.usual("Add", "Sub", "Mul"), *branches)]


def _step(d, x, earlier):
    """An elementwise node on x, and perhaps on an earlier value or a broadcast one."""
    if d.chance(0.3):
        return d.op(d.pick("Neg", "Abs", "Relu", "Sqrt", "Reciprocal"), x)
    other = d.given(d.floats(d.usual(d.within(x.shape), (2, *x.shape)), x.dtype), d.chance(0.4))
    other = d.op("Expand", other, list(x.shape)) if d.chance(0.3) else other
    other = d.pick(other, other, *(y for y in earlier if y.shape == x.shape))
    if d.chance(0.2):
        return d.op("Where", d.flags(d.within(x.shape)), *d.pick((x, other), (other, x)))
    return d.either_way(d.pick("Add", "Sub", "Mul", "Div", "Max", "Min"), x, other)


def epilogue(d):
    match d.pick("conv", "product", "sum", "none"):
        case "conv":
            y = _any_conv(d, _features(d))
        case "product":
            x = d.input(*d.shape(3))
            y = d.op("MatMul", x, d.weights(x.shape[-1], d.size()))
        case "sum":
            y = d.op("ReduceSum", d.input(*d.shape(3)), [d.pick(0, 1, 2)], keepdims=d.pick(0, 1))
        case "none":
            y = d.input(*d.shape(3))
    earlier = []
    for _ in range(d.pick(1, 2, 4, 10)):
        earlier.append(y)
        y = viewed(d, y) if d.chance(0.25) else _step(d, y, earlier)
    return [y]


def repeats(d):
    """Nodes that are equal or nearly, on broadcast inputs, among them integers that wrap."""
    shape = d.shape(3)
    if d.chance(0.3):
        dtype = d.pick(np.int8, np.uint8, np.int32)
        limits = np.iinfo(dtype)
        x, other = (
            d.given(d.numbers.integers(limits.min, limits.max, d.within(shape), dtype), constant)
            for constant in (False, True)
        )
        others = [other, other]
    else:
        x, value = d.input(*d.within(shape)), d.pick(0.0, 2.0, np.nan)
        values = np.full(d.within(shape), value, d.dtype)
        nearly = values.copy()
        nearly.flat[-1] = d.pick(value, -value)
        others = [d.given(values, True), d.given(nearly, True)]
    x, op_type = d.op("Expand", x, list(shape)), d.pick("Add", "Sub", "Mul")
    if x.dtype.kind == "f":
        op_type = d.pick(op_type, "Div")
    twins = [d.one_way(d.usual(op_type, "Add"), x, other) for other in others]
    first, second = (d.cast(y, d.dtype if x.dtype.kind == "f" else np.float32) for y in twins)
    return [d.op("Reciprocal", first), _step(d, second, [first])]
