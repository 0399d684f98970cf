"""Makes what follows a transposed convolution the epilogue of each of its phases."""

from gpurt.compiler.rewrites.matcher import Match, Matcher
from gpurt.ir.dims import same
from gpurt.ir.graph import Node, Operand
from gpurt.ops.builder import Builder
from gpurt.ops.conv import Conv
from gpurt.ops.elementwise import Elementwise
from gpurt.ops.movement import Concat
from gpurt.ops.views import AxisPermutation, FeatureDecode, Reshape


def finish_phases(weave: Node, matcher: Matcher) -> Match | None:
    """The phases are interleaved by concats and a reshape, none of which touches the channels."""
    if not (isinstance(weave.op, Reshape) and _keeps_channels(weave)):
        return None
    tree = _tree(weave.inputs[0], matcher)
    if not tree or not isinstance(tree[0].op, Concat):
        return None
    views, seen, channels = [weave], weave.output, weave.output.rank - 1
    while (user := matcher.only_user(seen)) and isinstance(user.op, AxisPermutation):
        channels = list(user.op.permutation(seen.rank)).index(channels)
        views.append(user)
        seen = user.output
    functions = _functions_of(seen, channels, matcher)
    if not functions or functions[-1].output.dtype != seen.dtype:
        return None

    def finished(b: Builder, phase: Operand) -> Operand:
        made = {seen: phase}
        for node in functions:
            inputs = (made[x] if x in made else b.reshape(x, (x.size,)) for x in node.inputs)
            made[node.output] = b.apply(node.op, *inputs)
        return made[functions[-1].output]

    def rebuilt(b: Builder, x: Operand) -> Operand:
        node = matcher.producer(x)
        assert node is not None
        part = rebuilt if isinstance(node.op, Concat) else finished
        return b.apply(node.op, *(part(b, own) for own in node.inputs))

    def build(b: Builder) -> Operand:
        y = rebuilt(b, weave.inputs[0])
        for view in views:
            y = b.apply(view.op, y)
        return y

    return [*tree, *views, *functions], build


def _keeps_channels(node: Node) -> bool:
    x, y = node.inputs[0], node.output
    return min(x.rank, y.rank) > 0 and same(x.shape[-1], y.shape[-1])


def _tree(x: Operand, matcher: Matcher) -> list[Node] | None:
    """Concats, down to the reshapes of convolutions."""
    node = matcher.producer(x)
    if node is None or not isinstance(node.op, Concat | Reshape) or not _keeps_channels(node):
        return None
    if isinstance(node.op, Concat):
        branches = [_tree(part, matcher) for part in node.inputs]
        return [node, *(z for y in branches for z in y or ())] if all(branches) else None
    decode = matcher.producer(node.inputs[0])
    conv = decode and isinstance(decode.op, FeatureDecode) and matcher.producer(decode.inputs[0])
    return [node] if conv and isinstance(conv.op, Conv) else None


def _functions_of(x: Operand, channels: int, matcher: Matcher) -> list[Node]:
    """The most elementwise nodes of x and of its channels' constants that have a single result."""

    def is_per_channel(side: Operand) -> bool:
        shape = (1,) * (x.rank - side.rank) + side.shape
        alone = all(same(size, 1) or axis == channels for axis, size in enumerate(shape))
        return side.is_constant and side.rank <= x.rank and alone

    made, nodes, best = [x], list[Node](), 0
    for operand in made:
        for user in matcher.users(operand):
            ready = all(own in made or is_per_channel(own) for own in user.inputs)
            if isinstance(user.op, Elementwise) and ready and user not in nodes:
                nodes.append(user)
                made.append(user.output)
                inner = made[:-1]
                if all(
                    not matcher.is_output(y) and set(matcher.users(y)) <= set(nodes) for y in inner
                ):
                    best = len(nodes)
    return nodes[:best]
