from dataclasses import replace

import numpy as np
import pytest

from gpurt import Graph, GraphBuilder, ModelError
from gpurt.ir.graph import Operand, ValueInfo, constant_operand
from gpurt.ir.verifier import verify


@pytest.fixture
def graph():
    b = GraphBuilder()
    x = b.input("x", (2, 3))
    b.elementwise("exp", x, name="unused")
    y = b.matmul(x, b.constant(np.ones((3, 5), np.float32)), name="product")
    return b.build({"y": b.softmax(y, name="last")})


def test_nodes_that_no_output_needs_are_dropped(graph):
    verify(graph)
    assert [node.name for node in graph.nodes] == ["product", "last"]


def test_a_node_knows_its_cost(graph):
    assert graph.nodes[0].flops == 2 * 2 * 3 * 5
    assert graph.nodes[0].nbytes == 4 * (6 + 15 + 10)


def test_a_constant_cannot_be_written():
    with pytest.raises(ValueError, match="read-only"):
        constant_operand("c", np.zeros(2)).value[0] = 1


@pytest.mark.parametrize(
    ("shape", "static"), [((1, 2), (1, 2)), ((), ()), (("n", 2), None), (None, None)]
)
def test_a_shape_is_static_only_if_every_size_is_a_number(shape, static):
    assert ValueInfo("x", np.dtype("f4"), shape).static_shape == static


def reshaped_output(node):
    return replace(node, outputs=(Operand("wrong", np.dtype("f4"), (5, 2)),))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda a, b: [b, a], "before anything computes it"),
        (lambda a, b: [a, a, b], "already has a value"),
        (lambda a, b: [a], "nothing computes the output 'y'"),
        (lambda a, b: [replace(a, sources=()), b], "lost its source"),
        (lambda a, b: [reshaped_output(a), b], "contradict its shape rule"),
    ],
)
def test_the_verifier_finds(graph, damage, message):
    with pytest.raises(ModelError, match=message):
        verify(Graph(graph.inputs, damage(*graph.nodes), graph.outputs))
