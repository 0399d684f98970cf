"""Recognises a group norm that is spelled as an instance norm between two reshapes.

The first reshape merges channels with pixels, which costs a copy each way when channels are last.
"""

from gpurt.compiler.rewrites.matcher import Match, Matcher
from gpurt.ir.graph import Node, Operand
from gpurt.ops.builder import Builder
from gpurt.ops.elementwise import Elementwise
from gpurt.ops.norm import Norm
from gpurt.ops.views import Reshape


def _per_channel_steps(x: Operand, matcher: Matcher) -> list[Node]:
    """The elementwise nodes that follow x, with constants that vary along axis 1 only."""
    steps = []
    while (user := matcher.only_user(x)) and isinstance(user.op, Elementwise):
        others = (other for other in user.inputs if other is not x)
        along = (x.shape[1], *(1,) * (x.rank - 2))
        if not all(c.is_constant and c.shape in (along, (1, *along)) for c in others):
            break
        steps.append(user)
        x = user.output
    return steps


def find_group_norm(norm: Node, matcher: Matcher) -> Match | None:
    op = norm.op
    if not isinstance(op, Norm) or op.axes != (2,) or norm.output.rank != 3:
        return None
    merge, inner = matcher.producer(norm.inputs[0]), _per_channel_steps(norm.output, matcher)
    split = matcher.only_user([norm, *inner][-1].output)
    if not (merge and split and isinstance(merge.op, Reshape) and isinstance(split.op, Reshape)):
        return None
    (x,), (count, groups, _) = merge.inputs, norm.output.shape
    if (
        x.rank < 3
        or x.size == 0
        or x.shape != split.output.shape
        or x.shape[0] != count
        or x.shape[1] % groups
    ):
        return None
    outer = _per_channel_steps(split.output, matcher)

    def build(b: Builder) -> Operand:
        y = b.reshape(x, (count, groups, -1, *x.shape[2:]))
        y = b.apply(Norm(tuple(range(2, y.rank)), op.epsilon, op.centred), y)
        grouped = (groups, -1, *(1,) * (x.rank - 2))
        for step in (*inner, *outer):
            y = b.apply(
                step.op, *(b.reshape(c, grouped) if c.is_constant else y for c in step.inputs)
            )
        return b.reshape(y, x.shape)

    return [merge, norm, *inner, split, *outer], build
