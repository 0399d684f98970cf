"""Runs a flat graph on Sessions: one for each set of weights that it is called with."""

import inspect
import logging
import operator
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import torch

from gpurt.backends.registry import absence
from gpurt.compat.torch._tensors import OnHost, tensor_runner
from gpurt.compat.torch._watch import Watch
from gpurt.compat.torch._words import identities_at
from gpurt.errors import InputError, UnsupportedError
from gpurt.frontends.torch.effects import divide
from gpurt.frontends.torch.export import export, input_positions
from gpurt.frontends.torch.graphs import FlatGraph
from gpurt.frontends.torch.tracing import Guards
from gpurt.runtime.feeds import suggestion
from gpurt.runtime.session import Session

log = logging.getLogger("gpurt")

_MOST_EXPORTS = 8  # that are kept for one set of weights
MOST_SHAPES = 4096


def check_options(options: Mapping[str, Any], refused: Mapping[str, str]) -> None:
    """`refused` has Session's options that do not apply, each with the reason."""
    refused = {"state": "keep the state in the module's arguments", **refused}
    known = [name for name in inspect.signature(Session).parameters if name != "model"]
    for name in options:
        if name in refused:
            raise InputError(f"the option {name!r} does not apply here; {refused[name]}")
        if name not in known:
            raise InputError(f"there is no option {name!r}{suggestion(name, known)}")


