"""Recurrent layers, unrolled. Each gives its output, and then its next state."""

from collections.abc import Callable, Sequence

from gpurt.errors import UnsupportedError
from gpurt.frontends.tflite.operator import TfliteNode, operator
from gpurt.frontends.tflite.operators.quantization import real_weights
from gpurt.frontends.tflite.operators.shapes import unsqueezed
from gpurt.ir.dims import interval
from gpurt.ir.graph import Operand
from gpurt.ir.ranges import Range
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.norm import Norm

# Where an LSTM's inputs start. Weights, biases and norms come for the four gates in turn.
INPUT_WEIGHTS, STATE_WEIGHTS, BIASES, PROJECTION, OUTPUT_STATE, CELL, NORMS = (
    1, 5, 12, 16, 18, 19, 20
)  # fmt: skip
INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE = range(4)
PEEPHOLES = {INPUT_GATE: 9, FORGET_GATE: 10, OUTPUT_GATE: 11}
_LONGEST_SEQUENCE = 1 << 14


def _matrix(b: Builder, node: TfliteNode, *positions: int) -> Operand:
    """Weights of [outputs, inputs], joined, in the shape that multiplies from the right."""
    return b.transpose(b.concat([real_weights(b, node, i) for i in positions], 0), (1, 0))


def state_of(b: Builder, node: TfliteNode, position: int, width: int) -> Operand:
    tensor = node.operator.inputs[position] if node.optional(position) else None
    require(tensor is not None and tensor.is_variable, f"input {position} must be a variable")
    return b.reshape(node[position], (-1, width))


def unrolled(
    b: Builder, node: TfliteNode, driven: Operand, step: Callable[[Operand], Sequence[Operand]]
) -> Sequence[Operand]:
    """The output and the last states. `driven` is the input times its weights.

    `step` takes one time step of it, and gives the states, of which the first is the output.
    """
    if driven.rank == 2:
        states = step(driven)
        return states[0], *states
    axis = 0 if node.option("time_major", False) else 1
    length = driven.shape[axis]
    require(0 < length <= _LONGEST_SEQUENCE, f"cannot unroll {length} time steps")
    # A size class takes as many steps as its longest sequence. No output depends on the spare ones.
    shortest, longest = interval(length)
    driven = b.pad(driven, [(0, longest - length if i == axis else 0) for i in range(3)])
    history = []
    for time in range(longest):
        part = b.slice(driven, {axis: range(time, time + 1)})
        history.append(step(b.reshape(part, (driven.shape[1 - axis], driven.shape[2]))))

    def joined(states: Sequence[Operand], kept: Range) -> Operand:
        return b.slice(b.concat([unsqueezed(b, x, axis) for x in states], axis), {axis: kept})

    last, histories = (
        Range(length - shortest, length - shortest + 1),
        list(zip(*history, strict=True)),
    )
    finals = [
        own[-1]
        if shortest == longest
        else b.reshape(joined(own[shortest - 1 :], last), own[-1].shape)
        for own in histories
    ]
    return joined(histories[0], Range(0, length)), *finals


@operator("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", stateful=True)
def rnn(b: Builder, node: TfliteNode) -> Sequence[Operand]:
    driven = b.call("add", b.matmul(node.ranked(0, 2, 3), _matrix(b, node, 1)), node[3])
    recurrence = _matrix(b, node, 2)
    state = state_of(b, node, 4, recurrence.shape[0])

    def step(part: Operand) -> Sequence[Operand]:
        nonlocal state
        state = node.activated(b, b.call("add", b.matmul(state, recurrence), part))
        return [state]

    return unrolled(b, node, driven, step)


@operator("SVDF", stateful=True)
def svdf(b: Builder, node: TfliteNode) -> Sequence[Operand]:
    """Each filter keeps its last features, and weighs them over time."""
    features = b.matmul(node.ranked(0, 2), _matrix(b, node, 1))
    (batch, filters), memory, rank = features.shape, node.ranked(2, 2).shape[1], node.option("rank")
    before = b.reshape(state_of(b, node, 4, filters * memory), (batch, filters, memory))
    newest = b.reshape(features, (batch, filters, 1))
    history = b.concat([b.slice(before, {2: range(1, memory)}), newest], 2)
    weighted = b.call("mul", history, real_weights(b, node, 2))
    y = b.reduce("sum", b.reshape(weighted, (batch, -1, rank * memory)), (2,), keep_axes=False)
    y = y if node.optional(3) is None else b.call("add", y, node[3])
    return node.activated(b, y), b.reshape(history, node[4].shape)


def gates_of(node: TfliteNode) -> range:
    """Without an input gate, what is not forgotten is not replaced."""
    if node.option("kernel_type", 0) or node.option("diagonal_recurrent_tensors", False):
        raise UnsupportedError("only the full LSTM with dense recurrent weights is supported")
    return range(INPUT_GATE if node.optional(INPUT_WEIGHTS) else FORGET_GATE, 4)


@operator("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", stateful=True)
def lstm(b: Builder, node: TfliteNode) -> Sequence[Operand]:
    cell = _LstmCell(b, node)
    driven = b.matmul(
        node.ranked(0, 2, 3), _matrix(b, node, *(INPUT_WEIGHTS + g for g in cell.gates))
    )
    return unrolled(b, node, driven, cell.step)


class _LstmCell:
    def __init__(self, b: Builder, node: TfliteNode) -> None:
        self.b, self.node = b, node
        self.gates = gates_of(node)
        self.recurrence = _matrix(b, node, *(STATE_WEIGHTS + gate for gate in self.gates))
        self.units = self.recurrence.shape[1] // len(self.gates)
        self.output = state_of(b, node, OUTPUT_STATE, self.recurrence.shape[0])
        self.memory = state_of(b, node, CELL, self.units)

    def step(self, driven: Operand) -> Sequence[Operand]:
        b, node = self.b, self.node
        sums = b.call("add", b.matmul(self.output, self.recurrence), driven)
        kept = self.gate(sums, FORGET_GATE)
        added = self.gate(sums, INPUT_GATE) if INPUT_GATE in self.gates else b.call("sub", 1, kept)
        new = b.call("mul", added, self.gate(sums, CELL_GATE))
        self.memory = self.clipped(
            b.call("add", b.call("mul", kept, self.memory), new), "cell_clip"
        )
        y = b.call("mul", self.gate(sums, OUTPUT_GATE), node.activated(b, self.memory))
        if node.optional(PROJECTION):
            y = b.matmul(y, _matrix(b, node, PROJECTION))
            bias = node.optional(PROJECTION + 1)
            y = self.clipped(y if bias is None else b.call("add", y, bias), "proj_clip")
        self.output = y
        return y, self.memory

    def gate(self, sums: Operand, gate: int) -> Operand:
        b, node, first = self.b, self.node, self.gates.index(gate) * self.units
        x = b.slice(sums, {1: range(first, first + self.units)})
        if gate in PEEPHOLES and node.optional(PEEPHOLES[gate]):
            x = b.call("add", x, b.call("mul", self.memory, real_weights(b, node, PEEPHOLES[gate])))
        if node.optional(NORMS + gate):
            x = b.call("mul", b.apply(Norm((1,), 1e-8), x), node[NORMS + gate])
        x = b.call("add", x, node[BIASES + gate])
        return node.activated(b, x) if gate == CELL_GATE else b.call("sigmoid", x)

    def clipped(self, x: Operand, option: str) -> Operand:
        limit = self.node.option(option, 0.0)
        return self.b.clip(x, -limit, limit) if limit > 0 else x
