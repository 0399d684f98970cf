"""Finds the floats that are coordinates, indices, boxes or sizes.

fp16 and tf32 keep 11 bits, so they cannot tell pixel 2048 from 2049. The search goes backwards
from where a float is used as a position, and ends at the layer that predicts it: that layer is
computed in fp32, and the network before it is left alone.
"""

import enum
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gpurt.ir.graph import Graph, Node, Operand
from gpurt.ir.types import is_float
from gpurt.ops.conv import Conv
from gpurt.ops.elementwise import Call, Elementwise, Literal
from gpurt.ops.indexing import Gather, Scatter
from gpurt.ops.matmul import MatMul
from gpurt.ops.ordering import ArgReduce, Sort
from gpurt.ops.program import Computation, ControlFlow, Program, Statement
from gpurt.ops.sampling import RoiAlign
from gpurt.ops.selection import Suppress

_POINT_SIZE = 4  # the most components that a point has, in homogeneous coordinates
_PIXELS = 64  # a constant from this size up is a length, rather than a bias or a gain
_PERIODIC = {"sin", "cos", "tan", "mod", "rem", "floor", "ceil", "trunc"}
_QUANTIZERS = {"nearest_int", "round_away"}  # they round far more coarsely than fp16 does
_SHIFTS = {"cast", "add", "sub", "min", "max", "where"}  # keep the size of any one argument


class _Need(enum.IntEnum):
    NOTHING = 0
    STORAGE = 1  # it is stored in fp32, though a layer may make it from fp16 factors
    ARITHMETIC = 2  # the layer that makes it multiplies in fp32 too


class Fp32(NamedTuple):
    """What `precision` leaves alone."""

    nodes: set[Node]  # computed in true fp32
    operands: set[Operand]  # stored in fp32


def find_coordinates(graph: Graph, outputs: Iterable[Operand]) -> Fp32:
    """`outputs` are those that serve as coordinates beyond this graph."""
    found = _from_integers(graph)
    needs = defaultdict(lambda: _Need.NOTHING, dict.fromkeys(outputs, _Need.ARITHMETIC))
    for y in _decoded_outputs(graph, found.operands):
        needs[y] = max(needs[y], _Need.STORAGE)
    for node in reversed(graph.nodes):
        need = max(needs[y] for y in node.outputs)
        if any(source.op_type == "AffineGrid" for source in node.sources):
            need = _Need.ARITHMETIC
        if node.op.matrix_inputs and (need is _Need.ARITHMETIC or (need and _moves_points(node))):
            found.nodes.add(node)
        found.operands.update(y for y in node.outputs if needs[y] or node in found.nodes)
        for x, own in [*_uses(node), *((x, need) for x in _origins(node))]:
            needs[x] = max(needs[x], own)
    return found


def _functions(node: Node) -> set[str]:
    terms = node.op.expression if isinstance(node.op, Elementwise) else ()
    return {term.function for term in terms if isinstance(term, Call)}


def _uses(node: Node) -> Iterator[tuple[Operand, _Need]]:
    """The inputs that the node itself takes as positions, or ranks."""
    op, inputs = node.op, node.inputs
    if isinstance(op, Gather | Scatter | RoiAlign):
        yield inputs[1], _Need.ARITHMETIC
    elif isinstance(op, Suppress):
        yield inputs[0], _Need.ARITHMETIC
        yield inputs[1], _Need.STORAGE
    elif isinstance(op, ArgReduce | Sort):  # fp16 would make ties
        yield inputs[0], _Need.STORAGE
    elif isinstance(op, Elementwise) and _QUANTIZERS.isdisjoint(functions := _functions(node)):
        floats = [x for x in inputs if is_float(x.dtype)]
        if node.output.dtype.kind in "iu" and node.output.dtype.itemsize > 1:
            yield from ((x, _Need.ARITHMETIC) for x in floats)
        elif functions & _PERIODIC:
            yield from ((x, _Need.STORAGE) for x in floats)


def _origins(node: Node) -> list[Operand]:
    """The inputs whose rounding errors move a position that the node makes."""
    if node.op.matrix_inputs and not _moves_points(node):
        return []
    if isinstance(node.op, ArgReduce | Sort | Suppress) or _functions(node) & _QUANTIZERS:
        return []
    return [x for x in node.inputs if x.dtype.kind != "b"]


def _moves_points(gemm: Node) -> bool:
    """Whether it transforms or blends points, as opposed to being a layer of the network."""
    x, w = gemm.inputs[:2]
    if not isinstance(gemm.op, MatMul | Conv) or not is_float(x.dtype):
        return False
    gives_points = isinstance(gemm.op, MatMul) and w.shape[-1] <= _POINT_SIZE
    blends = gives_points and (w.value is None or _in_pixels(w.value))
    return blends or x.shape[-1] <= _POINT_SIZE


def _in_pixels(constant: np.ndarray) -> bool:
    return is_float(constant.dtype) and bool((np.abs(constant) >= _PIXELS).any())


def _decoded_outputs(graph: Graph, from_integers: set[Operand]) -> set[Operand]:
    """Boxes and points that leave the model, and so are known only by how they are made."""
    tail, before_a_layer = [], set[Operand]()
    for node in reversed(graph.nodes):
        if not before_a_layer.isdisjoint(node.outputs):
            before_a_layer.update(node.inputs)
            continue
        tail.append(node)
        if node.op.matrix_inputs and not _decodes(node, from_integers):
            before_a_layer.update(node.inputs)
    decoded: set[Operand] = set()
    for node in reversed(tail):
        if _decodes(node, from_integers) or not decoded.isdisjoint(node.inputs):
            decoded.update(y for y in node.outputs if is_float(y.dtype))
    return decoded.intersection(graph.outputs.values())