def _picker(positions: Iterable[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    own = sorted(positions)
    start = own[0] if own else 0
    is_run = own == list(range(start, start + len(own)))
    return operator.itemgetter(*([slice(start, start + len(own))] if is_run else own))


class StaleGraphError(Exception):
    """A weight has changed, perhaps in its type, so the module must be traced again."""


class _NoBackward(torch.autograd.Function):
    """Without it a backward pass would leave the model's gradients out, and say nothing."""

    @staticmethod
    def forward(context: Any, anchor: torch.Tensor, outputs: list[torch.Tensor]) -> Any:
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> NoReturn:
        raise UnsupportedError(
            "gpurt runs inference only, so there is no backward pass through a compiled model; "
            "call it under torch.no_grad(), or detach its outputs"
        )


class _Instance:
    """The exports for one set of weights."""

    def __init__(self, weights: Sequence[torch.Tensor], forget: Callable[[Any], object]) -> None:
        self.watch = Watch(weights) if weights else None
        self.alive = [weakref.ref(x, forget) for x in weights]
        self.exports: list[tuple[Hashable, Guards, OnHost]] = []
        self.by_shapes: dict[Hashable, OnHost] = {}


class CompiledGraph:
    """Its caller sees to it that the arguments have the types and shapes that were traced."""

    def __init__(
        self,
        graph: FlatGraph,
        arguments: Sequence[Any],
        options: Mapping[str, Any],
        is_guarded: bool = True,
    ) -> None:
        """If it `is_guarded`, as by Dynamo, it never meets another grad mode or type of weight."""
        self._is_guarded = is_guarded
        self._graph, self._options = graph, options
        self._division = division = divide(graph, arguments)
        positions = input_positions(graph, division)
        self._weights = _picker(graph.weights - division.written)
        self._identities = identities_at(graph.weights - division.written)
        self._inputs, self._floats = _picker(positions), _picker(graph.floats)
        self._varies = any(
            graph.open_axes(i) or not torch.is_tensor(arguments[i]) for i in positions
        ) or bool(graph.floats)
        self._permuted = [
            (i, tuple(map(y.order.index, range(len(y.order)))))
            for i, y in enumerate(division.computed)
            if list(y.order) != sorted(y.order)
        ]
        self._differentiable = [
            i
            for i, y in enumerate(division.computed)
            if y.requires_grad or (not is_guarded and y.dtype.is_floating_point)
        ]
        self._anchor = torch.empty(0, device="cpu", requires_grad=True)
        self._instances: dict[Hashable, _Instance] = {}
        self._lock = threading.Lock()

    def __call__(self, arguments: tuple[Any, ...]) -> Any:
        division, outputs = self._division, []
        if division.written:
            self._refuse_overlap(arguments)
        if division.computed:
            outputs = self.runner(arguments)(self._inputs(arguments))
        if self._differentiable and torch.is_grad_enabled() and self._needs_gradients(arguments):
            marked = _NoBackward.apply(self._anchor, [outputs[i] for i in self._differentiable])
            for i, y in zip(self._differentiable, marked, strict=True):
                outputs[i] = y
        for i, axes in self._permuted:
            outputs[i] = outputs[i].permute(axes)
        return division.tail(arguments, outputs)

    def _needs_gradients(self, arguments: tuple[Any, ...]) -> bool:
        return self._is_guarded or any(x.requires_grad for x in arguments)

    def runner(self, arguments: tuple[Any, ...]) -> OnHost:
        shapes = self._varies and self._shapes(arguments)
        instance = self._instances.get(key := self._identities(arguments))
        watch = instance.watch if instance else None
        if watch and not watch.is_untouched() and watch.finds_change(self._weights(arguments)):
            if not self._is_guarded:
                raise StaleGraphError
            log.warning("The model's weights have changed, so it is compiled again")
            self._instances.pop(key, None)
            instance = None
        if instance and (runner := instance.by_shapes.get(shapes)):
            return runner
        with self._lock:
            if not (instance := self._instances.get(key)):
                instance = _Instance(self._weights(arguments), self._forgetting(key))
                self._instances[key] = instance
            if len(instance.by_shapes) >= MOST_SHAPES:
                instance.by_shapes.clear()
            instance.by_shapes[shapes] = runner = self._exported(instance, arguments)
            return runner

    def _forgetting(self, key: Hashable) -> Callable[[Any], object]:
        """A model that is deleted frees its Sessions, and its weights' ids may be used again."""
        own = weakref.ref(self)
        return lambda _: (graph := own()) and graph._instances.pop(key, None)

    def _shapes(self, arguments: tuple[Any, ...]) -> Hashable:
        sizes = [getattr(x, "shape", x) for x in self._inputs(arguments)]
        return *sizes, self._float_values(arguments)

    def _float_values(self, arguments: tuple[Any, ...]) -> tuple[str, ...]:
        """As text, since a NaN differs from itself, and -0.0 equals 0.0."""
        return tuple(x.item().hex() for x in self._floats(arguments))

    def _exported(self, instance: _Instance, arguments: tuple[Any, ...]) -> OnHost:
        inputs, floats = self._inputs(arguments), self._float_values(arguments)
        for own_floats, guards, runner in instance.exports:
            if own_floats == floats and guards.admit(inputs):
                return runner
        if instance.exports:
            log.warning("The model is compiled again, for another float argument or other sizes")
        program, guards = export(self._graph, self._division, arguments)
        tensors = [x for x in (*inputs, *arguments) if isinstance(x, torch.Tensor)]
        device = next((x.device for x in tensors if x.is_cuda), None)
        options = dict(self._options)
        if device and device.index and options.get("backends") is None and not absence("cuda"):
            options["backends"] = [f"cuda:{device.index}", "cpu"]
        runner = tensor_runner(Session(program, **options), self._division.computed, device)
        if len(instance.exports) == _MOST_EXPORTS:
            del instance.exports[0]
            instance.by_shapes.clear()
        instance.exports.append((floats, guards, runner))
        return runner

    def _refuse_overlap(self, arguments: tuple[Any, ...]) -> None:
        memories = [x.untyped_storage() if torch.is_tensor(x) else None for x in arguments]
        for i in self._division.written:
            for j, other in enumerate(memories):
                if other is memories[i] and j != i and _overlap(arguments[i], arguments[j]):
                    raise InputError(
                        f"the model writes to {self._graph.names[i]!r}, which shares its memory "
                        f"with {self._graph.names[j]!r}; clone one of them"
                    )


def _overlap(*pair: torch.Tensor) -> bool:
    starts = [x.storage_offset() * x.itemsize for x in pair]
    lasts = [sum((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True)) for x in pair]
    ends = [
        start + (last + 1) * x.itemsize for start, last, x in zip(starts, lasts, pair, strict=True)
    ]
    return all(x.numel() for x in pair) and max(starts) < min(ends)
