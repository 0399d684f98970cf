"""The patterns of attention, norms, softmax and projections. Each gives its model's outputs."""

import math

import numpy as np


def _scaled(d, x):
    match d.pick("no", "Mul", "Div"):
        case "Mul":
            return d.either_way("Mul", x, d.number(0.4, x, 0, 1e-20, 1e20))
        case "Div":
            return d.one_way("Div", x, d.number(2, x, 0, 1e-20, 1e20))
    return x


def _masked(d, scores, fills):
    shape = d.usual(d.within(scores.shape), (2, *scores.shape))
    fill = d.number(d.pick(*fills), scores, 0, 1)
    match d.pick("bias", "penalty", "keep", "keep", "hide", "windows"):
        case "bias":
            bias = d.given(d.floats(shape, scores.dtype), d.chance(0.5))
            return d.either_way(d.usual("Add", "Sub", "Mul"), scores, bias)
        case "penalty":
            penalty = d.op("Where", d.flags(shape), d.number(0, scores), fill)
            return d.either_way("Add", scores, penalty)
        case "keep":
            return d.op("Where", d.flags(shape), scores, fill)
        case "hide":
            return d.op("Where", d.flags(shape), fill, scores)
    heads = d.random.sample([1, *scores.shape[:-2]], scores.rank - 1)
    windows = d.op("Reshape", scores, [*heads, *d.usual(scores.shape[-2:], scores.shape[:-3:-1])])
    return d.op("Reshape", _masked(d, windows, fills), list(scores.shape))


def _repeated(d, batch, heads, copies, *rest):
    """Keys or values whose heads each serve a group."""
    axes = d.usual((heads, 1, heads, copies), (1, heads, copies, heads))
    spread = d.op("Expand", d.input(batch, *axes[:2], *rest), [batch, *axes[2:], *rest])
    return d.op("Reshape", spread, [batch, heads * copies, *rest])


def attention(d):
    queries, keys, size = d.shape(3)
    if d.chance(0.6 if d.dtype == np.float16 else 0.1):  # several tiles, and tensor cores
        queries, keys, size = d.pick(5, 40), d.pick(33, 70), d.pick(16, 32)
    if d.chance(0.2):
        batch, heads, copies = d.shape(3)
        q = d.input(batch, heads * copies, queries, size)
        k, v = (_repeated(d, batch, heads, copies, keys, size) for _ in "kv")
    else:
        leading = d.shape(d.pick(0, 1, 2, 2, 2, 3))
        q = d.input(*d.usual(leading, d.within(leading)), queries, size)
        k, v = (
            d.input(*d.usual(leading, d.within(leading), (2, *leading)), keys, size) for _ in "kv"
        )
    if k.name in d.feeds and d.chance(d.wildness):  # an unused place of a cache
        d.feeds[k.name][..., d.random.randrange(keys), :] = d.extreme(d.dtype)
    k = _scaled(d, k)
    k = d.op("Transpose", k, perm=[*range(k.rank - 2), k.rank - 1, k.rank - 2])
    scores = _scaled(d, d.op("MatMul", _scaled(d, q), k))
    if d.chance(0.2):
        scores = d.cast(scores, d.usual(np.float32, np.float16, np.float64))
    lowest = float(np.finfo(scores.dtype).min)
    fills = d.pick([lowest], [-np.inf], [lowest, -np.inf, -1e4, -3])
    for _ in range(d.pick(0, 1, 1, 2, 2, 3)):
        scores = _masked(d, scores, fills)
        scores = _scaled(d, scores) if d.usual(False, True) else scores
    weights = d.op(d.usual("Softmax", "LogSoftmax"), scores, axis=d.usual(-1, -2, 0))
    if d.chance(0.3):
        undefined = d.op(d.usual("IsNaN", "IsInf"), weights)
        weights = d.op("Where", undefined, d.number(0, weights, 1), weights)
    return [d.one_way("MatMul", d.cast(weights, v.dtype), v)]


def _reduced(d, op_type, x, axes):
    other = [d.random.randrange(x.rank)]
    return d.op(op_type, x, d.usual(axes, other), keepdims=d.usual(1, 0))


def _affine(d, x, shape):
    for op_type in d.pick([], ["Mul"], ["Mul", "Add"], ["Add", "Mul"], ["Sub", "Div"]):
        x = d.either_way(op_type, x, d.weights(*d.usual(shape, d.within(x.shape), (1, *x.shape))))
    return x


