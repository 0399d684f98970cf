"""Recurrent cells with their weights in registers: kernels/cuda/recurrent.cu."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.chunks import Element
from gpurt.backends.gpu.launch import Argument, Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering, packed
from gpurt.backends.gpu.lowerings.recurrent import at_step, cell_defines
from gpurt.backends.gpu.nvidia.tensor_cores import REGISTERS, has_mma, has_wgmma, mma_defines
from gpurt.ir.dims import bound, maximum, minimum
from gpurt.ir.types import FLOAT32, NARROW_FLOATS, DType, ceil_div, float_limits, round_up
from gpurt.ops.recurrent import Recurrent
from gpurt.tensor.tensor import Tensor

_SEQUENCES = 8  # of a workgroup
_FEWEST_UNITS, _SHARED_BYTES = 16, 47 << 10
_BOUNDED = {"sigmoid", "tanh", "hardsigmoid", "softsign"}  # so the state fits any narrow float
_OTHER_REGISTERS = 88  # a thread's, beside the weights
_MOST_VARIANTS = 4


class _Split(NamedTuple):
    slices: int  # workgroups that share out the units
    unit_warps: int
    k_parts: int
    pairs: int  # of instructions, in a warp's part of the hidden state

    @property
    def threads(self) -> int:
        return 32 * self.unit_warps * self.k_parts


def _splits(units: int, gates: int, slices: int) -> Iterator[_Split]:
    """Those whose weights fit the registers, and whose state fits shared memory."""
    groups = ceil_div(units, 8)
    unit_warps = ceil_div(groups, slices)
    for k_parts in (1, 2, 4, 8):
        split = _Split(ceil_div(groups, unit_warps), unit_warps, k_parts, 0)
        pairs = ceil_div(split.slices * unit_warps, 4 * k_parts)
        room = min(REGISTERS // round_up(split.threads, 128), 255) - _OTHER_REGISTERS
        blocks = ceil_div(gates, 2)
        shared = 1024 * (k_parts * pairs + 1) + 512 * k_parts * unit_warps * blocks
        if 8 * pairs * blocks <= room and k_parts <= 2 * pairs and shared <= _SHARED_BYTES:
            yield split._replace(pairs=pairs)


def _whole_sequences(units: int, gates: int, batch: int, device: Capabilities) -> list[_Split]:
    """The best first: a warp for each of a multiprocessor's schedulers, if the device has room."""
    most = 16 if has_wgmma(device) else 8 if device.sm >= 90 else 1
    found = {
        x for slices in (1, 2, 4, 8, 16) if slices <= most for x in _splits(units, gates, slices)
    }

    def cycles(split: _Split) -> float:
        waves = ceil_div(2 * split.slices * ceil_div(batch, _SEQUENCES), device.compute_units)
        turns = ceil_div(split.unit_warps, 4)
        multiplying = 14 * split.pairs * ceil_div(split.threads, 128)
        exchange = (split.slices > 1) * (300 + 10 * split.slices) + (split.k_parts > 1) * 200
        return waves * (200 + 50 * turns + multiplying + exchange)

    return sorted(found, key=lambda split: (cycles(split), split))[:_MOST_VARIANTS]


def _fragments(weights: np.ndarray, dtype: DType, split: _Split) -> np.ndarray:
    """As threads load them, two to a word. Both factors count K in one order of their own."""
    gates, units, _ = weights.shape
    groups, depth = split.slices * split.unit_warps, 32 * split.k_parts * split.pairs
    padded = np.zeros((round_up(gates, 2), 8 * groups, depth), dtype)
    padded[:gates, :units, :units] = weights
    # Block, gate; group, unit; pair, thread of a unit, instruction, its half, element.
    parts = padded.reshape(-1, 2, groups, 8, depth // 32, 4, 2, 2, 2)
    return (
        np.ascontiguousarray(parts.transpose(2, 4, 6, 0, 3, 5, 7, 1, 8)).reshape(-1).view(FLOAT32)
    )


def _factor_type(op: Recurrent, context: LoweringContext) -> DType | None:
    """None if the cell is not for tensor cores."""
    w, precision = context.inputs[1], context.target.options.precision
    if not has_mma(context.device) or context.node.keeps_fp32 or precision not in NARROW_FLOATS:
        return None
    bounded = all(activation.name in _BOUNDED for activation in op.activations)
    if op.resets_first or not bounded or w.value is None or w.dtype != FLOAT32:
        return None
    dtype, sized = NARROW_FLOATS[precision], w.shape[-1] >= _FEWEST_UNITS
    return dtype if sized and np.abs(w.value).max() <= float(float_limits(dtype).max) else None


@lowering(Recurrent, priority=20)
def mma_recurrent(op: Recurrent, context: LoweringContext) -> Iterator[Variant]:
    if (dtype := _factor_type(op, context)) is None:
        return
    projected, w, extra, *first = context.inputs
    steps, batch, gates, units = projected.shape

    def launch(split: _Split, step: int, count: int, is_run: int = 1) -> Launch:
        shares, *histories = (_from_step(x, step) for x in (projected, *context.outputs))
        states = [at_step(x, step - 1) for x in context.outputs] if step else first
        arguments: dict[str, Argument] = {"projected": shares, "extra": extra, "steps": count}
        arguments |= {"w": packed(w, _fragments, dtype, split), "batch": batch, "units": units}
        arguments.update(zip(("h", "c"), states, strict=False))
        arguments.update(zip(("all_h", "all_c"), histories, strict=False))
        names = ("SLICES", "UNIT_WARPS", "K_PARTS", "PAIRS")
        defines = cell_defines(op, quick=True) | mma_defines(Element(dtype, dtype))
        defines |= {**dict(zip(names, split, strict=True)), "RESIDENT_WORKGROUPS": 1}
        if split.slices > 1 and split in resident:
            defines["CLUSTER"] = split.slices
        workgroups = split.slices * ceil_div(batch, _SEQUENCES) * is_run
        return Launch("cuda/recurrent.cu", workgroups, split.threads, arguments, defines)

    resident = _whole_sequences(int(units), gates, bound(batch), context.device)
    for split in resident:
        yield Variant("mma resident {}x{}x{}".format(*split), launch(split, 0, steps))
    # Otherwise each step loads the weights again, and many workgroups make that quick.
    finest = list(_splits(int(units), gates, ceil_div(int(units), 16)))[-1:]
    for split in (split for split in finest if split not in resident):
        runs = ((step, minimum(maximum(steps - step, 0), 1)) for step in range(bound(steps)))
        yield Variant("mma steps", *(launch(split, step, 1, is_run) for step, is_run in runs))


def _from_step(sequence: Tensor, step: int) -> Tensor:
    own = at_step(sequence, step)
    return own.reshaped((1, *own.shape)) if step else sequence
