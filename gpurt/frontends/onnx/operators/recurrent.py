"""RNN, GRU and LSTM."""

import math
from typing import cast

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.frontends.onnx.operator import OnnxNode, operator
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ir.types import FLOAT32
from gpurt.ops import indexing, ranges
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.recurrent import GATES, Activation, Cell, Recurrent

_BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_USUAL_ACTIVATIONS = {
    "rnn": ["tanh"],
    "gru": ["sigmoid", "tanh"],
    "lstm": ["sigmoid", "tanh", "tanh"],
}
# The parameters that each activation takes, with their defaults.
_PARAMETERS: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("relu", "tanh", "sigmoid", "softsign", "softplus"), ()),
    "affine": (1.0, 0.0),
    "leakyrelu": (0.01,),
    "thresholdedrelu": (1.0,),
    "scaledtanh": (1.0, 1.0),
    "hardsigmoid": (0.2, 0.5),
    "elu": (1.0,),
}


@operator("RNN", "GRU", "LSTM")
def recurrent(b: Builder, node: OnnxNode) -> list[Operand]:
    direction, batch_first = node.attribute("direction", "forward"), node.attribute("layout", 0)
    require(direction in _BACKWARDS, f"unknown direction {direction!r}")
    backwards, dtype = _BACKWARDS[direction], node[0].dtype
    ops = _ops(node, len(backwards))
    wide = np.promote_types(dtype, FLOAT32)  # a state kept in fp16 would drift

    def swapped(x: Operand) -> Operand:
        require(x.rank == 3, f"expected three axes, got {x!r}")
        return b.transpose(x, (1, 0, 2)) if batch_first else x

    def given(position: int, *shape: int) -> Operand:
        """That input, which has the directions first, or else zeros."""
        x, shape = node.optional(position), (len(backwards), *shape)
        if x is None:
            return b.full(shape, 0, wide)
        x = swapped(x) if position in (5, 6) else x
        require(x.shape == shape, f"input {position} must have the shape {shape}, got {x!r}")
        return b.cast(x, wide)

    x, lengths = b.cast(swapped(node[0]), wide), node.optional(4)
    require(node[1].rank == node[2].rank == 3, "the weights must have three axes")
    (steps, batch, depth), gates = x.shape, GATES[ops[0].cell]
    units = node.attribute("hidden_size", node[2].shape[-1])
    tensors = [
        given(1, gates * units, depth),
        b.reshape(given(2, gates * units, units), (len(ops), gates, units, units)),
        b.reshape(given(3, 2 * gates * units), (len(ops), 2, gates * units)),
        b.pad(given(7, 3 * units), [(0, 0), (0, units)]),
        given(5, batch, units),
        *([given(6, batch, units)] if ops[0].cell == "lstm" else []),
    ]
    results = []
    for index, (op, reverse) in enumerate(zip(ops, backwards, strict=True)):
        w, r, biases, peepholes, *states = (_item(b, tensor, index) for tensor in tensors)
        bias, extra = _item(b, biases, 0), _item(b, biases, 1)
        if op.cell != "gru":
            bias = b.call("add", bias, extra)
        # Without lengths, reversing is a view that the cell can read and a GEMM cannot.
        sequence = _reversed(b, x, lengths) if reverse and lengths is not None else x
        rows = b.reshape(sequence, (steps * batch, depth))
        projected = b.call("add", b.matmul(rows, b.transpose(w, (1, 0))), bias)
        projected = b.reshape(projected, (steps, batch, gates, units))
        histories = b.add(
            op,
            _reversed(b, projected, None) if reverse and lengths is None else projected,
            r,
            b.reshape(peepholes if op.cell == "lstm" else extra, (gates, units)),
            *states,
        )
        y = _masked(b, _reversed(b, histories[0], lengths) if reverse else histories[0], lengths)
        finals = [_final(b, *pair, lengths) for pair in zip(histories, states, strict=True)]
        results.append([b.reshape(y, (steps, 1, batch, units)), *finals])
    y, *finals = (b.concat(parts, -3) for parts in zip(*results, strict=True))
    y = b.transpose(y, (2, 0, 1, 3)) if batch_first else y
    return [b.cast(output, dtype) for output in (y, *map(swapped, finals))]


def _ops(node: OnnxNode, directions: int) -> list[Recurrent]:
    cell = cast(Cell, node.op_type.lower())
    count = len(_USUAL_ACTIVATIONS[cell])
    spelled = [name.decode(errors="replace").lower() for name in node.attribute("activations", [])]
    names = spelled or _USUAL_ACTIVATIONS[cell] * directions
    require(len(names) >= count * directions, f"expected {count * directions} activations")
    supplies = [iter(node.attribute(name, [])) for name in ("activation_alpha", "activation_beta")]
    activations = []
    for name in names:
        if name not in _PARAMETERS:
            raise UnsupportedError(f"the activation {name!r} is not supported")
        activations.append(Activation(name, *map(next, supplies, _PARAMETERS[name])))
    return [
        Recurrent(
            cell,
            tuple(activations[first : first + count]),
            node.attribute("clip", math.inf),
            resets_first=cell == "gru" and not node.attribute("linear_before_reset", 0),
            couples_gates=cell == "lstm" and bool(node.attribute("input_forget", 0)),
        )
        for first in range(0, count * directions, count)
    ]


def _item(b: Builder, x: Operand, index: int) -> Operand:
    return b.reshape(b.slice(x, {0: range(index, index + 1)}), x.shape[1:])


def _reversed(b: Builder, x: Operand, lengths: Operand | None) -> Operand:
    if lengths is None:
        return b.slice(x, {0: Range(x.shape[0] - 1, -1, -1)})
    return indexing.reverse_sequences(b, x, lengths, 0, 1)


def _masked(b: Builder, history: Operand, lengths: Operand | None) -> Operand:
    """Zeros past each sequence's end."""
    if lengths is None:
        return history
    steps = ranges.positions(b, history.shape[0], -3, lengths.dtype)
    return b.call("where", b.call("less", steps, b.reshape(lengths, (lengths.size, 1))), history, 0)


def _final(b: Builder, history: Operand, first: Operand, lengths: Operand | None) -> Operand:
    """The state after each sequence's last step, as [1, batch, units]."""
    steps, batch, units = history.shape
    if steps == 0:
        return b.reshape(first, (1, batch, units))
    if lengths is None:
        return b.slice(history, {0: Range(steps - 1, steps)})
    last = b.call("sub", b.reshape(lengths, (1, batch, 1)), 1)
    states = b.apply(indexing.Gather((0,)), history, b.reshape(last, (1, batch, 1, 1)))
    return b.call("where", b.call("less", last, 0), 0, states)
