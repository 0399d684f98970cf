"""Permute, Concat and Pad."""

import math
from collections.abc import Iterator, Sequence

from gpurt.backends.gpu.codegen.scalars import compute_type, literal
from gpurt.backends.gpu.geometry import WORKGROUP_SIZE, merge_axes, widest_vector, workgroups_for
from gpurt.backends.gpu.launch import Argument, IndexMap, Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, Target, lowering, refusal
from gpurt.backends.gpu.lowerings.elementwise import map_launch
from gpurt.ir.dims import bound, same
from gpurt.ir.graph import Node
from gpurt.ir.types import FLOAT64, ceil_div
from gpurt.ops.movement import Concat, Pad, Permute
from gpurt.tensor.tensor import SubTensor, Tensor

_TILE = 64
_SMALLEST_TILED_SIDE = 8
_PIECES_PER_LAUNCH = 4
_PAD_RANK = 6


@lowering(Permute)
def permute(op: Permute, context: LoweringContext) -> Iterator[Variant]:
    (x,), (y,) = context.inputs, context.outputs
    if y.descriptor.zero_padded:
        yield Variant("widen", _widen(x, y))
        return
    if tiled := tiled_copy(x, y):
        yield Variant("tiled", tiled)
    yield Variant("copy", map_launch(y, None, x))


def tiled_copy(x: Tensor, y: Tensor) -> Launch | None:
    """For tensors that are contiguous along different axes."""
    y, x = merge_axes([y, x])
    read_axis, write_axis = x.descriptor.inner_axis, y.rank - 1
    if read_axis is None or read_axis == write_axis:
        return None
    reads, writes = y.shape[read_axis], y.shape[write_axis]
    if min(bound(reads), bound(writes)) < _SMALLEST_TILED_SIDE:
        return None
    others = [axis for axis in range(write_axis) if axis != read_axis]
    x, y = (
        x.transposed([*others, write_axis, read_axis]),
        y.transposed([*others, read_axis, write_axis]),
    )
    planes = range(len(others))
    tile = _TILE if x.dtype.itemsize <= 4 else _TILE // 2
    return Launch(
        "portable/permute.c",
        math.prod(y.shape[:-2]) * ceil_div(reads, tile) * ceil_div(writes, tile),
        WORKGROUP_SIZE,
        {
            "x": x,
            "y": y,
            "x_plane": IndexMap.over(x, planes),
            "y_plane": IndexMap.over(y, planes),
            "x_pitch": x.strides[-2],
            "y_pitch": y.strides[-2],
            "reads": reads,
            "writes": writes,
        },
        {"TILE": tile},
        widest_vector(x, y),
    )


def _widen(x: Tensor, y: Tensor) -> Launch:
    """For zeros round the last axis but one, and after the last."""
    *others, (before, _), (leading, _) = y.descriptor.padding or ()
    assert not leading
    assert not any(map(any, others))
    whole = y.with_padding()
    vector = widest_vector(whole)
    return Launch(
        "portable/widen.c",
        workgroups_for(whole.size // vector),
        WORKGROUP_SIZE,
        {
            "x": x,
            "y": whole,
            "x_start": IndexMap.over(x, range(x.rank - 2)),
            "x_pixel": x.strides[-2],
            "vectors": whole.size // vector,
            "width": x.shape[-2],
            "padded_width": whole.shape[-2],
            "before": before,
        },
        {"DEPTH": x.shape[-1], "PADDED_DEPTH": whole.shape[-1]},
        vector,
    )


@lowering(Concat)
def concat(op: Concat, context: LoweringContext) -> Iterator[Variant]:
    origins = op.origins([x.shape for x in context.inputs])
    slots = [
        SubTensor(context.outputs[0], at, x.shape)
        for x, at in zip(context.inputs, origins, strict=True)
    ]
    pairs = [
        (x, slot) for x, slot in zip(context.inputs, slots, strict=True) if not x.aliases(slot)
    ]
    launches, pieces = [], []
    for x, slot in pairs:
        if tiled := tiled_copy(x, slot):
            launches.append(tiled)
        else:
            pieces.append(merge_axes([slot, x]))
    for first in range(0, len(pieces), _PIECES_PER_LAUNCH):
        launches.append(_copy_pieces(pieces[first : first + _PIECES_PER_LAUNCH]))
    yield Variant("concat", *launches)


def _copy_pieces(pieces: Sequence[Sequence[Tensor]]) -> Launch:
    vector = widest_vector(*(slot for slot, _ in pieces))
    arguments: dict[str, Argument] = {}
    end = 0
    for position in range(_PIECES_PER_LAUNCH):
        if position < len(pieces):
            slot, x = pieces[position]
            arguments |= {f"from{position}": x, f"to{position}": slot}
            end += slot.size // vector
        width = pieces[position][0].shape[-1] // vector if position < len(pieces) else 1
        arguments |= {f"end{position}": end, f"width{position}": width}
    return Launch(
        "portable/concat.c", workgroups_for(end), WORKGROUP_SIZE, arguments, vector=vector
    )


@refusal(Pad)
def too_many_axes(op: Pad, node: Node, target: Target) -> str | None:
    return f"it pads at most {_PAD_RANK} axes" if len(op.pads) > _PAD_RANK else None


@lowering(Pad)
def pad(op: Pad, context: LoweringContext) -> Iterator[Variant]:
    order = context.outputs[0].descriptor.order
    added = _PAD_RANK - len(order)
    x, y = (
        tensor.transposed(order).reshaped((1,) * added + tuple(tensor.shape[i] for i in order))
        for tensor in (*context.inputs, *context.outputs)
    )
    pads = [(0, 0)] * added + [op.pads[axis] for axis in order]
    fill = op.fill.value.view(y.dtype) if op.fill.dtype == FLOAT64 else op.fill.value
    vector = widest_vector(y) if all(same(pad, 0) for pad in pads[-1]) else 1
    arguments: dict[str, Argument] = {"x": x, "y": y, "vectors": y.size // vector}
    arguments |= {f"before{axis}": before for axis, (before, _) in enumerate(pads)}
    defines: dict[str, int | str] = {
        "MODE": op.mode.upper(),
        "FILL": literal(fill, compute_type(y.dtype)),
    }
    workgroups = workgroups_for(y.size // vector)
    launch = Launch("portable/pad.c", workgroups, WORKGROUP_SIZE, arguments, defines, vector)
    yield Variant("pad", launch)
