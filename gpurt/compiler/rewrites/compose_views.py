"""Shortens chains of reshapes and transposes.

Exporters merge axes only to split them again. Strides may be unable to express the merge, which
would cost a copy, although they can express the whole chain.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from gpurt.compiler.rewrites.matcher import Match, Matcher
from gpurt.ir.dims import bound, is_multiple, same
from gpurt.ir.graph import Node, Operand
from gpurt.ir.types import Domain, Shape
from gpurt.ops.builder import Builder
from gpurt.ops.views import Reshape, Transpose, same_sizes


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
            [_Piece(math.prod(source[axis + 1 :]), size)] if bound(size) > 1 else []
            for axis, size in enumerate(source)
        ]
        for view in views:
            if axes is not None and isinstance(view.op, Transpose):
                axes = [axes[axis] for axis in view.op.axes]
            elif axes is not None:
                axes = _dealt(cls(source, axes).pieces, view.output.shape)
        found = None if axes is None else cls(source, axes)
        # Dims are put in order by their bounds, which proves nothing.
        pairs = itertools.pairwise(_outermost_first(found.pieces) if found else ())
        return found if all(same(a.stride, z.stride * z.size) for a, z in pairs) else None

    @property
    def pieces(self) -> list[_Piece]:
        return [piece for axis in self.axes for piece in axis]

    @property
    def is_in_order(self) -> bool:
        return _are_in_order(self.pieces)

    def of_rows(self, length: int, new_length: int) -> "Arrangement | None":
        """The same arrangement of longer or shorter rows, if it leaves the source's rows whole."""
        *leading, last = self.axes
        ranks = [i for i in range(1, len(self.source)) if same(math.prod(self.source[i:]), length)]
        if not ranks or not _are_in_order(last) or any(bound(p.stride) >= length for p in last):
            return None
        axes = [[_Piece(p.stride // length * new_length, p.size) for p in axis] for axis in leading]
        row = [_Piece(1, new_length)] if new_length > 1 else []
        return Arrangement((*self.source[: ranks[-1]], new_length), [*axes, row])

    def applied(self, b: Builder, x: Operand) -> Operand:
        """A reshape that only splits, a transpose, and a reshape that only merges."""
        if not self.is_in_order:
            ordered = _outermost_first(self.pieces)
            places = {id(piece): place for place, piece in enumerate(ordered)}
            x = b.reshape(x, [piece.size for piece in ordered])
            x = b.transpose(x, [places[id(piece)] for piece in self.pieces])
        return b.reshape(x, [math.prod(piece.size for piece in axis) for axis in self.axes])


def _outermost_first(pieces: list[_Piece]) -> list[_Piece]:
    return sorted(pieces, key=lambda piece: -bound(piece.stride))


def _are_in_order(pieces: list[_Piece]) -> bool:
    return all(map(operator.is_, pieces, _outermost_first(pieces)))


def _dealt(pieces: list[_Piece], shape: Shape) -> list[list[_Piece]] | None:
    axes: list[list[_Piece]] = []
    for size in reversed(shape):
        axes.insert(0, [])
        while not same(size, 1):
            if not pieces:  # only a guard says that the sizes agree
                return None
            piece = pieces.pop()
            taken = piece.size if is_multiple(size, piece.size) else size
            if not is_multiple(piece.size, taken):
                return None
            if not same(taken, piece.size):
                pieces.append(_Piece(piece.stride * taken, piece.size // taken))
            axes[0].insert(0, _Piece(piece.stride, taken))
            size //= taken
    return None if pieces else axes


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
        arrangement.is_in_order and (reshapes or same_sizes(source.shape, last.output.shape))
    )
    return (views, lambda b: arrangement.applied(b, source)) if is_shorter else None
