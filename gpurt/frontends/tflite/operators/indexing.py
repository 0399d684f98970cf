"""Operators that read or write by index."""

from gpurt.frontends.tflite.operator import TfliteNode, operator
from gpurt.frontends.tflite.operators.quantization import parameters
from gpurt.frontends.tflite.operators.shapes import unsqueezed
from gpurt.ir.dims import minimum, same
from gpurt.ir.graph import Operand
from gpurt.ir.types import INT8, INT32, UINT8
from gpurt.ops import indexing
from gpurt.ops.builder import Builder
from gpurt.ops.checks import normalize_axis, require
from gpurt.ops.quantized import dequantize
from gpurt.ops.ranges import positions


@operator("GATHER", data_input=None)
def gather(b: Builder, node: TfliteNode) -> Operand:
    batch_axes = node.option("batch_dims", 0)
    batch_axes += node[1].rank if batch_axes < 0 else 0
    return indexing.gather(b, node[0], node[1], node.option("axis", 0), batch_axes)


@operator("GATHER_ND", data_input=None)
def gather_nd(b: Builder, node: TfliteNode) -> Operand:
    return indexing.gather_nd(b, node[0], node[1])


@operator("EMBEDDING_LOOKUP", data_input=None)
def embedding_lookup(b: Builder, node: TfliteNode) -> Operand:
    """A quantised table stays so in memory; only the rows that are read become floats."""
    ids, table, quantization = node[0], node[1], node.quantization(1)
    rows = indexing.gather(b, table, ids, 0)
    if quantization is None or node.output_dtype.kind != "f":
        return rows
    if table.dtype == UINT8:  # older converters stored symmetric weights under this type
        rows = b.cast(rows, INT8)
    scales, _ = parameters(b, quantization, table)
    per_row = scales.rank == table.rank
    return dequantize(b, rows, indexing.gather(b, scales, ids, 0) if per_row else scales, 0)


@operator("ONE_HOT", data_input=None)
def one_hot(b: Builder, node: TfliteNode) -> Operand:
    (depth,), rank = node.integers(b, 1, 1), node[0].rank + 1
    require(depth >= 0, f"the depth cannot be {depth}")
    axis = normalize_axis(node.option("axis"), rank)
    classes = positions(b, depth, axis - rank, node[0].dtype)
    return b.call("where", b.call("equal", unsqueezed(b, node[0], axis), classes), node[2], node[3])


@operator("REVERSE_SEQUENCE", data_input=None)
def reverse_sequence(b: Builder, node: TfliteNode) -> Operand:
    x = node[0]
    time, batch = (normalize_axis(node.option(n, 0), x.rank) for n in ("seq_dim", "batch_dim"))
    lengths = b.reshape(b.cast(node[1], INT32), (x.shape[batch], *(1,) * (x.rank - 1 - batch)))
    steps = positions(b, x.shape[time], time - x.rank)
    mirrored = b.call("sub", b.call("sub", lengths, 1), steps)
    sources = b.call("where", b.call("less", steps, lengths), mirrored, steps)
    return indexing.gather_elements(b, x, b.broadcast(sources, x.shape), time)


@operator("MATRIX_DIAG", "MATRIX_SET_DIAG", data_input=None)
def matrix_diagonal(b: Builder, node: TfliteNode) -> Operand:
    diagonal = node[1] if node.type == "MATRIX_SET_DIAG" else node[0]
    require(diagonal.rank and node[0].rank - diagonal.rank == len(node.all) - 1, "bad ranks")
    length = diagonal.shape[-1]
    others = (
        node[0] if node.type == "MATRIX_SET_DIAG" else b.full((length, length), 0, diagonal.dtype)
    )
    rows, columns = others.shape[-2:]
    require(length == minimum(rows, columns), f"{diagonal!r} is not the diagonal of {others!r}")
    line = b.pad(diagonal, [(0, 0)] * (diagonal.rank - 1) + [(0, columns - length)])
    on_diagonal = b.call("equal", positions(b, rows, -2), positions(b, columns))
    return b.call("where", on_diagonal, unsqueezed(b, line, -2), others)


@operator("DYNAMIC_UPDATE_SLICE", data_input=None)
def dynamic_update_slice(b: Builder, node: TfliteNode) -> Operand:
    """The starts stay on the device, so that a decoder's every step shares one plan."""
    x, update, starts = node[0], node.ranked(1, node[0].rank), b.reshape(node[2], (node[0].rank,))
    inside = b.constant(True)
    for axis, (whole, part) in enumerate(zip(x.shape, update.shape, strict=True)):
        require(0 < part <= whole, f"{update!r} does not fit in {x!r}")
        if not same(part, whole):
            start = b.cast(
                b.clip(b.slice(starts, {0: range(axis, axis + 1)}), 0, whole - part), INT32
            )
            offsets = b.call("sub", positions(b, whole), start)
            within = b.clip(offsets, 0, part - 1)
            hit = b.reshape(b.call("equal", offsets, within), (whole, *(1,) * (x.rank - 1 - axis)))
            inside = b.call("bit_and", inside, hit)
            update = indexing.gather(b, update, within, axis) if part > 1 else update
    return b.call("where", inside, update, x)
