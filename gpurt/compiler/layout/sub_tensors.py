"""Gives every computed operand a tensor, inside the one that it would be copied to if it can.

A concat's inputs become sub-tensors of its output, so it launches nothing. In the same way, ops
write straight into the model's outputs, and into the order that a later reshape needs.
"""

from collections import Counter

from gpurt.compiler.layout.formats import Layouts
from gpurt.compiler.rewrites.matcher import Matcher
from gpurt.ir.dims import bound, same
from gpurt.ir.graph import Graph, Node, Operand
from gpurt.ir.types import DType
from gpurt.ops.movement import Concat
from gpurt.ops.views import View
from gpurt.tensor.descriptor import Descriptor
from gpurt.tensor.tensor import RootTensor, SubTensor, Tensor

# Up to here a launch costs more than scattered stores do.
_LARGEST_SCATTERED_WRITE = 1 << 16
_VECTOR_BYTES = 16


def assign_tensors(
    graph: Graph, layouts: Layouts, given: dict[Operand, Tensor] | None = None
) -> dict[Operand, Tensor]:
    """Those that are `given` stay as they are."""
    return _Assignment(graph, layouts).run(given or {})


class _Assignment:
    def __init__(self, graph: Graph, layouts: Layouts) -> None:
        self.graph, self.layouts, self.matcher = graph, layouts, Matcher(graph)
        self.tensors: dict[Operand, Tensor] = {}

    def run(self, given: dict[Operand, Tensor]) -> dict[Operand, Tensor]:
        self.share_parents()
        self.tensors |= given
        for output in self.graph.outputs.values():
            self.try_row_major(output, output.dtype)
        # Backwards, so that an outer concat claims an inner one before that claims its parts.
        for node in reversed(self.graph.nodes):
            if node in self.layouts.blocked_views:
                self.try_row_major(node.inputs[0], None)
            if isinstance(node.op, View):
                continue
            for y in node.outputs:
                if y not in self.tensors:
                    self.tensors[y] = self.own_root(node, y)
            if isinstance(node.op, Concat):
                origins = node.op.origins([x.shape for x in node.inputs])
                for x, origin in zip(node.inputs, origins, strict=True):
                    self.try_inside(x, SubTensor(self.tensors[node.output], origin, x.shape))
        return self.tensors

    def own_root(self, node: Node, y: Operand) -> RootTensor:
        assert node.backend is not None
        dtype, layout = self.layouts.formats[y]
        return RootTensor(node.backend, dtype, y.shape, layout)

    def share_parents(self) -> None:
        """Concats that each extend the last one's inputs, as in DenseNet, grow one parent."""
        longest: dict[tuple[object, ...], Node] = {}
        shared: dict[Operand, Tensor] = {}
        for node in self.graph.nodes:
            if not isinstance(node.op, Concat):
                continue
            dtype = self.layouts.formats[node.output].dtype
            family = (node.op, node.backend, node.inputs[:2], dtype)
            last = longest.get(family)
            if last is not None and node.inputs[: len(last.inputs)] != last.inputs:
                continue
            parent = self.own_root(node, node.output) if last is None else shared[last.output].root
            origin, shape = (0,) * node.output.rank, node.output.shape
            shared[node.output] = SubTensor(parent, origin, shape, extend_parent=True)
            longest[family] = node
        members = Counter(tensor.root for tensor in shared.values())
        self.tensors |= {y: tensor for y, tensor in shared.items() if members[tensor.root] > 1}

    def views_from_producer(self, operand: Operand) -> tuple[Node | None, list[Node]]:
        """The node that computes the operand, and the views between them, last first."""
        views: list[Node] = []
        while (node := self.matcher.producer(operand)) and isinstance(node.op, View):
            views.append(node)
            operand = node.inputs[0]
        return node, views

    def try_row_major(self, operand: Operand, dtype: DType | None) -> None:
        producer, views = self.views_from_producer(operand)
        if producer is not None and producer.backend is not None:
            stored = dtype or self.layouts.formats[views[-1].inputs[0] if views else operand].dtype
            self.try_inside(operand, RootTensor(producer.backend, stored, operand.shape))

    def try_inside(self, operand: Operand, place: Tensor) -> None:
        producer, views = self.views_from_producer(operand)
        if producer is None or producer.backend != place.root.backend:
            return
        chain = [operand, *(view.inputs[0] for view in views)]
        for view in views:
            assert isinstance(view.op, View)
            inverse = view.op.inverse(view.inputs[0].type)
            viewed = None if inverse is None else place.viewed(inverse)
            if viewed is None:
                return
            place = viewed
        computed = chain[-1]
        dtype, layout = self.layouts.formats[computed]
        if computed in self.layouts.forced and not place.descriptor.has_order(layout.order):
            return
        has_other_users = any(self.matcher.user_count(x) > 1 for x in chain)
        own = layout.describe(dtype, computed.shape)
        if computed not in self.tensors and _as_good(place.descriptor, own, has_other_users):
            self.tensors[computed] = place


def _as_good(place: Descriptor, own: Descriptor, has_other_users: bool) -> bool:
    """Whether living in `place` costs the producer and the other users less than a copy would."""
    axis = own.inner_axis
    same_direction = axis is None or same(place.strides[axis], 1)
    if not has_other_users:
        narrowed = place.dtype.itemsize < own.dtype.itemsize
        return not narrowed and (same_direction or bound(own.size) <= _LARGEST_SCATTERED_WRITE)
    width = _VECTOR_BYTES // own.dtype.itemsize
    keeps_vectors = axis is None or place.holds_vectors(width, axis) >= own.holds_vectors(
        width, axis
    )
    return place.dtype == own.dtype and same_direction and keeps_vectors