def norm(d):
    x = d.input(*d.shape(d.pick(1, 2, 3, 4)))
    axes = d.pick([-1], sorted(d.random.sample(range(x.rank), d.random.randint(1, x.rank))))
    deviation = x
    if d.chance(0.7):
        mean = _reduced(d, d.usual("ReduceMean", "ReduceSum"), d.usual(x, d.input(*x.shape)), axes)
        deviation = d.one_way(d.usual("Sub", "Add"), x, mean)
    if d.chance(0.5):
        square = d.op("Pow", deviation, d.number(2, x, 1, 4))
    else:
        square = d.op("Mul", deviation, d.usual(deviation, x))
    variance = _reduced(d, d.usual("ReduceMean", "ReduceSum"), square, axes)
    shifted = d.either_way(d.usual("Add", "Sub"), variance, d.number(d.pick(1e-5, 0.1, 0), x))
    top = d.usual(deviation, x)
    match d.pick("Div", "Reciprocal", "one over", "Pow"):
        case "Div":
            return [_affine(d, d.one_way("Div", top, d.op("Sqrt", shifted)), x.shape[-1:])]
        case "Reciprocal":
            factor = d.op("Reciprocal", d.op(d.usual("Sqrt", "Abs"), shifted))
        case "one over":
            factor = d.one_way("Div", d.number(1, x, 2), d.op("Sqrt", shifted))
        case "Pow":
            factor = d.op("Pow", shifted, d.number(-0.5, x, -1))
    return [_affine(d, d.either_way(d.usual("Mul", "Div"), top, factor), x.shape[-1:])]


def group_norm(d):
    count, groups, each, *pixels = d.shape(d.pick(4, 5))
    x = d.input(count, groups * each, *pixels)
    merged = d.op(
        "Reshape", x, d.usual([count, groups, -1], [groups, count, -1], [count, pixels[0], -1])
    )
    scale, bias = (d.weights(merged.shape[1]) for _ in range(2))
    y = d.op("InstanceNormalization", merged, scale, bias, epsilon=d.pick(1e-5, 0.1))
    y = d.op("Reshape", y, d.usual(list(x.shape), list(x.shape[::-1])))
    return [_affine(d, y, (groups * each, *(1 for _ in pixels)))]


def softmax(d):
    x = d.input(*d.shape(d.pick(1, 2, 3)))
    axes = d.usual([d.random.randrange(x.rank)], list(range(x.rank)))
    largest = _reduced(d, d.usual("ReduceMax", "ReduceMin"), d.usual(x, d.input(*x.shape)), axes)
    shifted = d.one_way("Sub", x, largest)
    terms = d.op("Exp", shifted)
    total = _reduced(d, d.usual("ReduceSum", "ReduceMean"), terms, axes)
    if d.chance(0.5):
        return [d.one_way("Div", d.usual(terms, shifted), total)]
    return [d.one_way("Sub", d.usual(shifted, x, terms), d.op("Log", total))]


def viewed(d, x, keep_rows=False):
    """A few transposes and reshapes."""
    for _ in range(d.pick(1, 2, 3)):
        moved, row = (x.shape[:-1], [x.shape[-1]]) if keep_rows else (x.shape, [])
        order = d.random.sample(range(len(moved)), len(moved))
        if d.chance(0.5):
            x = d.op("Transpose", x, perm=[*order, *range(len(moved), x.rank)])
        else:
            sizes, cut = [moved[axis] for axis in order], d.random.randint(0, len(moved))
            x = d.op("Reshape", x, [math.prod(sizes[:cut]), *sizes[cut:], *row])
    return x


def projections(d):
    x, results = d.input(*d.shape(d.pick(2, 3, 4))), []
    x = viewed(d, x, d.usual(True, False)) if d.chance(0.6) else x
    for _ in range(d.pick(1, 2, 3)):
        depth, width = x.shape[-1], d.size()
        y = d.op("MatMul", x, d.weights(*d.usual((depth, width), (depth,), (1, depth, width))))
        if d.chance(0.6):
            bias = d.weights(*d.usual(y.shape[-1:], d.within(y.shape), (y.shape[-1], 1)))
            y = d.either_way(d.usual("Add", "Sub", "Mul"), y, bias)
        results.append(viewed(d, y))
    return results


def gated_products(d):
    """A token's RMS norm, and the two products and the SiLU gate that follow it."""
    depth, width = d.usual(8, 6, 16), d.size()
    x = d.input(*d.usual((1, 1), (2,), (3, 3)), depth)
    if d.chance(0.6):
        squares = _reduced(d, "ReduceMean", d.op("Mul", x, x), d.usual([-1], [0]))
        root = d.op("Sqrt", d.op("Add", squares, d.number(d.pick(1e-5, 0.1), x)))
        gain = d.weights(*d.usual((depth,), (1,), x.shape))
        x = d.either_way(d.usual("Mul", "Add"), d.op("Div", x, root), gain)
    gate = d.op("MatMul", x, d.weights(depth, width))
    up = d.op("MatMul", d.usual(x, d.input(*x.shape)), d.weights(depth, d.usual(width, 1)))
    squashed = d.op(d.usual("Sigmoid", "Tanh"), d.usual(gate, up))
    silu = d.either_way(d.usual("Mul", "Add"), gate, squashed)
    return [d.either_way(d.usual("Mul", "Sub"), silu, d.usual(up, gate))]
