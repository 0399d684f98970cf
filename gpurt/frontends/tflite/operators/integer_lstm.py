"""The LSTM with int8 inputs, outputs and weights, and int16 gates and memory."""

from collections.abc import Sequence

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.frontends.tflite import fixed_functions
from gpurt.frontends.tflite.fixed_point import exact_log2, inverse_sqrt, rescale, store
from gpurt.frontends.tflite.int16_tables import CODES, HIGHEST, LOWEST
from gpurt.frontends.tflite.operator import TANH, TfliteNode, quantized_operator, scheme_of
from gpurt.frontends.tflite.operators.recurrent import (
    BIASES,
    CELL,
    CELL_GATE,
    FORGET_GATE,
    INPUT_GATE,
    INPUT_WEIGHTS,
    NORMS,
    OUTPUT_GATE,
    OUTPUT_STATE,
    PEEPHOLES,
    PROJECTION,
    STATE_WEIGHTS,
    gates_of,
    state_of,
    unrolled,
)
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, INT8, INT16, INT32, INT64
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.matmul import MatMul
from gpurt.ops.quantized import Scheme, look_up

_GATE_POINT = 12  # the fractional bits of what a gate's sigmoid or tanh is given
_HIDDEN = 4  # the intermediate that has the scale of the output before its projection


@quantized_operator("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", bits=[8])
def integer_lstm(b: Builder, node: TfliteNode) -> Sequence[Operand]:
    cell = _Cell(b, node)
    driven = cell.weighted(node.ranked(0, 2, 3), node.scheme(), INPUT_WEIGHTS)
    return unrolled(b, node, driven, cell.step)


