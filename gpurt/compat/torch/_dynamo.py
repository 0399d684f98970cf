"""The backend that `torch.compile(..., backend="gpurt")` finds through its entry point."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import UnspecializedNNModuleVariable
from torch.nn.modules.dropout import _DropoutNd

from gpurt.compat.torch._graph import CompiledGraph, check_options
from gpurt.errors import InputError
from gpurt.frontends.torch import require_exporter
from gpurt.frontends.torch.graphs import FlatGraph
from gpurt.frontends.torch.tracing import refuse_training

_REFUSED = {"max_shapes": "Dynamo names the inputs, so use gpurt.compat.torch.compile for it"}


def backend(
    module: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """The work waits for the first call: Dynamo would wrap an error here, or fall back to eager."""
    placeholders = module.graph.find_nodes(op="placeholder")
    graph = FlatGraph(
        module,
        [x.name for x in placeholders],
        frozenset(i for i, x in enumerate(examples) if _is_weight(x)),
        frozenset(i for i, x in enumerate(placeholders) if _is_float(x)),
    )
    training, compiled = (
        [type(x) for x in _traced_modules() if _is_training(x)],
        list[CompiledGraph](),
    )

    def run(*arguments: Any) -> Any:
        if not compiled:
            refuse_training(training)
            require_exporter()
            if mode is not None:
                raise InputError(f"mode={mode!r} is Inductor's; give gpurt's Session `options`")
            check_options(options or {}, _REFUSED)
            compiled.append(CompiledGraph(graph, arguments, options or {}))
        return compiled[0](arguments)

    return run


def _is_training(module: torch.nn.Module) -> bool:
    """A helper with no weights, such as a global nn.ReLU, is out of the reach of `.eval()`."""
    has_weights = any(True for _ in itertools.chain(module.parameters(), module.buffers()))
    return module.training and (has_weights or isinstance(module, _DropoutNd))


def _is_weight(x: object) -> bool:
    """Dynamo marks the tensors that it finds in modules."""
    return isinstance(x, torch.nn.Parameter) or hasattr(x, "_dynamo_static_input_type")


def _is_float(placeholder: fx.Node) -> bool:
    is_number = placeholder.meta["grapharg"].pass_arg_as_tensor
    return bool(is_number and placeholder.meta["example_value"].is_floating_point())


def _traced_modules() -> list[torch.nn.Module]:
    """Dynamo is told to trace again when one changes its mode, even if the graph does not ask."""
    modules = []
    for variable in InstructionTranslator.current_tx().output.side_effects.id_to_variable.values():
        if variable.source and isinstance(variable, UnspecializedNNModuleVariable):
            flag = AttrSource(variable.source, "training")
            install_guard(flag.make_guard(GuardBuilder.CONSTANT_MATCH))
            modules.append(variable.value)
    return modules
