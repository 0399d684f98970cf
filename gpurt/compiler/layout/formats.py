"""Chooses the format in which each op would best write its outputs, if it had them to itself."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from gpurt.backends.base import Backend, StorageFormat
from gpurt.compiler.layout.frontend import feature_axes, frontend_layouts
from gpurt.compiler.layout.precision import choose_narrow
from gpurt.compiler.rewrites.matcher import Matcher
from gpurt.ir.codecs import Codec, inverse_permutation
from gpurt.ir.dims import bound
from gpurt.ir.graph import Graph, Node, Operand
from gpurt.ir.types import Domain
from gpurt.ops.views import AxisPermutation, Transpose, View
from gpurt.ops.window import Pads
from gpurt.tensor.descriptor import Descriptor, Layout


class Layouts(NamedTuple):
    formats: dict[Operand, StorageFormat]  # of all that nodes other than views compute
    blocked_views: set[Node]  # reshapes that strides cannot express in those formats
    forced: set[Operand]  # whose order the user chose


def choose_layouts(
    graph: Graph, backends: Mapping[str, Backend], in_fp32: Collection[Operand] = ()
) -> Layouts:
    narrow, frontends = choose_narrow(graph, backends, in_fp32), frontend_layouts(graph)
    layouts = Layouts({}, set(), set())
    matcher = Matcher(graph)
    described = {x: _row_major(x) for x in graph.inputs.values()}
    for node in graph.nodes:
        if isinstance(node.op, View):
            source = described.get(node.inputs[0])
            viewed = source and source.viewed(node.op)
            if viewed is None:
                layouts.blocked_views.add(node)
            described[node.output] = viewed or _row_major(node.output)
            continue
        assert node.backend is not None
        backend = backends[node.backend]
        inputs = [described[x] for x in node.inputs if x in described]
        for y in node.outputs:
            if forced := forced_layout(y, frontends, backend):
                layouts.forced.add(y)
            layout = forced or _layout(node, y, inputs, backend)
            storage = StorageFormat(backend.narrowed(y.dtype) if y in narrow else y.dtype, layout)
            layout = layout._replace(padding=_wanted_padding(y, storage, backend, matcher))
            layouts.formats[y] = storage._replace(layout=layout)
            described[y] = layout.describe(y.dtype, y.shape)
    return layouts


def _wanted_padding(
    y: Operand, storage: StorageFormat, backend: Backend, matcher: Matcher
) -> Pads | None:
    """Padding that would spare a user's kernel a permute which only aligns the rows."""
    # Each view of y, with the axis of y that each of its axes is.
    seen = [(y, tuple(range(y.rank)))]
    own = storage.layout.describe(storage.dtype, y.shape)
    for x, axes in seen:
        for user in matcher.users(x):
            if isinstance(user.op, AxisPermutation):
                seen.append((user.output, tuple(axes[i] for i in user.op.permutation(x.rank))))
            elif user.backend == backend.name and (given := own.viewed(Transpose(axes))):
                wanted = backend.better_format(user, user.inputs.index(x), given)
                if wanted and wanted.layout.padding and not wanted.layout.zero_padded:
                    same_order = tuple(axes[i] for i in wanted.layout.order) == storage.layout.order
                    if same_order and wanted.dtype == storage.dtype:
                        return tuple(wanted.layout.padding[i] for i in inverse_permutation(axes))
    return None


def forced_layout(
    x: Operand, frontends: Mapping[Operand, Codec], backend: Backend
) -> Layout | None:
    """What the user's `layout=` asks for, if there is one and the operand is a feature."""
    forced, axes = backend.options.feature_layout, feature_axes(x, frontends.get(x))
    if forced is None or axes is None:
        return None
    return Layout(tuple(axes[i] for i in forced.decoding(x.rank)))


def _row_major(operand: Operand) -> Descriptor:
    return Layout.row_major(operand.rank).describe(operand.dtype, operand.shape)


def _layout(node: Node, output: Operand, inputs: list[Descriptor], backend: Backend) -> Layout:
    if output.domain is Domain.FEATURE:
        return Layout(backend.feature_layout.decoding(output.rank))
    alike = [x for x in inputs if x.rank == output.rank]
    if node.op.head.follows_layout and alike:
        return Layout(max(alike, key=lambda x: (0 not in x.strides, bound(x.size))).order)
    return Layout.row_major(output.rank)
