"""A module and its example inputs, as the Program and the feeds that the tools take."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from gpurt.errors import InputError
from gpurt.frontends.torch.effects import divide
from gpurt.frontends.torch.export import export, input_positions
from gpurt.frontends.torch.modules import example_call, open_axes, trace_module
from gpurt.ops.program import Program


def program_and_feeds(
    module: torch.nn.Module, inputs: object, max_shapes: Mapping[str, Sequence[int]] | None
) -> tuple[Program, dict[str, Any]]:
    call = example_call(inputs)
    graph, weights, _, _ = trace_module(
        module, call, open_axes(module, call, max_shapes), once=True
    )
    arguments = (*weights, *call.tensors)
    division = divide(graph, arguments)
    if not division.computed:
        raise InputError("the module computes nothing: it returns its inputs or views of them")
    feeds = {graph.names[i]: arguments[i].detach().cpu() for i in input_positions(graph, division)}
    return export(graph, division, arguments).program, feeds
