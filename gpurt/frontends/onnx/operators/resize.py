"""Resize, and Upsample before it."""

import math
import typing
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.dims import Dim, interval, mapped
from gpurt.ir.graph import Operand
from gpurt.ir.types import BOOL, FLOAT32, INT64
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axes, require
from gpurt.ops.formulas import Formula
from gpurt.ops.movement import Concat
from gpurt.ops.resize import (
    AnySampling,
    Interpolation,
    LateSampling,
    Rounding,
    Sampling,
    pinned,
    resize,
)

_CROP = "tf_crop_and_resize"

Scale = float | Formula | None  # None is the ratio of the sizes


@operator("Resize", "Upsample")
def resize_operator(b: Builder, node: OnnxNode) -> Operand:
    x = node[0]
    if node.op_type == "Upsample" or node.opset < 11:
        return _before_opset_11(b, node)
    axes = normalize_axes(node.attribute("axes", range(x.rank)), x.rank)
    lengths = [x.shape[axis] for axis in axes]
    sizes, scales = _sizes_and_scales(b, node, lengths)
    rule = node.attribute("coordinate_transformation_mode", "half_pixel")
    fill = node.attribute("extrapolation_value", 0.0)
    interpolation = _interpolation(node, "round_prefer_floor")
    antialias, rules = bool(node.attribute("antialias", 0)), [rule] * len(axes)
    if rule == _CROP:
        region = b.value_of(node[1]).tolist()
        require(len(region) == 2 * len(axes), f"the region needs {2 * len(axes)} numbers")
        rules = [tuple(region[i :: len(axes)]) for i in range(len(axes))]
    rows = list(zip(rules, axes, lengths, sizes, scales, strict=True))
    samplings = [_sampling(*row, antialias=antialias) for row in rows]
    for i, sampling in enumerate(samplings):
        if antialias and isinstance(sampling, LateSampling):
            samplings[i] = sampling._replace(stretch=_stretch(interpolation, *rows[i][2:]))
    y = resize(b, x, interpolation, samplings)
    for sampling, length in zip(samplings, lengths, strict=True) if rule == _CROP else ():
        inside = b.tabulated(BOOL, (sampling.size,), _lies_inside, sampling, length)
        if inside.value is None or not inside.value.all():
            along = (sampling.size, *(1,) * (x.rank - 1 - sampling.axis))
            y = b.call("where", b.reshape(inside, along), y, fill)
    return y


def _lies_inside(sampling: AnySampling, length: int) -> np.ndarray:
    at = pinned(sampling).rounded_positions
    return np.asarray((at >= 0) & (at <= length - 1))


def _sampling(
    rule: str, axis: int, length: int, size: int, scale: Scale, antialias: bool = False
) -> AnySampling:
    return LateSampling(axis, size, _by_rule, (rule, axis, length, size, scale, antialias)).made()


def _by_rule(
    rule: str | tuple[float, float],
    axis: int,
    length: int,
    size: int,
    given: Scale,
    antialias: bool,
) -> Sampling:
    """A rule has a name, or is the two ends of a region to crop."""
    scale = given.value() if isinstance(given, Formula) else given
    scale = _ratio(size, length) if scale is None else scale
    if isinstance(rule, str):
        sampling = Sampling.by_rule(rule, axis, length, size, scale)
    else:
        start, end = (side * (length - 1) for side in rule)
        first = start if size > 1 else (start + end) / 2
        sampling = Sampling(axis, size, first, (end - start) / max(size - 1, 1))
    return sampling._replace(stretch=max(1 / (scale or 1), 1)) if antialias else sampling


def _ratio(size: int, length: int) -> float:
    return size / length if length else 1


def _stretch(interpolation: Interpolation, length: int, size: int, scale: Scale) -> float:
    """A kernel has a fixed number of taps, so each number of them gets a plan."""
    if isinstance(scale, Formula) and scale.function is _ratio:
        (size, length), scale = scale.arguments, None
    if scale is not None:
        return max(1 / float(mapped(scale, int).value() if type(scale) is Formula else scale), 1)  # type: ignore[arg-type]
    reach = least = 2 if interpolation.kind == "cubic" else 1
    while size and reach * size < least * length:
        reach += 1
    return reach / least


