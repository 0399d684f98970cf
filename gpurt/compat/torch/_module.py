"""A module that is compiled whole, without Dynamo."""

import gc
import logging
import threading
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from gpurt.compat.torch._graph import MOST_SHAPES, CompiledGraph, StaleGraphError
from gpurt.compat.torch._words import dict_versions, identities
from gpurt.frontends.torch.modules import Call, TracedModule, call_of, open_axes, trace_module

log = logging.getLogger("gpurt")

_TABLES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")


class _Attributes:
    """Notices any attribute, weight, submodule or hook that is replaced, added or removed."""

    def __init__(self, module: torch.nn.Module) -> None:
        own = [vars(x) for x in module.modules()]
        self._tables = (*own, *(attributes[name] for attributes in own for name in _TABLES))
        self._read_versions = dict_versions(self._tables)
        self._versions = self._read_versions and self._read_versions().tobytes()
        self._held = self._values()

    def _values(self) -> tuple[Any, ...]:
        return tuple(gc.get_referents(*self._tables))  # several times as fast as iterating

    def have_changed(self) -> bool:
        versions = self._read_versions and self._read_versions().tobytes()
        if versions and versions == self._versions:
            return False
        if identities(self._values()) != identities(self._held):
            return True
        self._versions = versions
        return False


class _Trace(NamedTuple):
    module: TracedModule
    graph: CompiledGraph
    shapes: list[torch.Size]  # that it was made at
    open_axes: list[set[int]]


class CompiledModule:
    """Call it as the module, which is its `module`."""

    def __init__(self, module: torch.nn.Module, example: Call, options: Mapping[str, Any]) -> None:
        self.module, self._options, self._lock = module, options, threading.RLock()
        self._marked = _kind_of(*example), open_axes(module, example, options.get("max_shapes"))
        self._forget()
        self._prepared(example)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if self._attributes.have_changed():
            self._start_again()
        try:
            return self._call(args, keywords)
        except StaleGraphError:
            self._start_again()
        return self._call(args, keywords)

    def _call(self, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
        if keywords or not all(map(torch.is_tensor, args)):
            call = call_of(args, keywords)
            kind, tensors = _kind_of(*call), call.tensors
        else:  # flattening would double the cost of the call
            kind, tensors = _kind_of(args, None), list(args)
        if (trace := self._by_shapes.get(key := (kind, *[x.shape for x in tensors]))) is None:
            trace = self._prepared(call_of(args, keywords))
            if len(self._by_shapes) >= MOST_SHAPES:
                self._by_shapes.clear()
            self._by_shapes[key] = trace
        traced, graph, _, _ = trace
        results = graph((*traced.weights, *tensors))
        return results[0] if traced.result_spec is None else traced.result_spec.unflatten(results)

    def _start_again(self) -> None:
        log.warning("The module has changed, so it is compiled again")
        self._forget()

    def _forget(self) -> None:
        with self._lock:
            self._traces: dict[Hashable, list[_Trace]] = {}
            self._by_shapes: dict[Hashable, _Trace] = {}
            self._attributes = _Attributes(self.module)

    def _prepared(self, call: Call) -> _Trace:
        kind, tensors = _kind_of(*call), call.tensors
        with self._lock:
            traces = self._traces.setdefault(kind, [])
            trace = next((x for x in traces if x.module.guards.admit(tensors)), None)
            if trace is None:
                traces.append(trace := self._traced(call, traces[-1] if traces else None))
            return trace

    def _traced(self, call: Call, last: _Trace | None) -> _Trace:
        """An axis that has had two sizes is left open from then on."""
        shapes, (kind, marked) = [x.shape for x in call.tensors], self._marked
        axes = marked if kind == _kind_of(*call) else [set[int]() for _ in shapes]
        if last:
            axes = [
                own | {axis for axis, n in enumerate(shape) if n != before[axis]}
                for own, shape, before in zip(last.open_axes, shapes, last.shapes, strict=True)
            ]
        traced = trace_module(self.module, call, axes)
        self._attributes = _Attributes(self.module)
        options = dict(self._options)
        if any(self._traces.values()):
            log.warning("The module is compiled again, for inputs of another kind or shape")
            options.pop("max_shapes", None)  # the example's trace serves those
        arguments = (*traced.weights, *call.tensors)
        graph = CompiledGraph(traced.graph, arguments, options, is_guarded=False)
        graph.runner(arguments)
        return _Trace(traced, graph, shapes, axes)


def _kind_of(leaves: Sequence[Any], spec: object) -> tuple[object, ...]:
    """All that a trace depends on, but for the sizes."""
    own = [
        (x.dtype, x.device, x.ndim) if isinstance(x, torch.Tensor) else (type(x), repr(x))
        for x in leaves
    ]
    devices = ("cpu", "cuda") if torch._C._is_any_autocast_enabled() else ()
    casts = [torch.is_autocast_enabled(x) and torch.get_autocast_dtype(x) for x in devices]
    return spec, *casts, *own
