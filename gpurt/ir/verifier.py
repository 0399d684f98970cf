"""Checks that a graph is well formed. Tests run it after every pass."""

from gpurt.errors import ModelError
from gpurt.ir.graph import Graph


def verify(graph: Graph) -> None:
    defined = set(graph.inputs.values())
    for node in graph.nodes:
        if not node.sources:
            raise ModelError(f"a {node.op.name} node has lost its source nodes")
        for operand in node.inputs:
            if operand not in defined and not operand.is_constant:
                raise ModelError(f"{node.name} reads {operand!r} before anything computes it")
        if list(node.op.infer(*node.input_types)) != [operand.type for operand in node.outputs]:
            raise ModelError(f"the outputs of {node.name} contradict its shape rule")
        for operand in node.outputs:
            if operand in defined or operand.is_constant:
                raise ModelError(f"{node.name} writes {operand!r}, which already has a value")
            defined.add(operand)
    for name, operand in graph.outputs.items():
        if operand not in defined and not operand.is_constant:
            raise ModelError(f"nothing computes the output {name!r}")