def _decodes(node: Node, from_integers: set[Operand]) -> bool:
    """Whether it applies anchors, an image's size or a transform of points."""
    op, inputs = node.op, node.inputs
    holds_points = math.prod(node.outputs[0].shape[-1:]) <= _POINT_SIZE
    if isinstance(op, MatMul):
        return holds_points and _moves_points(node)
    if not isinstance(op, Elementwise):
        return False
    constants = [x.value for x in inputs if x.value is not None]
    constants += [np.asarray(x.value) for x in op.expression if isinstance(x, Literal)]
    # A bias varies along one axis, and a grid of anchors along several.
    is_grid = any(np.count_nonzero(np.subtract(x.shape, 1) * x.strides) > 1 for x in constants)
    pairs_points = holds_points and sum(not x.is_constant for x in inputs) > 1
    has_size = any(map(_in_pixels, constants)) or not from_integers.isdisjoint(inputs)
    return is_grid or pairs_points or has_size


def _from_integers(graph: Graph) -> Fp32:
    """Forwards: floats that are made of wide integers alone, and those with an offset added."""
    found = Fp32(set(), set())
    quantized: set[Operand] = set()
    pure: set[Operand] = set()
    for node in graph.nodes:
        op, functions = node.op, _functions(node)
        data = node.inputs[:1] if isinstance(op, Gather) else node.inputs
        data = tuple(x for x in data if not x.is_constant and x.dtype.kind != "b")
        integers = [x for x in data if not is_float(x.dtype)]
        if functions & _QUANTIZERS or any(x in quantized or x.dtype.itemsize < 4 for x in integers):
            if not isinstance(op, ArgReduce | Sort):
                quantized.update(y for y in node.outputs if y.dtype.kind in "iu")
            continue
        positions = [x for x in data if x in pure or x in integers]
        factors = node.inputs[: op.matrix_inputs]
        if not pure.isdisjoint(factors):
            found.nodes.add(node)
        passes = op.only_moves or functions or (node in found.nodes and _moves_points(node))
        floats = [y for y in node.outputs if is_float(y.dtype)]
        if passes and positions and len(positions) == len(data) and not functions & {"sin", "cos"}:
            pure.update(floats)
            found.operands.update(floats)
        elif (op.only_moves or functions & _SHIFTS) and not found.operands.isdisjoint(data):
            found.operands.update(floats)
    return found


# A segment is compiled before the statements after it become ops, so those are known by their op
# types alone, in lower case and without underscores. Each maps to the inputs that are positions.
_READERS = {
    re.compile("cast|range|affinegrid|sin|cos"): slice(None),
    re.compile("gridsample|(max)?roi.*|resize.*|upsample|(strided)?slice|gather.*"): slice(1, None),
    re.compile("nonmaxsuppression.*|tflitedetectionpostprocess|onehot"): slice(1),
    re.compile("scatter.*"): slice(1, 2),
    re.compile("deformconv"): slice(2, 3),
}
_ENDS = re.compile(
    r"shape|size|arg(max|min)|nonzero|(less|greater|equal).*|\w*(conv|attention|fullyconnected).*"
)
_GEMMS = re.compile(".*(matmul|gemm).*")


def coordinate_names(program: Program, outputs: Iterable[str] = ()) -> set[str]:
    """The tensors, in bodies too, of which some statement may make a position."""
    names = set(outputs)
    for statement in reversed(program.statements):
        kind = statement.source.op_type.lower().replace("_", "")
        for pattern, positions in _READERS.items():
            names.update(statement.inputs[positions] if pattern.fullmatch(kind) else ())
        if isinstance(statement, Computation | ControlFlow) and statement.bodies:
            for body in statement.bodies:
                names |= _through(body, statement, names)
        elif not names.isdisjoint(statement.outputs) and not _ends(kind, statement, program):
            names.update(statement.inputs)
        names.discard("")
    return names


def _ends(kind: str, statement: Statement, program: Program) -> bool:
    weights = [program.constants[x] for x in statement.inputs[1:2] if x in program.constants]
    is_layer = _GEMMS.fullmatch(kind) and any(w.size > _POINT_SIZE**2 for w in weights)
    return bool(is_layer or _ENDS.fullmatch(kind))


def _through(body: Program, caller: Statement, names: set[str]) -> set[str]:
    """A body's inputs and outputs match its caller's from the last one back."""
    takes, gives = [x.name for x in body.inputs], [y.name for y in body.outputs]
    returned = zip(reversed(gives), reversed(caller.outputs), strict=False)
    inside = coordinate_names(body, (y for y, outer in returned if outer in names))
    if isinstance(caller, ControlFlow):
        # What a loop's body gives, it takes in the next turn. Loop adds a counter in front.
        fed_back = zip(gives, takes[caller.source.op_type == "Loop" :], strict=False)
        if carried := {y for y, x in fed_back if x in inside} - inside:
            inside = coordinate_names(body, inside | carried)
    given = zip(reversed(takes), reversed(caller.inputs), strict=False)
    return inside | {outer for x, outer in given if x in inside}
