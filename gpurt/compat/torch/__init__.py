"""PyTorch modules on gpurt. See docs/guide/pytorch.md."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gpurt.errors import InputError
from gpurt.frontends.torch import is_module, require_exporter

if TYPE_CHECKING:
    import torch

__all__ = ["compile"]


def compile(
    module: "torch.nn.Module", example_inputs: Any, **session_options: Any
) -> Callable[..., Any]:
    """A function that takes and returns what `module` does, and runs it on a `gpurt.Session`.

    It compiles again when the module changes, or for inputs of another type or shape.

    Args:
        module: In eval mode.
        example_inputs: A tensor, a tuple of arguments or a dict of keywords.
        session_options: As for `Session`. Inputs go by the names of `forward`'s parameters.
    """
    require_exporter()
    if not is_module(module):
        raise InputError(f"module must be a torch.nn.Module, got a {type(module).__name__}")
    from gpurt.compat.torch._graph import check_options
    from gpurt.compat.torch._module import CompiledModule
    from gpurt.frontends.torch.modules import example_call

    check_options(session_options, {})
    return CompiledModule(module, example_call(example_inputs), session_options)
