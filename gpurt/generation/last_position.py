"""Computes a prompt's logits for its last position alone."""

from collections.abc import Iterable

from gpurt.ir.dims import same
from gpurt.ir.graph import Node, Operand
from gpurt.ir.ranges import Range
from gpurt.ops.builder import Builder
from gpurt.ops.elementwise import Elementwise
from gpurt.ops.norm import Norm
from gpurt.ops.reduce import Reduce
from gpurt.ops.views import Reshape, Slice

_PRODUCTS = ("matmul", "linear")


def last_position(b: Builder, logits: Operand, needed: Iterable[Operand]) -> Operand:
    """The last row of [batch, tokens, vocabulary]. The operands of `needed` stay whole.

    The slice moves up through all that treats each token by itself and feeds only the logits:
    the head, the final norm, and the last layer's MLP.
    """
    batch, tokens, _ = logits.shape
    if same(tokens, 1):
        return logits

    def has_rows(x: Operand) -> bool:
        return x.rank == 3 and same(x.shape[0], batch) and same(x.shape[1], tokens)

    def is_per_token(node: Node) -> bool:
        op, inputs = node.op, node.inputs
        if len(node.outputs) > 1 or not inputs or not has_rows(node.output):
            return False
        if isinstance(op, Elementwise):
            return all(has_rows(x) or x.rank < 2 or same(x.shape[-2], 1) for x in inputs)
        if isinstance(op, Norm | Reduce):
            return op.axes == (2,)
        if isinstance(op, Slice):
            return has_rows(inputs[0]) and op.steps == (1, 1, 1)
        is_product = op.name in _PRODUCTS and all(x.is_constant and x.rank < 3 for x in inputs[1:])
        return has_rows(inputs[0]) and (is_product or isinstance(op, Reshape))

    whole, wanted, moved = set(needed), {logits}, []
    for node in reversed(b.nodes):
        is_wanted = not wanted.isdisjoint(node.outputs)
        if is_wanted and whole.isdisjoint(node.outputs) and is_per_token(node):
            wanted.update(node.inputs)
            moved.append(node)
        elif is_wanted or not whole.isdisjoint(node.outputs):
            whole.update(node.inputs)

    rows: dict[Operand, Operand] = {}

    def row_of(x: Operand) -> Operand:
        if x not in rows:
            rows[x] = b.slice(x, {1: Range(tokens - 1, tokens)}) if has_rows(x) else x
        return rows[x]

    own = b.sources
    for node in reversed(moved):
        b.sources = node.sources
        op, inputs = node.op, list(map(row_of, node.inputs))
        if isinstance(op, Slice):
            columns = Range(op.starts[2], op.starts[2] + node.output.shape[2])
            rows[node.output] = b.slice(inputs[0], {2: columns})
        else:
            rows[node.output] = inputs[0] if isinstance(op, Reshape) else b.apply(op, *inputs)
    b.sources = own
    return row_of(logits)
