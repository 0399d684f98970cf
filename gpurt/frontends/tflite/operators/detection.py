"""The end of an SSD detector: boxes are decoded from their anchors, and overlaps suppressed."""

import math
from typing import NamedTuple

from gpurt.frontends.tflite.model import DETECTION
from gpurt.frontends.tflite.operator import TfliteNode, operator
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, INT32
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.indexing import gather, gather_elements
from gpurt.ops.ordering import sort
from gpurt.ops.quantized import dequantize
from gpurt.ops.selection import Suppress


class _Detections(NamedTuple):
    """Matrices with a row for each detection, the best first. A box of -1 means none."""

    boxes: Operand
    classes: Operand
    scores: Operand


@operator(DETECTION, data_input=None)
def detection_post_process(b: Builder, node: TfliteNode) -> list[Operand]:
    """The boxes, their classes and their scores, all padded with zeros, and their number."""
    boxes = _decoded(b, node)
    scores, most = _scores(b, node, boxes.shape[0]), node.custom_option("max_detections", int)
    width = node.custom_option("max_classes_per_detection", int)
    require(min(most, width) > 0, "max_detections and max_classes_per_detection must be positive")
    is_regular = node.custom_option("use_regular_nms", bool, False)
    chosen = (_by_class if is_regular else _by_best_class)(b, node, boxes, scores, most, width)
    found = b.call("less", -1, chosen.boxes)
    rows, columns = chosen.scores.shape
    places = (most * width, 1) if is_regular else (most, width)

    def padded(values: Operand) -> Operand:
        rest = values.shape[2:]
        kept = b.call("where", b.reshape(found, (rows, 1, *(1,) * len(rest))), values, 0)
        pads = [(0, places[0] - rows), (0, places[1] - columns), *[(0, 0)] * len(rest)]
        whole = b.pad(b.broadcast(kept, (rows, columns, *rest)), pads)
        return b.reshape(whole, (1, most * width, *rest))

    corners = gather(b, boxes, b.call("max", chosen.boxes, 0), 0)
    count = b.reduce("sum", b.cast(found, INT32), (0,), keep_axes=False)
    classes = b.cast(chosen.classes, FLOAT32)
    return [padded(corners), padded(classes), padded(chosen.scores), b.cast(count, FLOAT32)]


def _real(b: Builder, node: TfliteNode, position: int, rank: int) -> Operand:
    x = node.ranked(position, rank)
    if x.dtype.kind == "f":
        return b.cast(x, FLOAT32)
    scheme = node.scheme(position)
    return dequantize(b, x, scheme.scale, scheme.zero_point)


def _decoded(b: Builder, node: TfliteNode) -> Operand:
    """[boxes, 4], as ymin, xmin, ymax, xmax. Encodings and anchors are y, x, height, width."""
    encodings, anchors = _real(b, node, 0, 3), _real(b, node, 2, 2)
    batch, count, length = encodings.shape  # key points may follow the first four
    require(
        batch == 1 and count and length >= 4 and anchors.shape == (count, 4),
        f"expected the boxes of one image and their anchors, got {encodings!r} and {anchors!r}",
    )

    def pair(x: Operand, first: int) -> Operand:
        return b.slice(b.reshape(x, (count, -1)), {1: range(first, first + 2)})

    def offsets(first: int, axes: str) -> Operand:
        scales = [node.custom_option(f"{axis}_scale", float) for axis in axes]
        return b.call("div", pair(encodings, first), b.constant(scales, FLOAT32))

    centres = b.call("add", b.call("mul", offsets(0, "yx"), pair(anchors, 2)), pair(anchors, 0))
    halves = b.call("mul", b.call("exp", offsets(2, "hw")), b.call("mul", pair(anchors, 2), 0.5))
    return b.concat([b.call("sub", centres, halves), b.call("add", centres, halves)], 1)


def _scores(b: Builder, node: TfliteNode, count: int) -> Operand:
    """[boxes, classes], without the background, which comes first if it is there."""
    scores, classes = _real(b, node, 1, 3), node.custom_option("num_classes", int)
    given = scores.shape[2]
    require(
        scores.shape[:2] == (1, count) and classes > 0 and given - classes in (0, 1),
        f"{scores!r} does not score {count} boxes for {classes} classes",
    )
    return b.slice(b.reshape(scores, (count, given)), {1: range(given - classes, given)})


def _survivors(b: Builder, node: TfliteNode, boxes: Operand, scores: Operand, most: int) -> Operand:
    """For each row of scores, up to `most` boxes and then -1s."""
    overlap = node.custom_option("nms_iou_threshold", float)
    require(0 < overlap <= 1, f"nms_iou_threshold must be above 0 and at most 1, got {overlap}")
    eligible = b.call("less_equal", node.custom_option("nms_score_threshold", float), scores)
    chosen = b.apply(
        Suppress(min(most, boxes.shape[0])),
        b.reshape(boxes, (1, *boxes.shape)),
        b.reshape(b.call("where", eligible, scores, -math.inf), (1, *scores.shape)),
        b.constant(overlap, FLOAT32),
    )
    return b.reshape(chosen, chosen.shape[1:])


def _by_best_class(
    b: Builder, node: TfliteNode, boxes: Operand, scores: Operand, most: int, width: int
) -> _Detections:
    """The fast mode: boxes compete with their best scores, and then name their best classes."""
    best = b.reshape(b.reduce("max", scores, (1,)), (1, -1))
    chosen = b.reshape(_survivors(b, node, boxes, best, most), (-1,))
    rows = gather(b, scores, b.call("max", chosen, 0), 0)
    top, classes = sort(b, rows, descending=True, kept=min(width, scores.shape[1]))
    return _Detections(b.reshape(chosen, (-1, 1)), classes, top)


def _by_class(
    b: Builder, node: TfliteNode, boxes: Operand, scores: Operand, most: int, _width: int
) -> _Detections:
    """The regular mode: boxes compete within each class, and the best of all classes are kept."""
    each = min(node.custom_option("detections_per_class", int, 100), most)
    require(each > 0, "detections_per_class must be positive")
    scores = b.transpose(scores, (1, 0))
    chosen = _survivors(b, node, boxes, scores, each)
    own = gather_elements(b, scores, b.call("max", chosen, 0), 1)
    own = b.reshape(b.call("where", b.call("less", -1, chosen), own, -math.inf), (-1, 1))
    top, order = sort(b, own, 0, descending=True, kept=min(most, own.size))
    classes = b.call("div", order, chosen.shape[1])
    return _Detections(gather(b, b.reshape(chosen, (-1,)), order, 0), classes, top)
