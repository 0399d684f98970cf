"""Resize, and Upsample before it."""

import math
import typing
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.dims import Dim, interval
from gpurt.ir.graph import Operand
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axes, require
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
    samplings: Sequence[AnySampling]
    if rule == _CROP:
        samplings = _cropping(b.value_of(node[1]).tolist(), axes, lengths, sizes)
    else:
        samplings = [
            _sampling(rule, *row) for row in zip(axes, lengths, sizes, scales, strict=True)
        ]
    if node.attribute("antialias", 0):
        ratios = (_scale(*row) for row in zip(lengths, sizes, scales, strict=True))
        samplings = [
            sampling._replace(stretch=max(1 / (ratio or 1), 1))
            for sampling, ratio in zip(map(pinned, samplings), ratios, strict=True)
        ]
    y = resize(b, x, _interpolation(node, "round_prefer_floor"), samplings)
    for sampling in map(pinned, samplings) if rule == _CROP else ():
        at = sampling.rounded_positions.reshape(-1, *(1,) * (x.rank - 1 - sampling.axis))
        inside = (at >= 0) & (at <= x.shape[sampling.axis] - 1)
        y = y if inside.all() else b.call("where", b.constant(inside), y, fill)
    return y


def _sampling(rule: str, axis: int, length: int, size: int, scale: float | None) -> AnySampling:
    return LateSampling(axis, size, _by_rule, (rule, axis, length, size, scale)).made()


def _by_rule(rule: str, axis: int, length: int, size: int, scale: float | None) -> Sampling:
    return Sampling.by_rule(rule, axis, length, size, _scale(length, size, scale))


def _scale(length: int, size: int, given: float | None) -> float:
    return given if given is not None else size / length if length else 1


def _before_opset_11(b: Builder, node: OnnxNode) -> Operand:
    y, given = node[0], node.optional(1)
    scales = node.attribute("scales") if given is None else b.value_of(given).tolist()
    samplings = [
        _sampling("asymmetric", axis, *row)
        for axis, row in enumerate(zip(y.shape, _scaled(y.shape, scales), scales, strict=True))
    ]
    interpolation = _interpolation(node, "floor")
    if interpolation.kind == "nearest":
        # These opsets leave rounding open; onnxruntime rounds upwards where an axis shrinks.
        y = resize(
            b, y, Interpolation("nearest", "ceil"), [s for s in samplings if scales[s.axis] < 1]
        )
        samplings = [sampling for sampling in samplings if scales[sampling.axis] >= 1]
    return resize(b, y, interpolation, samplings)


def _interpolation(node: OnnxNode, usual_rounding: Rounding) -> Interpolation:
    kind = node.attribute("mode", "nearest").replace("bilinear", "linear")
    rounding = node.attribute("nearest_mode", usual_rounding)
    require(kind in ("nearest", "linear", "cubic"), f"unknown mode {kind!r}")
    require(rounding in typing.get_args(Rounding), f"unknown nearest_mode {rounding!r}")
    exclude_outside = bool(node.attribute("exclude_outside", 0))
    return Interpolation(kind, rounding, node.attribute("cubic_coeff_a", -0.75), exclude_outside)


def _scaled(lengths: Sequence[int], scales: Sequence[float]) -> list[int]:
    require(
        len(scales) == len(lengths) and all(0 < scale < math.inf for scale in scales),
        f"expected {len(lengths)} positive scales, got {list(scales)}",
    )
    return list(map(_times, lengths, scales))


def _times(length: int, scale: float) -> int:
    """In float32, like the scales, so that 10 times 0.7 is 7."""
    if isinstance(length, Dim):  # a fraction stands in, if it agrees over the whole size class
        low, high = interval(length)
        n, (p, q) = (
            np.arange(low, high + 1),
            Fraction(scale).limit_denominator(1000).as_integer_ratio(),
        )
        if np.array_equal((n.astype(np.float32) * np.float32(scale)).astype(n.dtype), n * p // q):
            return length * p // q
    return int(np.float32(int(length)) * np.float32(scale))


def _sizes_and_scales(
    b: Builder, node: OnnxNode, lengths: Sequence[int]
) -> tuple[list[int], Sequence[float | None]]:
    policy, given = node.attribute("keep_aspect_ratio_policy", "stretch"), node.optional(3)
    if given is None or not given.size:
        scales = b.value_of(node[2]).reshape(-1).tolist()
        return _scaled(lengths, scales), scales
    sizes = b.integers_of(given)
    require(len(sizes) == len(lengths), f"expected {len(lengths)} sizes, got {sizes}")
    if policy == "stretch":
        return sizes, [None] * len(sizes)
    scales = [_scale(length, size, None) for length, size in zip(lengths, sizes, strict=True)]
    require(policy in ("not_larger", "not_smaller"), f"unknown policy {policy!r}")
    scale = min(scales) if policy == "not_larger" else max(scales)
    return [int(scale * length + 0.5) for length in lengths], [scale] * len(lengths)


def _cropping(
    region: Sequence[float], axes: Sequence[int], lengths: Sequence[int], sizes: Sequence[int]
) -> list[Sampling]:
    require(len(region) == 2 * len(axes), f"the region needs {2 * len(axes)} numbers")
    samplings = []
    for i, (axis, length, size) in enumerate(zip(axes, lengths, sizes, strict=True)):
        start, end = region[i] * (length - 1), region[len(axes) + i] * (length - 1)
        first = start if size > 1 else (start + end) / 2
        samplings.append(Sampling(axis, size, first, (end - start) / max(size - 1, 1)))
    return samplings
