"""Recognises a layer norm or an RMS norm that is spelled in means, over whichever axes."""

from gpurt.compiler.rewrites.matcher import Match, Matcher, call_of
from gpurt.ir.graph import Node, Operand
from gpurt.ir.types import is_float
from gpurt.ops.norm import Norm
from gpurt.ops.reduce import Reduce


def find_norm(variance: Node, matcher: Matcher) -> Match | None:
    """d / sqrt(mean(d * d) + epsilon), where d is x - mean(x) or anything else."""
    op = variance.op
    if not isinstance(op, Reduce) or op.kind != "mean" or not is_float(variance.output.dtype):
        return None
    square, shift = matcher.producer(variance.inputs[0]), matcher.only_user(variance.output)
    if square is None or shift is None or not (deviation := _squared(square)):
        return None
    match call_of(shift):
        case ("add", Operand(), float(epsilon)) | ("add", float(epsilon), Operand()):
            division = _division_by_root(deviation, shift.output, matcher)
        case _:
            return None
    if not division or division[-1].output.type != deviation.type:
        return None
    nodes = [square, variance, shift, *division]
    centring = _centring(deviation, op, matcher)
    centred = bool(centring) and matcher.is_removable(centring + nodes, nodes[-1])
    x = centring[0].inputs[0] if centred else deviation
    norm = Norm(op.axes, epsilon, centred)
    return (centring if centred else []) + nodes, lambda b: b.apply(norm, x)


def _squared(node: Node) -> Operand | None:
    match call_of(node):
        case ("pow", Operand() as x, 2):
            return x
        case ("mul", Operand() as x, other) if other is x:
            return x
    return None


def _division_by_root(x: Operand, radicand: Operand, matcher: Matcher) -> list[Node]:
    """The nodes that make x / sqrt(radicand), if there are such."""
    nodes: list[Node] = []
    factor, power = radicand, 1.0  # the factor is the radicand to that power
    while user := matcher.only_user(factor):
        nodes.append(user)
        call = call_of(user)
        inverts = call in (("reciprocal", factor), ("div", 1, factor))
        if power == 1 and call == ("sqrt", factor):
            power = 0.5
        elif (power == 0.5 and inverts) or (power == 1 and call == ("pow", factor, -0.5)):
            power = -0.5
        else:
            divides = power == 0.5 and call == ("div", x, factor)
            multiplies = power == -0.5 and call in (("mul", x, factor), ("mul", factor, x))
            return nodes if divides or multiplies else []
        factor = user.output
    return []


def _centring(deviation: Operand, mean: Reduce, matcher: Matcher) -> list[Node]:
    """The mean and the subtraction, if the deviation is x less that same mean of x."""
    subtraction = matcher.producer(deviation)
    match call_of(subtraction):
        case ("sub", Operand() as x, Operand() as centre):
            node = matcher.producer(centre)
            if subtraction and node and node.op == mean and node.inputs == (x,):
                return [node, subtraction]
    return []
