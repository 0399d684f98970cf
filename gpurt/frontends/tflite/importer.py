"""Turns a subgraph of a TFLite or Circle file into a Program."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.tflite import operators as operators  # registers them
from gpurt.frontends.tflite.model import ModelFile, Operator, Subgraph, Tensor
from gpurt.frontends.tflite.operator import LOWERINGS, TfliteNode, dtype_of, lowering_of
from gpurt.frontends.tflite.operators.spectra import TAKE_COMPLEX
from gpurt.frontends.tflite.variables import VARIABLE_OPERATORS, with_plain_variables
from gpurt.frontends.unknown_operators import refuse_unknown_operators
from gpurt.ir.graph import Operand, Source, ValueInfo, constant_operand
from gpurt.ir.limits import MAX_NESTING
from gpurt.ir.types import INT8, UINT64, DType
from gpurt.ops import control_flow
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.custom import registered
from gpurt.ops.program import Computation, Program, Statement, blamed_on

# How each becomes a statement, and the options that name its subgraphs.
_BODIES: dict[str, tuple[Callable[..., Statement], *tuple[str, ...]]] = {
    "IF": (control_flow.conditional, "then_subgraph_index", "else_subgraph_index"),
    "WHILE": (control_flow.while_loop, "cond_subgraph_index", "body_subgraph_index"),
    "STABLEHLO_COMPOSITE": (control_flow.function_call, "decomposition_subgraph_index"),
}
SUPPORTED = frozenset({*LOWERINGS.plain, *_BODIES, *VARIABLE_OPERATORS})


@dataclass(frozen=True)
class Imported:
    """In `program`, variables are constants: every run starts from their first values."""

    program: Program
    variables: dict[Tensor, str]  # the name of each one's last value


def import_subgraph(model: ModelFile, index: int = 0) -> Imported:
    return _Importer(model).subgraph(index, callers=())


def info_of(tensor: Tensor) -> ValueInfo:
    sizes = zip(tensor.shape, tensor.shape_signature, strict=True)
    shape = tuple(None if declared < 0 else size for size, declared in sizes)
    return ValueInfo(tensor.name, dtype_of(tensor), shape, tensor.quantization)


class _Importer:
    def __init__(self, model: ModelFile) -> None:
        self.model = model
        self.imported: dict[int, Imported] = {}

    def subgraph(self, index: int, callers: tuple[int, ...]) -> Imported:
        count = len(self.model.subgraphs)
        require(0 <= index < count, f"it refers to subgraph {index}, and the model has {count}")
        require(index not in callers, f"subgraph {index} calls itself")
        if len(callers) > MAX_NESTING:
            raise UnsupportedError(f"the subgraphs are nested more than {MAX_NESTING} deep")
        if index not in self.imported:
            graph = self.model.subgraphs[index]
            refuse_unknown_operators(
                _source(op)
                for op in graph.operators
                if not (op.type in SUPPORTED or registered(op.type))
            )
            graph = with_plain_variables(self.model, graph, is_body=bool(callers))
            self.imported[index] = self.program(graph, (*callers, index))
        return self.imported[index]

    def program(self, graph: Subgraph, callers: tuple[int, ...]) -> Imported:
        current = {x: x.name for x in graph.inputs}  # the name of each tensor's latest value
        constants: dict[str, Operand] = {}

        def read(tensor: Tensor) -> str:
            if tensor not in current:
                first = tensor.scaled or constant_operand(tensor.name, _first_value(tensor))
                constants[tensor.name] = first
                current[tensor] = tensor.name
            return current[tensor]

        def write(tensor: Tensor) -> str:
            if tensor.is_variable:
                read(tensor)
                current[tensor] = f"{tensor.name} after operator {len(statements)}"
            else:
                require(tensor not in current, f"the model defines {tensor.name!r} twice")
                current[tensor] = tensor.name
            return current[tensor]

        statements: list[Statement] = []
        feeding = _feeding_quantizers(graph)
        for op in graph.operators:
            with blamed_on(_source(op)):
                inputs = tuple("" if x is None else read(x) for x in op.inputs)
                updated = op.inputs if op.type in LOWERINGS.stateful else ()
                states = [x for x in updated if x is not None and x.is_variable]
                outputs = tuple(map(write, (*op.outputs, *states)))
                statements.append(self.statement(op, inputs, outputs, op in feeding, callers))
        results = [replace(info_of(y), name=read(y)) for y in graph.outputs]
        program = Program(list(map(info_of, graph.inputs)), results, constants, statements)
        return Imported(program, {x: name for x, name in current.items() if x.is_variable})

    def statement(
        self,
        op: Operator,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        feeds_quantizer: bool,
        callers: tuple[int, ...],
    ) -> Statement:
        node = TfliteNode(op, (), feeds_quantizer)
        require(op.outputs, "it has no output")
        if op.type not in _BODIES:
            return Computation(_source(op), inputs, outputs, functools.partial(_lower, node))
        make, *options = _BODIES[op.type]
        bodies = [self.subgraph(node.option(name), callers).program for name in options]
        given = len(inputs) - (op.type == "IF")
        fits = all(inputs) and all(len(body.inputs) == given for body in bodies)
        require(fits, f"its subgraphs do not take its {given} input(s)")
        require(len(bodies[-1].outputs) == len(outputs), "its subgraph gives other outputs")
        return make(_source(op), inputs, outputs, *bodies)


def _source(op: Operator) -> Source:
    return Source(op.name, op.type)


def _first_value(tensor: Tensor) -> np.ndarray:
    dtype = dtype_of(tensor)
    if tensor.data is not None:
        return tensor.data
    if not tensor.is_variable and 0 not in tensor.shape:
        raise ModelError(f"the model uses {tensor.name!r} before anything defines it")
    zero = tensor.quantization.zero_points[0] if tensor.quantization and dtype == INT8 else 0
    try:
        return np.broadcast_to(np.array(zero, dtype), tensor.shape)
    except (ValueError, OverflowError) as error:
        raise ModelError(f"the variable {tensor.name!r} cannot be made: {error}") from None


def _feeding_quantizers(graph: Subgraph) -> set[Operator]:
    """The operators whose results reach a QUANTIZE."""
    found: set[Operator] = set()
    feeding: set[Tensor | None] = set()
    for op in reversed(graph.operators):
        if op.type == "QUANTIZE" or not feeding.isdisjoint(op.outputs):
            found.add(op)
            feeding.update(op.inputs)
    return found


def _carrier(node: TfliteNode, tensor: Tensor) -> DType:
    """The type of the tensor's operand, if the node may have such a tensor."""
    is_pair = tensor.type_name == "COMPLEX64" and node.type in TAKE_COMPLEX
    return UINT64 if is_pair else dtype_of(tensor)


def _lower(template: TfliteNode, b: Builder, inputs: Sequence[Operand | None]) -> Sequence[Operand]:
    node = replace(template, inputs=inputs)
    for tensor in filter(None, node.operator.inputs):
        _carrier(node, tensor)
    result = lowering_of(node)(b, node)
    outputs, declared = [result] if isinstance(result, Operand) else result, node.operator.outputs
    require(
        len(outputs) >= len(declared), f"it gives {len(outputs)} output(s), not {len(declared)}"
    )
    for y, tensor in zip(outputs, declared, strict=False):
        require(y.dtype == _carrier(node, tensor), f"it gives {y.dtype}, and not {tensor.dtype}")
    return outputs
