"""Describes the plans that a run goes through, as plain data."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpurt.compiler.layout.frontend import feature_axes, frontend_layouts
from gpurt.compiler.plan import Plan, Step
from gpurt.ir import polynomials as poly
from gpurt.ir.codecs import NCHW, NHWC, Codec
from gpurt.ir.dims import SizeClass, current
from gpurt.ir.graph import Operand
from gpurt.runtime.introspection import loaded_plans
from gpurt.runtime.session import Session
from gpurt.tensor.tensor import Tensor


def plans_of_run(session: Session, feeds: Mapping[str, Any]) -> list[Plan]:
    return list(dict.fromkeys(loaded.plan for loaded in loaded_plans(session, feeds)))


def describe(plans: Sequence[Plan]) -> dict[str, Any]:
    """Steps and roots are numbered through all the plans, which share each backend's arena."""
    steps: list[dict[str, Any]] = []
    roots: list[dict[str, Any]] = []
    buffers: dict[tuple[str, int], int] = {}
    for segment, plan in enumerate(plans):
        described = _Description(plan, len(steps), len(roots))
        steps += [described.step(step) | {"segment": segment} for step in plan.steps]
        roots += described.roots()
        for name, sizes in plan.memory.buffer_bytes.items():
            for index, size in enumerate(sizes):
                buffers[name, index] = max(size, buffers.get((name, index), 0))
    devices = {name: b.info.name for plan in plans for name, b in plan.backends.items()}
    return {
        "steps": steps,
        "roots": roots,
        "executors": [plan.executor for plan in plans],
        "backends": {
            name: {
                "device": device,
                "steps": sum(step["backend"] == name for step in steps),
                "arena_bytes": sum(size for (owner, _), size in buffers.items() if owner == name),
            }
            for name, device in devices.items()
        },
        "arena_bytes": sum(buffers.values()),
        "peak_live_bytes": max((plan.memory.peak_live_bytes for plan in plans), default=0),
        "size_classes": [_size_class(plan.size_class) for plan in plans],
    }


def _size_class(size_class: SizeClass) -> dict[str, Any]:
    return {
        "symbols": [
            {"name": name, "value": size_class.values[name], "low": low, "high": high}
            for name, (low, high) in size_class.bounds.items()
        ],
        "guards": [
            {"guard": str(guard), "node": node, "op_type": op_type}
            for guard, (node, op_type) in size_class.guards.items()
        ],
        "pins": [
            {"size": poly.text(size), "value": size_class.value(size), "node": node, "op_type": op}
            for size, (node, op) in size_class.pins.items()
        ],
        "obstacle": size_class.obstacle or None,
    }


class _Description:
    def __init__(self, plan: Plan, first_step: int, first_root: int) -> None:
        self._plan, self._first_step = plan, first_step
        self._frontends = frontend_layouts(plan.graph)
        used = (t.root for step in plan.steps for t in (*step.inputs, *step.outputs))
        ordered = dict.fromkeys([*(t.root for t in plan.inputs.values()), *used])
        ordered |= dict.fromkeys(plan.memory.addresses)
        in_arena = [root for root in ordered if root in plan.memory.addresses]
        self._numbers = {root: number for number, root in enumerate(in_arena, first_root)}

    def step(self, step: Step) -> dict[str, Any]:
        return {
            "name": step.name,
            "op": step.op,
            "nodes": step.source_names,
            "backend": step.backend.name,
            "reason": step.node.reason,
            "kernels": step.task.kernel_files,
            "variant": step.task.name,
            "after": sorted(self._first_step + i for i in step.after),
            "inputs": list(map(self._tensor, step.node.inputs, step.inputs)),
            "outputs": list(map(self._tensor, step.node.outputs, step.outputs)),
        }

    def roots(self) -> list[dict[str, Any]]:
        return [
            {"backend": root.backend, "bytes": root.nbytes}
            | self._plan.memory.addresses[root]._asdict()
            for root in self._numbers
        ]

    def _tensor(self, operand: Operand, tensor: Tensor) -> dict[str, Any]:
        frontend, descriptor = self._frontends.get(operand), current(tensor.descriptor)
        root = self._numbers.get(tensor.root)  # weights have none
        return {
            "name": operand.name,
            "dtype": str(tensor.dtype),
            "shape": descriptor.shape,
            "symbolic_shape": list(map(repr, tensor.shape)),
            "frontend_layout": frontend and frontend.name,
            "layout": self._layout(tensor, feature_axes(operand, frontend)),
            "strides": descriptor.strides,
            "offset": descriptor.offset,
            "padding": descriptor.padding,
            "root": root,
            "sub_tensor": root is not None and tensor.size < tensor.root.size,
        }

    def _layout(self, tensor: Tensor, axes: tuple[int, ...] | None) -> str:
        """Unit axes let a feature fit both layouts; the backend's own is named then."""
        own: Codec = self._plan.backends[tensor.root.backend].feature_layout
        for codec in (own, NHWC, NCHW):
            if axes and tensor.descriptor.has_order(axes[i] for i in codec.decoding(tensor.rank)):
                return codec.name
        if tensor.descriptor.has_order(range(tensor.rank)):
            return "row-major"
        return f"axes {','.join(map(str, tensor.descriptor.order))}"
