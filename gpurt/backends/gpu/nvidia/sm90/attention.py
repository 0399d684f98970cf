"""Attention in fp16 or bf16 through Hopper's wgmma."""

from collections.abc import Iterator
from typing import NamedTuple

from gpurt.backends.gpu.gemm.chunks import Element, in_chunks
from gpurt.backends.gpu.geometry import widest_vector
from gpurt.backends.gpu.launch import Launch, TensorMap, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.lowerings.attention import attention_arguments, attention_defines
from gpurt.backends.gpu.nvidia.sm80.attention import attention_element
from gpurt.backends.gpu.nvidia.sm90.tiles import shared_bytes_each, spread_out
from gpurt.backends.gpu.nvidia.tensor_cores import has_wgmma, wgmma_defines
from gpurt.ir.dims import bound, minimum
from gpurt.ir.types import ceil_div, is_narrow_float
from gpurt.ops.attention import Attention
from gpurt.tensor.tensor import Tensor

_BOX = 64  # rows and columns
_BOX_ROW_BYTES = 128
_BARRIER_BYTES = 16
_MOST_STAGES = 16
_KEYS_PER_MICROSECOND = 80  # for one box of queries


class Team(NamedTuple):
    """See kernels/cuda/wgmma_attention.cu."""

    warpgroups: int
    resident: int  # how many workgroups fit on a unit, by their registers


# By the boxes that a head is wide. Two warpgroups share their keys; one has room for a mask.
_SHARING = {1: Team(2, 2), 2: Team(2, 1)}
_SINGLE = {1: Team(1, 3), 2: Team(1, 2)}


@lowering(Attention, priority=30)
def wgmma_attention(op: Attention, context: LoweringContext) -> Iterator[Variant]:
    element, factors = attention_element(op, context.node, context.target), context.inputs[:3]
    if not has_wgmma(context.device) or element is None or not is_narrow_float(element.dtype):
        return
    steps = (
        s for x in factors for size, s in zip(x.shape, x.strides, strict=True) if bound(size) > 1
    )
    if not all(in_chunks(x.descriptor, element) for x in factors) or any(
        step <= 0 for step in steps
    ):
        return
    batch, queries, heads, _ = context.outputs[0].shape
    parts = ceil_div(max(x.shape[3] for x in factors), _BOX)
    boxes_per_unit = bound(batch * heads * ceil_div(queries, _BOX)) / context.device.compute_units
    # With few queries, cuda/attention.cu fills the device by dividing the keys too.
    if parts not in _SINGLE or bound(queries) <= _BOX // 2 or boxes_per_unit < 1 / 4:
        return
    teams = (_SINGLE[parts], _SHARING[parts])
    for team in sorted(teams, key=lambda team: _relative_time(context, team)):
        launch = _launch(op, context, element, team, parts)
        yield Variant(f"wgmma {team.warpgroups * _BOX}x{_BOX}", launch)


def _jobs_and_workgroups(context: LoweringContext, team: Team) -> tuple[int, int]:
    batch, queries, heads, _ = context.outputs[0].shape
    jobs = batch * heads * ceil_div(queries, team.warpgroups * _BOX)
    return jobs, minimum(jobs, context.device.compute_units * team.resident)


def _relative_time(context: LoweringContext, team: Team) -> float:
    """The boxes of queries on the busiest unit, times what each costs."""
    jobs, workgroups = map(bound, _jobs_and_workgroups(context, team))
    per_unit = ceil_div(jobs, workgroups) * ceil_div(workgroups, context.device.compute_units)
    boxes = per_unit * team.warpgroups
    q, _, _, *masks = context.inputs
    if team.warpgroups > 1:
        return boxes * (2 if masks and team.resident > 1 else 1)  # a mask overflows its registers
    # It loads twice as many keys, and TMA is slow on rows that straddle its sectors. But
    # within one round, workgroups of their own drift apart, and fill each other's waits.
    return boxes * (2 if q.shape[3] % 16 else 1.1 if jobs > workgroups else 0.98)


def _launch(
    op: Attention, context: LoweringContext, element: Element, team: Team, parts: int
) -> Launch:
    batch, (_, workgroups) = context.outputs[0].shape[0], _jobs_and_workgroups(context, team)
    room = shared_bytes_each(context.device, team.resident)
    stage_bytes = parts * _BOX * _BOX_ROW_BYTES + _BARRIER_BYTES
    query_stages = 2 * team.warpgroups
    stages = min(room // stage_bytes - query_stages, _MOST_STAGES)
    rows = {"q": team.warpgroups * _BOX, "k": _BOX, "v": _BOX}
    maps = {
        name: TensorMap(x, rows[name], _BOX_ROW_BYTES, None)
        for name, x in zip(rows, context.inputs, strict=False)
    }
    arguments = attention_arguments(op, context)
    microseconds = bound(context.inputs[1].shape[2]) / _KEYS_PER_MICROSECOND
    pairs = {
        f"{name.upper()}_HAS_PAIRS": isinstance(x, Tensor) and x.descriptor.holds_vectors(2)
        for name, x in arguments.items()
        if name in ("mask", "kept")
    }
    return Launch(
        "cuda/wgmma_attention.cu",
        workgroups,
        128 * team.warpgroups + 32,
        {**arguments, **maps, "batch": batch},
        {
            **attention_defines(op, context),
            **wgmma_defines(element),
            "WARPGROUPS": team.warpgroups,
            "RESIDENT_WORKGROUPS": team.resident,
            **pairs,
            "PARTS": parts,
            "STAGES": stages,
        },
        min(widest_vector(context.outputs[0]), 4),
        (query_stages + stages) * stage_bytes,
        spread_out(workgroups, microseconds, context.device),
    )
