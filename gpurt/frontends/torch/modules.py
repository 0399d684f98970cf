"""A module and its example inputs become a flat graph, of the kind that Dynamo gives a backend."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from gpurt.errors import InputError
from gpurt.frontends.torch.graphs import FlatGraph
from gpurt.frontends.torch.tracing import Axes, Guards, exporting, refuse_training, traced

_MARKS = ("_dynamo_dynamic_indices", "_dynamo_weak_dynamic_indices")
_DYNAMO = 'use torch.compile(module, backend="gpurt"), which can follow that'
_PLAIN = (int, float, str, type(None), torch.dtype, torch.device, torch.SymInt, torch.SymBool)


class Call(NamedTuple):
    """A call's arguments, flattened."""

    leaves: list[Any]
    spec: Any

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [x for x in self.leaves if isinstance(x, torch.Tensor)]


def call_of(args: Sequence[Any], keywords: Mapping[str, Any]) -> Call:
    return Call(*pytree.tree_flatten((tuple(args), dict(sorted(keywords.items())))))


def example_call(inputs: object) -> Call:
    """From a tensor, a tuple of arguments or a dict of keywords."""
    if isinstance(inputs, torch.Tensor):
        inputs = (inputs,)
    if isinstance(inputs, Mapping):
        return call_of((), inputs)
    if isinstance(inputs, tuple | list):
        return call_of(inputs, {})
    raise InputError(
        "a PyTorch module needs example inputs: a tensor, a tuple of arguments or a dict of "
        f"keywords, got {'none' if inputs is None else f'a {type(inputs).__name__}'}"
    )


def input_names(module: torch.nn.Module, call: Call) -> list[str]:
    """Each tensor goes by its parameter of `forward`, and its place within that."""
    args, keywords = pytree.tree_unflatten(call.leaves, call.spec)
    signature = inspect.signature(module.forward)
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        raise InputError(f"the inputs do not fit the module's forward: {error}") from None
    named = signature.bind_partial(*args).arguments | keywords
    return [_name(path) for path, x in pytree.tree_leaves_with_path(named) if torch.is_tensor(x)]


def _name(path: Any) -> str:
    return ".".join(pytree.keystr((key,)).strip("[].'") for key in path)


def open_axes(
    module: torch.nn.Module, call: Call, max_shapes: Mapping[str, Sequence[int]] | None
) -> list[set[int]]:
    """Those that `torch._dynamo.mark_dynamic` has marked, or that differ from their maximum."""
    found = []
    for name, x in zip(input_names(module, call), call.tensors, strict=True):
        marked = {axis for mark in _MARKS for axis in getattr(x, mark, ())}
        largest = max_shapes.get(name, ()) if isinstance(max_shapes, Mapping) else ()
        pairs = enumerate(zip(x.shape, largest, strict=False))
        found.append(own := marked | {axis for axis, (n, most) in pairs if n != most})
        if single := [axis for axis in own if x.shape[axis] < 2]:
            raise InputError(
                f"axis {single[0]} of {name!r} is to vary, so its example needs a size of 2 or "
                "more: PyTorch takes 0 and 1 as fixed"
            )
    return found


class _Flat(torch.nn.Module):
    """Takes and returns tuples. It notes the structure of the module's own result."""

    def __init__(self, module: torch.nn.Module, call: Call, results: list[Any]) -> None:
        super().__init__()
        self.module = module
        # Through closures, since the tracer restores a module's attributes.
        self.call: Callable[[], Call] = lambda: call
        self.note = results.append

    def forward(self, tensors: tuple[torch.Tensor, ...]) -> tuple[Any, ...]:
        given, (leaves, spec) = iter(tensors), self.call()
        own = [next(given) if isinstance(x, torch.Tensor) else x for x in leaves]
        args, keywords = pytree.tree_unflatten(own, spec)
        before = _plain_attributes(self.module)
        result = self.module(*args, **keywords)
        after = _plain_attributes(self.module)
        assigned = [name for name, x in before.items() if not _is_equal(x, after.get(name))]
        if not _are_same(pytree.tree_leaves((args, keywords)), own):
            raise InputError(f"the module changes a list or a dict that it is given; {_DYNAMO}")
        paths, spec = pytree.tree_flatten_with_path(result)
        _refuse_objects([y for _, y in paths], "returns")
        self.note((spec, [_name(path) for path, _ in paths], assigned))
        return tuple(y for _, y in paths)


def _plain_attributes(module: torch.nn.Module) -> dict[str, object]:
    return {
        f"{path}.{name}".lstrip("."): x
        for path, part in module.named_modules()
        for name, x in (vars(part) | part._buffers).items()
        if isinstance(x, torch.Tensor | int | float | None)
    }


def _is_equal(old: object, new: object) -> bool:
    return old is new or (isinstance(old, int | float) and type(new) is type(old) and old == new)


def _are_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def _refuse_objects(leaves: Sequence[Any], verb: str) -> None:
    for x in leaves:
        if not isinstance(x, (torch.Tensor, *_PLAIN)):
            raise InputError(
                f"the module {verb} a {type(x).__name__}, which is no tensor, plain value or "
                f"container of those; leave it out, or {_DYNAMO}"
            )


class TracedModule(NamedTuple):
    graph: FlatGraph  # takes the weights, then the call's tensors
    weights: list[torch.Tensor]
    guards: Guards
    result_spec: Any  # None for a single value


def trace_module(
    module: torch.nn.Module, call: Call, open_axes: Sequence[Axes], once: bool = False
) -> TracedModule:
    """If the graph is to run just `once`, the module may keep state in its attributes."""
    refuse_training([type(x) for x in module.modules() if x.training])
    _refuse_objects(call.leaves, "is given")
    names, results = input_names(module, call), list[Any]()
    flat = _Flat(module, call, results)
    is_inference = any(x.is_inference() for x in module.parameters())
    with exporting(), torch.inference_mode(is_inference), torch.no_grad():
        program = traced(flat, call.tensors, open_axes)
    held = dict(flat.named_parameters(remove_duplicate=False))
    held |= dict(flat.named_buffers(remove_duplicate=False))
    specs = program.graph_signature.input_specs
    targets = [str(spec.target) for spec in specs[: len(specs) - len(names)]]
    weights = [held[name] if name in held else program.constants[name] for name in targets]
    spec, output_names, assigned = results[-1]
    if assigned and not once:
        raise InputError(f"the module assigns to {assigned[0]!r} as it runs; {_DYNAMO}")
    graph = FlatGraph(
        program.graph_module,
        [*(name.removeprefix("module.") for name in targets), *names],
        frozenset(range(len(weights))),
        output_names=output_names,
    )
    return TracedModule(
        graph, weights, Guards(program, len(names)), None if spec.is_leaf() else spec
    )
