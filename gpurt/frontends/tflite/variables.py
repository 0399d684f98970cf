"""Resource variables, which streaming models keep their history in, as plain variable tensors."""

from dataclasses import replace

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.tflite.model import ModelFile, Operator, Subgraph, Tensor
from gpurt.ops.checks import require

VARIABLE_OPERATORS = ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


def with_plain_variables(model: ModelFile, graph: Subgraph, is_body: bool) -> Subgraph:
    """Handles vanish. Reading and assigning become copies from and to a variable tensor."""
    uses_handles = any(op.type in VARIABLE_OPERATORS for op in graph.operators)
    if is_body and (uses_handles or any(x.is_variable for x in graph.tensors)):
        raise UnsupportedError("variables within a loop or a branch are not supported")
    handles, variables = _handles(graph), dict[str, Tensor]()
    operators = []
    for op in graph.operators:
        if op.type == "CALL_ONCE":
            index = op.options.get("init_subgraph_index", -1)
            require(0 <= index < len(model.subgraphs), "CALL_ONCE names no subgraph of the model")
            variables |= _initialised(model.subgraphs[index])
        elif op.type in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            name, value = _access(op, handles)
            unset = replace(value, data=None, scaled=None)
            variable = variables.setdefault(name, _variable(name, unset))
            if op.type == "READ_VARIABLE":
                operators.append(replace(op, inputs=(variable,)))
            else:
                operators.append(replace(op, inputs=(value,), outputs=(variable,)))
        elif op.type != "VAR_HANDLE":
            operators.append(op)
    return replace(graph, operators=operators)


def _handles(graph: Subgraph) -> dict[Tensor | None, str]:
    return {
        handle: f"variable {op.options.get('container') or ''} {op.options.get('shared_name')}"
        for op in graph.operators
        if op.type == "VAR_HANDLE"
        for handle in op.outputs
    }


def _access(op: Operator, handles: dict[Tensor | None, str]) -> tuple[str, Tensor]:
    """The variable's name, and the tensor that is read from it or assigned to it."""
    match (*op.inputs, *op.outputs):
        case (handle, Tensor() as value) if handle in handles:
            return handles[handle], value
    raise ModelError(f"{op.type} node {op.name!r} needs a VAR_HANDLE's handle and one value")


def _variable(name: str, like: Tensor) -> Tensor:
    return replace(like, index=-1, name=name, is_variable=True)


def _initialised(graph: Subgraph) -> dict[str, Tensor]:
    handles = _handles(graph)
    assigned = dict(_access(op, handles) for op in graph.operators if op.type == "ASSIGN_VARIABLE")
    computes = any(op.type not in ("VAR_HANDLE", "ASSIGN_VARIABLE") for op in graph.operators)
    if computes or any(value.data is None for value in assigned.values()):
        raise UnsupportedError("CALL_ONCE is supported only for giving variables constant values")
    return {name: _variable(name, value) for name, value in assigned.items()}