def _before_opset_11(b: Builder, node: OnnxNode) -> Operand:
    y, given = node[0], node.optional(1)
    sizes, scales = _scaled(b, y.shape, given or b.constant(node.attribute("scales"), FLOAT32))
    samplings = [
        _sampling("asymmetric", axis, *row)
        for axis, row in enumerate(zip(y.shape, sizes, scales, strict=True))
    ]
    interpolation = _interpolation(node, "floor")
    if interpolation.kind == "nearest":
        # These opsets leave rounding open; onnxruntime rounds upwards where an axis shrinks.
        shrinks = [size < length for size, length in zip(sizes, y.shape, strict=True)]
        y = resize(
            b, y, Interpolation("nearest", "ceil"), [s for s in samplings if shrinks[s.axis]]
        )
        samplings = [sampling for sampling in samplings if not shrinks[sampling.axis]]
    return resize(b, y, interpolation, samplings)


def _interpolation(node: OnnxNode, usual_rounding: Rounding) -> Interpolation:
    kind = node.attribute("mode", "nearest").replace("bilinear", "linear")
    rounding = node.attribute("nearest_mode", usual_rounding)
    require(kind in ("nearest", "linear", "cubic"), f"unknown mode {kind!r}")
    require(rounding in typing.get_args(Rounding), f"unknown nearest_mode {rounding!r}")
    exclude_outside = bool(node.attribute("exclude_outside", 0))
    return Interpolation(kind, rounding, node.attribute("cubic_coeff_a", -0.75), exclude_outside)


def _scales(b: Builder, given: Operand) -> list[float | Formula]:
    """Older exporters divide the wanted sizes by the input's, and join those to constants."""
    node = given.definition
    if given.is_constant or node is None or not (formula := b.formula_of(given)):
        return list(b.value_of(given).reshape(-1).tolist())
    if isinstance(node.op, Concat):
        return [scale for part in node.inputs for scale in _scales(b, part)]
    return [Formula(np.ndarray.item, (formula, i)) for i in range(given.size)]


def _scaled(b: Builder, lengths: Sequence[int], given: Operand) -> tuple[list[int], list[Scale]]:
    scales = _scales(b, given)
    require(
        len(scales) == len(lengths)
        and all(isinstance(scale, Formula) or 0 < scale < math.inf for scale in scales),
        f"expected {len(lengths)} positive scales, got {scales}",
    )
    return [_times(b, *pair) for pair in zip(lengths, scales, strict=True)], list(scales)


def _times(b: Builder, length: int, scale: float | Formula) -> int:
    if isinstance(length, Dim) and not isinstance(scale, Formula):
        # A fraction stands in, if it agrees over the whole size class.
        low, high = interval(length)
        lengths, fraction = np.arange(low, high + 1), Fraction(scale).limit_denominator(1000)
        p, q = fraction.as_integer_ratio()
        if np.array_equal(_product(lengths, scale), lengths * p // q):
            return length * p // q
    return b.integers_of(b.tabulated(INT64, (), _product, length, scale))[0]


def _product(lengths: int | np.ndarray, given: float | Formula) -> np.ndarray:
    """In float32, like the scales, so that 10 times 0.7 is 7."""
    scale = given.value() if isinstance(given, Formula) else given
    require(0 < scale < math.inf, f"expected positive scales, got {scale}")
    return np.asarray(np.minimum(np.float32(lengths) * np.float32(scale), 2.0**62), INT64)


def _sizes_and_scales(
    b: Builder, node: OnnxNode, lengths: Sequence[int]
) -> tuple[list[int], Sequence[Scale]]:
    policy, given = node.attribute("keep_aspect_ratio_policy", "stretch"), node.optional(3)
    if given is None or not given.size:
        return _scaled(b, lengths, node[2])
    sizes = b.integers_of(given)
    require(len(sizes) == len(lengths), f"expected {len(lengths)} sizes, got {sizes}")
    if policy == "stretch":
        return sizes, [None] * len(sizes)
    require(policy in ("not_larger", "not_smaller"), f"unknown policy {policy!r}")
    (p, q), *others = ((size, n) if n else (1, 1) for size, n in zip(sizes, lengths, strict=True))
    for size, length in others:
        if (size * q < p * length) == (policy == "not_larger"):
            p, q = size, length
    return [(2 * p * n + q) // (2 * q) for n in lengths], [Formula(_ratio, (p, q))] * len(lengths)
