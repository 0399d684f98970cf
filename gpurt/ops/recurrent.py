"""Recurrent cells, forwards over whole sequences. Directions and lengths are views and gathers."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpurt.ir.graph import Op
from gpurt.ir.types import TensorType, format_shape
from gpurt.ops.checks import require, require_same_dtype

Cell = Literal["rnn", "gru", "lstm"]
GATES: dict[Cell, int] = {"rnn": 1, "gru": 3, "lstm": 4}


class Activation(NamedTuple):
    """`name` is a function of kernels/portable/gate_functions.h."""

    name: str
    alpha: float = 0.0
    beta: float = 0.0


@dataclass(frozen=True)
class Recurrent(Op):
    """Gives each of its states at every step, as [steps, batch, units]. Its inputs are:

    - the inputs' projection onto every gate, with the biases: [steps, batch, gates, units]
    - the recurrent weights: [gates, units, units]
    - one more number for each gate and unit: an LSTM's peepholes, or a GRU's recurrent bias
    - the first hidden state and, for an LSTM, the first cell state: [batch, units]

    Gates are in ONNX's order: update, reset and candidate; or input, output, forget and candidate.
    """

    name = "recurrent"
    needs_range = True
    cell: Cell
    activations: tuple[Activation, ...]  # of the gates, the candidate, and an LSTM's output
    clip: float = math.inf  # of what enters a gate's activation
    resets_first: bool = False  # a GRU resets its state before the weights, not after
    couples_gates: bool = False  # an LSTM forgets as much as it takes in

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        projected, _, _, *states = inputs
        require_same_dtype(*inputs)
        steps, batch, _, units = projected.shape
        gates = GATES[self.cell]
        expected = [(steps, batch, gates, units), (gates, units, units), (gates, units)]
        expected += [(batch, units)] * (2 if self.cell == "lstm" else 1)
        for x, shape in zip(inputs, expected, strict=True):
            require(
                x.shape == shape, f"expected {format_shape(shape)}, got {format_shape(x.shape)}"
            )
        return [TensorType(projected.dtype, (steps, batch, units))] * len(states)

    def reduction_length(self, *inputs: TensorType) -> int:
        """Errors pass from step to step."""
        return inputs[0].shape[0] * inputs[0].shape[-1]

    def flops(self, *inputs: TensorType) -> int:
        return 2 * math.prod(inputs[0].shape) * inputs[0].shape[-1]
