"""Finds each operand's frontend layout: how the model itself orders a feature's or a filter's axes.

An operand has its producer's layout, or else its first user's. One graph may have several.
"""

from gpurt.ir.codecs import NHWC, Codec
from gpurt.ir.graph import Graph, Node, Operand
from gpurt.ir.types import Domain
from gpurt.ops.views import FeatureDecode, FeatureEncode, FilterEncode, Slice


def frontend_layouts(graph: Graph) -> dict[Operand, Codec]:
    """Operands that no convolution or pool touches, such as a transformer's, have none."""
    layouts: dict[Operand, Codec] = {}
    for node in graph.nodes:
        if isinstance(node.op, FeatureEncode | FilterEncode | FeatureDecode):
            layouts[node.output] = node.op.codec
        elif known := [layouts[x] for x in _inputs_in_same_axes(node) if x in layouts]:
            layouts[node.outputs[0]] = known[0]
    wanted: dict[Operand, Codec] = {}
    for node in reversed(graph.nodes):  # so that the first user has the last word
        if codec := layouts.get(node.outputs[0]) or wanted.get(node.outputs[0]):
            wanted |= dict.fromkeys(_inputs_in_same_axes(node), codec)
            if isinstance(node.op, FeatureEncode | FilterEncode):
                wanted[node.inputs[0]] = codec
    return wanted | layouts


def feature_axes(x: Operand, frontend: Codec | None) -> tuple[int, ...] | None:
    """The operand's axes that hold count, space and depth, in that order, if it is a feature."""
    if x.domain is Domain.FEATURE:
        return NHWC.encoding(x.rank)
    is_feature = frontend is not None and frontend.domain is Domain.FEATURE
    return frontend.encoding(x.rank) if frontend and is_feature else None


def _inputs_in_same_axes(node: Node) -> list[Operand]:
    y = node.outputs[0]
    if isinstance(node.op, FeatureEncode | FilterEncode):
        return []
    if y.domain is Domain.FEATURE:
        return list(node.inputs[:1])
    keeps_axes = node.op.head.follows_layout or isinstance(node.op, Slice)
    return [x for x in node.inputs if keeps_axes and x.rank == y.rank]
