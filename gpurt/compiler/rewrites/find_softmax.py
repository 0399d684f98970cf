"""Recognises a softmax, or its logarithm, that is spelled in a maximum and a sum."""

from gpurt.compiler.rewrites.matcher import Match, Matcher, call_of
from gpurt.ir.graph import Node, Operand
from gpurt.ops.reduce import Reduce, Softmax


def find_softmax(total: Node, matcher: Matcher) -> Match | None:
    """exp(d) / sum(exp(d)) or d - log(sum(exp(d))), where d is x - max(x)."""
    op = total.op
    if not isinstance(op, Reduce) or op.kind != "sum" or len(op.axes) != 1:
        return None
    exp, user = matcher.producer(total.inputs[0]), matcher.only_user(total.output)
    match call_of(exp):
        case ("exp", Operand() as shifted) if exp and user:
            shift = matcher.producer(shifted)
        case _:
            return None
    match call_of(shift):
        case ("sub", Operand() as x, Operand() as largest) if shift:
            maximum = matcher.producer(largest)
        case _:
            return None
    if maximum is None or maximum.op != Reduce("max", op.axes) or maximum.inputs != (x,):
        return None
    nodes, log = [maximum, shift, exp, total, user], call_of(user) == ("log", total.output)
    last = matcher.only_user(user.output) if log else user
    wanted = ("sub", shifted, user.output) if log else ("div", exp.output, total.output)
    if last is None or call_of(last) != wanted:
        return None
    return [*nodes, last], lambda b: b.apply(Softmax(op.axes[0], log), x)
