"""Attention on CUDA's tensor cores."""

from collections.abc import Iterator

from gpurt.backends.base import StorageFormat
from gpurt.backends.gpu.gemm.chunks import CHUNK_BYTES, Element, chunked_format, in_chunks
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.geometry import widest_vector
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, Target, input_format, lowering
from gpurt.backends.gpu.lowerings.attention import attention_arguments, attention_defines
from gpurt.backends.gpu.lowerings.decode_attention import decodes
from gpurt.backends.gpu.nvidia.tensor_cores import element_of, mma_defines
from gpurt.ir.dims import bound
from gpurt.ir.graph import Node
from gpurt.ir.types import ceil_div, round_up
from gpurt.ops.attention import Attention
from gpurt.tensor.descriptor import Descriptor

_SMALLEST_HEAD = 16  # a narrower one cannot fill an instruction, so rounding would buy no speed
_LARGEST_HEAD = 256
_MOST_SUMS = 128  # in a thread's registers, of scores and outputs together


# M counts queries and N keys, and K is always the whole head. See kernels/cuda/attention.cu.
_SINGLE = Tile(16, 128, 0, 16, 32, stages=3)
_SHORT = Tile(32, 128, 0, 16, 64, stages=3)
_SQUARE = Tile(64, 64, 0, 16, 64)
_TALL = Tile(128, 32, 0, 32, 32, stages=3)
_LONG = Tile(128, 64, 0, 32, 64)
_ONE_WAVE = Tile(96, 128, 0, 16, 64)
_LONG_KEYS = 512
_LEAN = Tile(32, 32, 0, 16, 32)  # for large heads, which leave no shared memory for the others


def _shared_bytes(tile: Tile, keys: int, key_size: int, value_size: int, itemsize: int) -> int:
    key_pitch = round_up(key_size * itemsize, 2 * CHUNK_BYTES) + CHUNK_BYTES
    value_pitch = round_up(value_size, 16) * itemsize + CHUNK_BYTES
    staged = min(tile.stages * tile.n, round_up(keys, tile.n))
    partials = 4 * (tile.n // tile.sub_n) * tile.m * (round_up(value_size, 16) + 10)
    return max(tile.m * key_pitch + staged * (key_pitch + value_pitch), partials)


def _tiles(all_heads: int, queries: int, keys: int, units: int) -> tuple[Tile, ...]:
    """The best first. Taller tiles read the keys less often, if there are enough to go round."""
    blocks_per_unit = all_heads * ceil_div(queries, 16) / units
    if queries <= _SINGLE.m:
        return (_SINGLE, _SHORT, _LEAN, _SQUARE, _TALL)
    if queries <= _SHORT.m or blocks_per_unit <= 2:
        return (_SHORT, _SINGLE, _SQUARE, _LEAN, _TALL)
    if keys >= _LONG_KEYS and queries > _SQUARE.m:
        if 0.7 * units <= all_heads * ceil_div(queries, _ONE_WAVE.m) <= units:
            return (_ONE_WAVE, _LONG, _SQUARE, _TALL, _SHORT, _LEAN)
        if blocks_per_unit > 5:
            return (_LONG, _SQUARE, _TALL, _SHORT, _LEAN, _SINGLE)
    if queries <= _SQUARE.m or blocks_per_unit <= 12:
        return (_SQUARE, _TALL, _SHORT, _LEAN, _SINGLE)
    return (_TALL, _SQUARE, _SHORT, _LEAN, _SINGLE)


def attention_element(op: Attention, node: Node, target: Target) -> Element | None:
    head = max(x.shape[3] for x in node.inputs[:3])
    fits = op.scale > 0 and _SMALLEST_HEAD <= head <= _LARGEST_HEAD
    return element_of(op, node, target) if fits else None


@input_format(Attention)
def attention_format(
    op: Attention, node: Node, position: int, given: Descriptor, target: Target
) -> StorageFormat | None:
    element = attention_element(op, node, target)
    if element is None or position > 2 or decodes(node) or in_chunks(given, element):
        return None
    return chunked_format(given.shape, element)


@lowering(Attention, priority=20)
def flash_attention(op: Attention, context: LoweringContext) -> Iterator[Variant]:
    element = attention_element(op, context.node, context.target)
    if element is None or not all(in_chunks(x.descriptor, element) for x in context.inputs[:3]):
        return
    (batch, queries, heads, value_size), k = context.outputs[0].shape, context.inputs[1]
    sizes = bound(batch * heads), bound(queries), bound(k.shape[2])
    for tile in _tiles(*sizes, context.device.compute_units):
        shared_bytes = _shared_bytes(
            tile, bound(k.shape[2]), k.shape[3], value_size, element.dtype.itemsize
        )
        too_many_sums = tile.sub_m > 16 and tile.sub_m * (tile.sub_n + value_size) / 32 > _MOST_SUMS
        if too_many_sums or shared_bytes > context.device.shared_bytes:
            continue
        launch = Launch(
            "cuda/attention.cu",
            batch * heads * ceil_div(queries, tile.m),
            32 * tile.parts,
            attention_arguments(op, context),
            {
                "WARPS_M": tile.m // tile.sub_m,
                "M_BLOCKS": tile.sub_m // 16,
                "WARPS_N": tile.n // tile.sub_n,
                "WARP_KEYS": tile.sub_n,
                "STAGES": tile.stages,
                **attention_defines(op, context),
                **mma_defines(element),
            },
            widest_vector(context.outputs[0]),
            shared_bytes,
        )
        name = f"mma {tile.m}x{tile.n}"
        yield Variant(name, launch)
