"""The attention of one query, split-K over a cluster: kernels/cuda/decode_attention.cu."""

from collections.abc import Iterator

from gpurt.backends.gpu.gemm.chunks import in_chunks
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.lowerings.attention import attention_arguments, attention_defines
from gpurt.backends.gpu.lowerings.decode_attention import decodes
from gpurt.backends.gpu.nvidia.sm80.attention import attention_element
from gpurt.backends.gpu.nvidia.tensor_cores import mma_defines
from gpurt.ir.dims import bound
from gpurt.ir.types import ceil_div
from gpurt.ops.attention import Attention

_WARPS = 8
_MOST_ROWS = 8  # query heads, in the upper half of mma.sync's rows
_HELD_ELEMENTS = 256  # of a key, times the blocks in flight, that a warp's registers hold


@lowering(Attention, priority=50)
def mma_decode_attention(op: Attention, context: LoweringContext) -> Iterator[Variant]:
    device, (q, k, v) = context.device, context.inputs[:3]
    element = attention_element(op, context.node, context.target)
    if device.sm < 90 or element is None or element.dtype.itemsize != 2:
        return
    if not decodes(context.node) or not all(in_chunks(x.descriptor, element) for x in (q, k, v)):
        return
    (batch, heads, _, _), size = q.shape, int(k.shape[3])
    rows = max(n for n in range(1, _MOST_ROWS + 1) if heads // k.shape[1] % n == 0)
    clusters, shared_bytes = batch * heads // rows, rows * (16 * size + 4 * _WARPS * (size + 2))
    if size % 8 or shared_bytes + 16 > device.shared_bytes:
        return
    split = next((n for n in (8, 4) if n * bound(clusters) <= device.compute_units), 2)
    blocks = ceil_div(bound(k.shape[2]), 16 * _WARPS * split)
    launch = Launch(
        "cuda/decode_attention.cu",
        clusters * split,
        32 * _WARPS,
        attention_arguments(op, context),
        {
            **attention_defines(op, context),
            **mma_defines(element),
            "SIZE": size,
            "ROWS": rows,
            "DEPTH": min(ceil_div(_HELD_ELEMENTS, max(size, 64)), blocks),
            "CLUSTER": split,
            "RESIDENT_WORKGROUPS": 1,
        },
        shared_bytes=shared_bytes,
    )
    yield Variant("mma split-K decode", launch)
