"""The computed part of a flat graph becomes a Program, with the weights as its constants."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import fx

from gpurt.errors import UnsupportedError
from gpurt.frontends.onnx.importer import import_model
from gpurt.frontends.onnx.storage import Storage
from gpurt.frontends.torch.effects import SET_GRAD_MODE, Division
from gpurt.frontends.torch.fast_paths import SPELLED_OUT
from gpurt.frontends.torch.graphs import Evaluator, FlatGraph
from gpurt.frontends.torch.node_names import optimize_and_name
from gpurt.frontends.torch.tracing import Guards, exporting, traced
from gpurt.ir.types import DType
from gpurt.ops.program import Program


class Exported(NamedTuple):
    program: Program
    guards: Guards  # of the inputs


def input_positions(graph: FlatGraph, division: Division) -> list[int]:
    """The arguments that a run passes. A weight that the graph changes is among them."""
    known = (graph.weights - division.written).union(graph.floats, graph.sizes)
    return [i for i, x in enumerate(graph.placeholders) if i not in known]


def export(graph: FlatGraph, division: Division, arguments: Sequence[Any]) -> Exported:
    positions = input_positions(graph, division)
    types = [getattr(arguments[i], "dtype", torch.int64) for i in positions]
    if any(x.is_complex for x in (*types, *(y.dtype for y in division.computed))):
        raise UnsupportedError("a complex tensor cannot enter or leave; use torch.view_as_real")
    output_names = _output_names(graph, division)
    with exporting():
        program = traced(
            _Core(graph, division, arguments),
            [arguments[i] for i in positions],
            [graph.open_axes(i) for i in positions],
        )
        converted = torch.onnx.export(
            program,
            input_names=[graph.names[i] for i in positions],
            output_names=output_names,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
        assert converted is not None
        optimize_and_name(converted)
        guards = Guards(program, len(positions))
        model, weights = _without_weights(converted.model)
    return Exported(import_model(model, weights), guards)


class _Tracer(Evaluator):
    def run_node(self, node: fx.Node) -> Any:
        return None if node.target is SET_GRAD_MODE else super().run_node(node)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        return super().call_function(SPELLED_OUT.get(target, target), args, kwargs)


class _Core(torch.nn.Module):
    def __init__(self, graph: FlatGraph, division: Division, arguments: Sequence[Any]) -> None:
        super().__init__()
        known = [x.item() if i in graph.floats else x for i, x in enumerate(arguments)]
        self.what: Callable[[], Any] = lambda: (graph, division, known)  # out of the tracer's sight
        for position in graph.weights - division.written:
            # The exporter copies those of a GPU, and would keep the host's as they are.
            weight = arguments[position].detach()
            own = weight.clone() if weight.is_cpu or weight.is_inference() else weight
            self.register_buffer(graph.placeholders[position].name, own)

    def forward(self, inputs: tuple[Any, ...]) -> tuple[torch.Tensor, ...]:
        graph, division, arguments = self.what()
        given = [
            self._buffers.get(x.name, own)
            for x, own in zip(graph.placeholders, arguments, strict=True)
        ]
        for position, x in zip(input_positions(graph, division), inputs, strict=True):
            given[position] = x.clone() if position in division.written else x
        for position, (tensor, axis) in graph.sizes.items():
            given[position] = given[tensor].shape[axis]
        tracer = _Tracer(graph)
        with fx.traceback.preserve_node_meta():
            tracer.run(*given, enable_io_processing=False)
        return tuple(tracer.env[y.node].permute(y.order) for y in division.computed)


def _output_names(graph: FlatGraph, division: Division) -> list[str]:
    results = graph.module.graph.output_node().args[0]
    assert isinstance(results, Sequence)
    named = dict(zip(results, graph.output_names, strict=False))
    names = [named.get(y.node, "") for y in division.computed]
    return [
        name if name[:1].isalpha() and name not in graph.names else f"output.{i}"
        for i, name in enumerate(names)
    ]


class _Weights(Storage):
    """Arrays that stay out of the protobuf, which would copy them and holds only 2 GB."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(None)
        self._arrays = arrays

    def read(self, tensor: onnx.TensorProto, plain: DType | None) -> np.ndarray:
        if tensor.name in self._arrays:
            return self._arrays[tensor.name]
        return super().read(tensor, plain)


def _without_weights(model: Any) -> tuple[onnx.ModelProto, _Weights]:
    from onnxscript import ir

    values = dict(model.graph.initializers)
    arrays = {name: np.asarray(x.const_value.numpy(), order="C") for name, x in values.items()}
    model.graph.initializers.clear()
    proto = ir.to_proto(model)
    for name, x in values.items():
        proto.graph.initializer.add(name=name, data_type=int(x.dtype), dims=arrays[name].shape)
    return proto, _Weights(arrays)
