"""Attention on cooperative matrices: kernels/matrix_units/attention.c."""

from collections.abc import Iterator

from gpurt.backends.base import StorageFormat
from gpurt.backends.gpu.device import Capabilities, CooperativeMatrix
from gpurt.backends.gpu.gemm.chunks import CHUNK_BYTES, Element, chunked_format, in_chunks
from gpurt.backends.gpu.gemm.cooperative import cooperative_element, fragment_defines
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.geometry import widest_vector
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, Target, input_format, lowering
from gpurt.backends.gpu.lowerings.attention import attention_arguments, attention_defines
from gpurt.backends.gpu.lowerings.decode_attention import decodes
from gpurt.ir.dims import bound
from gpurt.ir.graph import Node
from gpurt.ir.types import ceil_div, round_up
from gpurt.ops.attention import Attention
from gpurt.tensor.descriptor import Descriptor

_SMALLEST_HEAD, _LARGEST_HEAD = 16, 256
_MOST_SUMS = 160  # in a thread's registers, of scores and outputs together
_SUBGROUPS = 4
# Threads to a query, and keys at a time.
_TALL, _WIDE, _LEAN, _LEANEST = (1, 32), (2, 64), (2, 32), (4, 64)


def _element(op: Attention, node: Node, target: Target) -> Element | None:
    sizes = [x.shape[3] for x in node.inputs[:3]]
    fits = all(_SMALLEST_HEAD <= size <= _LARGEST_HEAD and size % 8 == 0 for size in sizes)
    return cooperative_element(op, node, target) if fits and op.scale > 0 else None


def _shared_bytes(tile: Tile, fragment: CooperativeMatrix, key_size: int, value_size: int) -> int:
    pitch = (round_up(key_size, fragment.k) + round_up(value_size, fragment.n)) // 8 | 1
    return CHUNK_BYTES * (tile.stages * tile.n * pitch + tile.m * (tile.n // 4 + 1)) + 4 * tile.m


def _tiles(
    device: Capabilities, all_heads: int, queries: int, key_size: int, value_size: int
) -> Iterator[Tile]:
    """The best first. M counts queries and N keys."""
    fragment = device.cooperative_matrix
    assert fragment is not None
    lanes, shapes = fragment.lanes, [_TALL, _LEAN, _WIDE, _LEANEST]
    # Taller tiles read the keys less often, if there are enough to go round. With few tiles,
    # only wider ones hide the wait for the keys.
    if all_heads * ceil_div(queries, _SUBGROUPS * lanes) < 2 * device.compute_units:
        shapes = [_WIDE, _LEAN, _TALL, _LEANEST]
    elif queries <= _SUBGROUPS * lanes:
        shapes = [_LEAN, _TALL, _WIDE, _LEANEST]
    for share, keys in shapes if device.is_gpu else [(1, 2 * fragment.k)]:
        own = max(lanes // share, fragment.m)
        sums = own * (max(key_size, value_size) + keys) // lanes
        if own > lanes or sums > _MOST_SUMS or _SUBGROUPS * lanes > device.max_workgroup_size:
            continue
        for stages in (2, 1):
            tile = Tile(_SUBGROUPS * own, keys, 0, own, keys, stages=stages)
            if _shared_bytes(tile, fragment, key_size, value_size) <= device.static_shared_bytes:
                yield tile
                break


@input_format(Attention)
def cooperative_attention_format(
    op: Attention, node: Node, position: int, given: Descriptor, target: Target
) -> StorageFormat | None:
    element = _element(op, node, target)
    if element is None or position > 2 or decodes(node) or in_chunks(given, element):
        return None
    return chunked_format(given.shape, element)


@lowering(Attention, priority=10)
def cooperative_attention(op: Attention, context: LoweringContext) -> Iterator[Variant]:
    device, element = context.device, _element(op, context.node, context.target)
    fragment, (y,) = device.cooperative_matrix, context.outputs
    if not (
        fragment and element and all(in_chunks(x.descriptor, element) for x in context.inputs[:3])
    ):
        return
    batch, queries, heads, _ = y.shape
    sizes = [int(x.shape[3]) for x in context.inputs[1:3]]
    for tile in dict.fromkeys(_tiles(device, bound(batch * heads), bound(queries), *sizes)):
        launch = Launch(
            "matrix_units/attention.c",
            batch * heads * ceil_div(queries, tile.m),
            tile.parts * fragment.lanes,
            attention_arguments(op, context),
            {
                "SUB_M": tile.sub_m,
                "KEYS": tile.n,
                "STAGES": tile.stages,
                **attention_defines(op, context),
                **fragment_defines(fragment, element.dtype),
            },
            widest_vector(y),
        )
        yield Variant(f"cooperative {tile.m}x{tile.n}", launch)
