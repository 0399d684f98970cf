"""Recurrent cells: a launch for each step, which the whole device shares."""

import math
from collections.abc import Iterator

from gpurt.backends.gpu.codegen.scalars import literal
from gpurt.backends.gpu.geometry import workgroups_for
from gpurt.backends.gpu.launch import Argument, Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.ir.dims import bound, maximum, minimum
from gpurt.ops.recurrent import GATES, Recurrent
from gpurt.tensor.descriptor import Descriptor
from gpurt.tensor.tensor import Tensor, TensorView

_WORKGROUP_SIZE = 128
_TEAM = 32


def at_step(sequence: Tensor, step: int) -> Tensor:
    """It may lie past the end of a sequence that is shorter than its bound."""
    whole = sequence.descriptor
    offset = whole.offset + step * whole.strides[0]
    return TensorView(
        sequence.root, Descriptor(whole.dtype, whole.shape[1:], whole.strides[1:], offset)
    )


def cell_defines(op: Recurrent, quick: bool = False) -> dict[str, int | str]:
    """For kernels/portable/cells.h. The `quick` functions are good enough beside narrow factors."""
    defines: dict[str, int | str] = {
        "CELL": op.cell.upper(),
        "GATES": GATES[op.cell],
        "CLIP": literal(op.clip, "float"),
        "IS_CLIPPED": op.clip < math.inf,
        "COUPLES_GATES": op.couples_gates,
    }
    for role, (name, alpha, beta) in enumerate(op.activations):
        is_quick = quick and name in ("sigmoid", "tanh")
        defines[f"ACTIVATE{role}"] = f"gate_quick_{name}" if is_quick else f"gate_{name}"
        defines[f"ALPHA{role}"] = literal(alpha, "float")
        defines[f"BETA{role}"] = literal(beta, "float")
    return defines


@lowering(Recurrent)
def recurrent(op: Recurrent, context: LoweringContext) -> Iterator[Variant]:
    projected, w, extra, *states = context.inputs
    steps, batch, _, units = projected.shape
    team = _TEAM if context.device.is_gpu else 1
    defines = cell_defines(op) | {"TEAM": team, "TEAM_IS_ADJACENT": True}

    def launch(arguments: dict[str, Argument], is_run: int, only_reset: bool = False) -> Launch:
        return Launch(
            "portable/recurrent.c",
            workgroups_for(batch * units * team, _WORKGROUP_SIZE) * is_run,
            _WORKGROUP_SIZE,
            {"w": w, "extra": extra, "batch": batch, "units": units, **arguments},
            defines | {"RESETS_FIRST": op.resets_first, "ONLY_RESET": only_reset},
        )

    scratch = [context.scratch(context.outputs[0].dtype, (batch, units))] if op.resets_first else []
    launches = []
    for step in range(bound(steps)):
        is_run = minimum(maximum(steps - step, 0), 1)
        given: dict[str, Argument] = {"projected": at_step(projected, step)}
        given.update(zip(("h", "c"), states, strict=False))
        if op.resets_first:
            launches.append(launch(given | {"next_h": scratch[0]}, is_run, only_reset=True))
            given["reset_h"] = scratch[0]
        states = [at_step(history, step) for history in context.outputs]
        given.update(zip(("next_h", "next_c"), states, strict=False))
        launches.append(launch(given, is_run))
    yield Variant("steps", *launches, scratch=scratch)