class _Cell:
    """Factors are worked out in fp32, as LiteRT does here."""

    def __init__(self, b: Builder, node: TfliteNode) -> None:
        self.b, self.node, self.gates = b, node, gates_of(node)
        power = exact_log2(node.scheme(CELL).scale)
        if (
            (node[0].dtype, node[CELL].dtype) != (INT8, INT16)
            or len(node.operator.intermediates) != 5
            or node.option("fused_activation_function") != TANH
            or power is None
            or not -15 <= power <= -9
        ):
            raise UnsupportedError(
                "an integer LSTM must have int8 inputs, tanh, five intermediates, and an int16 "
                "cell whose scale is a power of two from 2^-15 to 2^-9"
            )
        self.point, self.has_norms = -power, node.optional(NORMS + FORGET_GATE) is not None
        self.units, width = node.ranked(STATE_WEIGHTS + FORGET_GATE, 2).shape
        self.output = state_of(b, node, OUTPUT_STATE, width)
        self.memory = state_of(b, node, CELL, self.units)
        self.sigmoid, self.tanh, self.memory_tanh = (
            b.constant(function(CODES, point), INT16)
            for function, point in (
                (fixed_functions.sigmoid, _GATE_POINT),
                (fixed_functions.tanh, _GATE_POINT),
                (fixed_functions.tanh, self.point),
            )
        )

    def intermediate(self, index: int) -> Scheme:
        quantization = self.node.operator.intermediates[index].quantization
        return scheme_of(INT8 if index == _HIDDEN else INT16, quantization, f"intermediate {index}")

    def factor(self, weights: int, scale: float, target: float) -> float:
        with np.errstate(all="ignore"):
            return float(FLOAT32.type(self.node.scheme(weights).scale) * scale / target)

    def gate_scale(self, gate: int) -> float:
        return self.intermediate(gate).scale if self.has_norms else 2.0**-_GATE_POINT

    def product(self, x: Operand, zero_point: int, positions: Sequence[int]) -> Operand:
        w = self.b.concat([self.node.ranked(position, 2) for position in positions], 0)
        require(w.dtype == INT8, f"its weights must be int8, got {w!r}")
        return self.b.apply(MatMul((zero_point, 0)), x, self.b.transpose(w, (1, 0)))

    def weighted(self, x: Operand, scheme: Scheme, first: int) -> Operand:
        """What `x` adds to all the gates. The input's part holds the biases, unless norms do."""
        b, node = self.b, self.node
        sums = self.product(x, scheme.zero_point, [first + gate for gate in self.gates])
        if first == INPUT_WEIGHTS and not self.has_norms:
            sums = b.call("add", sums, b.concat([node[BIASES + gate] for gate in self.gates], 0))
        factors = [self.factor(first + g, scheme.scale, self.gate_scale(g)) for g in self.gates]
        steps = rescale(b, sums, np.repeat(factors, self.units))
        return b.clip(steps, LOWEST, HIGHEST) if first == INPUT_WEIGHTS else steps

    def saturating_add(self, x: Operand, y: Operand) -> Operand:
        return self.b.clip(self.b.call("add", x, y), LOWEST, HIGHEST)

    def step(self, driven: Operand) -> Sequence[Operand]:
        b, node, state = self.b, self.node, self.node.scheme(OUTPUT_STATE)
        sums = self.saturating_add(self.weighted(self.output, state, STATE_WEIGHTS), driven)
        kept = self.gate(sums, FORGET_GATE)
        coupled = INPUT_GATE not in self.gates
        added = b.call("sub", HIGHEST, kept) if coupled else self.gate(sums, INPUT_GATE)
        old = b.call("mul", kept, b.cast(self.memory, INT32))
        new = b.call("mul", added, self.gate(sums, CELL_GATE))
        memory = self.saturating_add(
            b.call("rounding_shift", old, 15), b.call("rounding_shift", new, 30 - self.point)
        )
        self.memory = b.cast(self.clipped(memory, "cell_clip", node.scheme(CELL)), INT16)
        squashed, hidden = look_up(b, self.memory_tanh, self.memory), self.intermediate(_HIDDEN)
        y = b.call("mul", self.gate(sums, OUTPUT_GATE), b.cast(squashed, INT32))
        y = store(b, rescale(b, y, FLOAT32.type(2.0**-30 / hidden.scale)), hidden)
        if node.optional(PROJECTION):
            y, bias = (
                self.product(y, hidden.zero_point, [PROJECTION]),
                node.optional(PROJECTION + 1),
            )
            y = y if bias is None else b.call("add", y, bias)
            y = store(b, rescale(b, y, self.factor(PROJECTION, hidden.scale, state.scale)), state)
            y = self.clipped(y, "proj_clip", node.output_scheme)
        self.output = y
        return y, self.memory

    def gate(self, sums: Operand, gate: int) -> Operand:
        """With 15 fractional bits."""
        b, node, first = self.b, self.node, self.gates.index(gate) * self.units
        x = b.slice(sums, {1: range(first, first + self.units)})
        if gate in PEEPHOLES and node.optional(PEEPHOLES[gate]):
            seen = b.call("mul", b.cast(self.memory, INT32), b.cast(node[PEEPHOLES[gate]], INT32))
            factor = self.factor(PEEPHOLES[gate], 2.0**-self.point, self.gate_scale(gate))
            x = self.saturating_add(x, rescale(b, seen, factor))
        x = self.normalized(x, gate) if self.has_norms else x
        return b.cast(look_up(b, self.tanh if gate == CELL_GATE else self.sigmoid, x), INT32)

    def normalized(self, x: Operand, gate: int) -> Operand:
        """The mean and the normalised values have 10 fractional bits."""
        b, node, wide = self.b, self.node, self.b.cast(x, INT64)
        scale = FLOAT32.type(node.scheme(NORMS + gate).scale)
        require(scale < 2**15, f"a norm's weights have the scale {scale}")
        mean = b.call("div", b.call("mul", b.reduce("sum", wide, (1,)), 1024), self.units)
        squares = b.call(
            "mul", b.reduce("sum", b.call("mul", wide, wide), (1,)), 2**20 // self.units
        )
        spread = b.call("sub", squares, b.call("mul", mean, mean))
        variance = b.cast(b.call("shift_right", spread, 20), INT32)
        variance = b.call(
            "where", b.call("less", variance, 1), max(1, int(10000 * scale)), variance
        )
        excess = b.cast(b.call("less_equal", 2**29, variance), INT32)  # too large for inverse_sqrt
        mantissa, shift = inverse_sqrt(b, b.call("shift_right", variance, b.call("mul", excess, 2)))
        x = b.call(
            "fixed_mul", b.call("sub", b.call("mul", x, 1024), b.cast(mean, INT32)), mantissa
        )
        x = b.call("rounding_shift", x, b.call("add", shift, excess))
        x = b.call("add", b.call("mul", x, b.cast(node[NORMS + gate], INT32)), node[BIASES + gate])
        steps = rescale(b, b.call("rounding_shift", x, 10), float(scale) * 2**_GATE_POINT)
        return b.clip(steps, LOWEST, HIGHEST)

    def clipped(self, x: Operand, option: str, scheme: Scheme) -> Operand:
        with np.errstate(all="ignore"):
            steps = FLOAT32.type(self.node.option(option, 0.0)) / scheme.scale
        limit = int(min(steps, scheme.bounds[1])) if steps > 0 else 0
        return self.b.clip(x, -limit, limit) if limit else x
