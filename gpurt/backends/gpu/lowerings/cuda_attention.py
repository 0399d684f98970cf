"""Attention on CUDA's tensor cores."""

from collections.abc import Iterator
from typing import NamedTuple

from gpurt.backends.base import Form
from gpurt.backends.gpu.geometry import widest_vector
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import Site, Target, input_form, lowering
from gpurt.backends.gpu.lowerings.attention import attention_arguments, attention_defines
from gpurt.backends.gpu.lowerings.tensor_cores import (
    CHUNK_BYTES,
    Element,
    chunked_form,
    element_of,
    in_chunks,
)
from gpurt.ir.graph import Node
from gpurt.ir.types import ceil_div, round_up
from gpurt.ops.attention import Attention
from gpurt.tensor.descriptor import Descriptor

_SMALLEST_HEAD = 16  # a narrower one cannot fill an instruction, so rounding would buy no speed
_LARGEST_HEAD = 256
_MOST_SUMS = 128  # in a thread's registers, of scores and outputs together


class Tile(NamedTuple):
    """See kernels/cuda/attention.cu."""

    warps_m: int
    m_blocks: int
    warps_n: int
    warp_keys: int
    stages: int

    @property
    def queries(self) -> int:
        return 16 * self.warps_m * self.m_blocks

    def sums(self, value_size: int) -> int:
        return self.m_blocks * (self.warp_keys + value_size) // 2

    def shared_bytes(self, keys: int, key_size: int, value_size: int, itemsize: int) -> int:
        key_pitch = round_up(key_size * itemsize, 2 * CHUNK_BYTES) + CHUNK_BYTES
        value_pitch = round_up(value_size, 16) * itemsize + CHUNK_BYTES
        stage_keys = self.warps_n * self.warp_keys
        staged = min(self.stages * stage_keys, round_up(keys, stage_keys))
        shares = 4 * self.warps_n * self.queries * (round_up(value_size, 16) + 10)
        return max(self.queries * key_pitch + staged * (key_pitch + value_pitch), shares)


_SINGLE = Tile(1, 1, 4, 32, 3)
_SHORT = Tile(2, 1, 2, 64, 3)
_SQUARE = Tile(4, 1, 1, 64, 2)
_TALL = Tile(4, 2, 1, 32, 3)
_LEAN = Tile(2, 1, 1, 32, 2)  # for large heads, which leave no shared memory for the others


def _tiles(all_heads: int, queries: int, units: int) -> tuple[Tile, ...]:
    """The best first. Taller tiles read the keys less often, if there are enough to go round."""
    blocks_per_unit = all_heads * ceil_div(queries, 16) / units
    if queries <= _SINGLE.queries:
        return (_SINGLE, _SHORT, _LEAN, _SQUARE, _TALL)
    if queries <= _SHORT.queries or blocks_per_unit <= 2:
        return (_SHORT, _SINGLE, _SQUARE, _LEAN, _TALL)
    if queries <= _SQUARE.queries or blocks_per_unit <= 12:
        return (_SQUARE, _TALL, _SHORT, _LEAN, _SINGLE)
    return (_TALL, _SQUARE, _SHORT, _LEAN, _SINGLE)


def attention_element(op: Attention, node: Node, target: Target) -> Element | None:
    head = max(x.shape[3] for x in node.inputs[:3])
    fits = op.scale > 0 and _SMALLEST_HEAD <= head <= _LARGEST_HEAD
    return element_of(op, node, target) if fits else None


@input_form(Attention)
def attention_form(
    op: Attention, node: Node, position: int, given: Descriptor, target: Target
) -> Form | None:
    element = attention_element(op, node, target)
    if element is None or position > 2 or in_chunks(given, element):
        return None
    return chunked_form(given.shape, element)


@lowering(Attention, priority=20)
def flash_attention(op: Attention, site: Site) -> Iterator[Variant]:
    element = attention_element(op, site.node, site.target)
    if element is None or not all(in_chunks(x.descriptor, element) for x in site.inputs[:3]):
        return
    (batch, queries, heads, value_size), k = site.outputs[0].shape, site.inputs[1]
    for tile in _tiles(batch * heads, queries, site.device.compute_units):
        shared_bytes = tile.shared_bytes(k.shape[2], k.shape[3], value_size, element.dtype.itemsize)
        too_many_sums = tile.m_blocks > 1 and tile.sums(value_size) > _MOST_SUMS
        if too_many_sums or shared_bytes > site.device.shared_bytes:
            continue
        launch = Launch(
            "cuda/attention.cu",
            batch * heads * ceil_div(queries, tile.queries),
            32 * tile.warps_m * tile.warps_n,
            attention_arguments(op, site),
            {
                **{name.upper(): value for name, value in tile._asdict().items()},
                **attention_defines(op, site),
                **element.mma_defines,
            },
            widest_vector(site.outputs[0]),
            shared_bytes,
        )
        name = f"mma {tile.queries}x{tile.warps_n * tile.warp_keys}"
        yield Variant(name, launch)
