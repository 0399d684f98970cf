"""Shortens chains of reshapes and transposes.

Exporters merge axes only to split them again. Strides may be unable to express the merge, which
would cost a copy, although they can express the whole chain.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpurt.compiler.rewrites.matcher import Match, Matcher
from gpurt.ir.graph import Node, Operand
from gpurt.ir.types import Domain, Shape
from gpurt.ops.builder import Builder
from gpurt.ops.views import Reshape, Transpose


class _Piece(NamedTuple):
    """An axis of the source, or a factor of one. The stride counts in row-major order."""

    stride: int
    size: int


class Arrangement(NamedTuple):
    """For each axis of a view, the pieces of the source that make it, outermost first."""

    source: Shape
    axes: list[list[_Piece]]

    @classmethod
    def after(cls, views: Sequence[Node]) -> "Arrangement | None":
        """None if a reshape cuts across the pieces."""
        source = views[0].inputs[0].shape
        if 0 in source:
            return None
        axes: list[list[_Piece]] | None = [
            [_Piece(math.prod(source[axis + 1 :]), size)] if size > 1 else []
            for axis, size in enumerate(source)
        ]
        for view in views:
            if axes is not None and isinstance(view.op, Transpose):
                axes = [axes[axis] for axis in view.op.axes]
            elif axes is not None:
                axes = _dealt(cls(source, axes).pieces, view.output.shape)
        return None if axes is None else cls(source, axes)

    @property
    def pieces(self) -> list[_Piece]:
        return [piece for axis in self.axes for piece in axis]

    @property
    def is_in_order(self) -> bool:
        return self.pieces == sorted(self.pieces, reverse=True)

    def of_rows(self, length: int, new_length: int) -> "Arrangement | None":
        """The same arrangement of longer or shorter rows, if it leaves the source's rows whole."""
        *leading, last = self.axes
        ranks = [i for i in range(1, len(self.source)) if math.prod(self.source[i:]) == length]
        if not ranks or last != sorted(last, reverse=True) or any(p.stride >= length for p in last):
            return None
        axes = [[_Piece(p.stride // length * new_length, p.size) for p in axis] for axis in leading]
        row = [_Piece(1, new_length)] if new_length > 1 else []
        return Arrangement((*self.source[: ranks[-1]], new_length), [*axes, row])

    def applied(self, b: Builder, x: Operand) -> Operand:
        """A reshape that only splits, a transpose, and a reshape that only merges."""
        if not self.is_in_order:
            ordered = sorted(self.pieces, reverse=True)
            x = b.reshape(x, [piece.size for piece in ordered])
            x = b.transpose(x, [ordered.index(piece) for piece in self.pieces])
        return b.reshape(x, [math.prod(piece.size for piece in axis) for axis in self.axes])


def _dealt(pieces: list[_Piece], shape: Shape) -> list[list[_Piece]] | None:
    axes: list[list[_Piece]] = []
    for size in reversed(shape):
        axes.insert(0, [])
        while size > 1:
            piece = pieces.pop()
            taken = min(size, piece.size)
            if max(size, piece.size) % taken:
                return None
            if taken < piece.size:
                pieces.append(_Piece(piece.stride * taken, piece.size // taken))
            axes[0].insert(0, _Piece(piece.stride, taken))
            size //= taken
    return axes


def _rearranges(node: Node | None) -> bool:
    return (
        node is not None
        and isinstance(node.op, Reshape | Transpose)
        and node.inputs[0].domain is Domain.TENSOR
    )


def views_before(x: Operand, matcher: Matcher) -> list[Node]:
    """The reshapes and transposes that lead to x and nowhere else, first to last."""
    views: list[Node] = []
    while (node := matcher.producer(x)) and _rearranges(node):
        if views and matcher.user_count(x) > 1:
            break
        views.insert(0, node)
        (x,) = node.inputs
    return views


def compose_views(last: Node, matcher: Matcher) -> Match | None:
    if not _rearranges(last) or _rearranges(matcher.only_user(last.output)):
        return None
    views = views_before(last.output, matcher)
    arrangement = Arrangement.after(views) if len(views) > 1 else None
    if arrangement is None:
        return None
    reshapes = sum(isinstance(view.op, Reshape) for view in views)
    source = views[0].inputs[0]
    # Otherwise it would bring in a reshape, which an epilogue crosses less easily than a transpose.
    is_shorter = reshapes > 1 or (
        arrangement.is_in_order and (reshapes or source.type == last.output.type)
    )
    return (views, lambda b: arrangement.applied(b, source)) if is_shorter else None
