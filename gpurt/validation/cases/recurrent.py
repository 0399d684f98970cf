"""Cases for Recurrent."""

from collections.abc import Iterator
from dataclasses import replace

from gpurt.ops.recurrent import GATES, Activation, Recurrent
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases


def _case(name: str, op: Recurrent) -> Case:
    steps, batch, gates, units = 3, 2, GATES[op.cell], 37
    weights = Sample((gates, units, units), low=-0.2, high=0.2)
    states = (Sample((batch, units)),) * (2 if op.cell == "lstm" else 1)
    projected = Sample((steps, batch, gates, units))
    return Case(name, op, (projected, weights, Sample((gates, units)), *states))


@cases
def cells() -> Iterator[Case]:
    sigmoid, tanh = Activation("sigmoid"), Activation("tanh")
    yield _case("lstm", Recurrent("lstm", (sigmoid, tanh, Activation("softsign")), clip=1.5))
    hard_sigmoid = Activation("hardsigmoid", 0.2, 0.5)
    yield _case("gru", Recurrent("gru", (hard_sigmoid, tanh), resets_first=True))


@cases
def on_tensor_cores() -> Iterator[Case]:
    """One workgroup, ragged clusters, the largest cluster, and a launch for each step."""
    sigmoid, tanh = Activation("sigmoid"), Activation("tanh")
    lstm, gru = Recurrent("lstm", (sigmoid, tanh, tanh)), Recurrent("gru", (sigmoid, tanh))
    rnn = Recurrent("rnn", (tanh,), clip=2)
    for op, steps, batch, units in [
        (lstm, 7, 3, 37),
        (gru, 6, 11, 200),
        (lstm, 5, 9, 512),
        (rnn, 8, 2, 90),
        (replace(lstm, couples_gates=True), 4, 17, 256),
        (lstm, 3, 2, 810),
    ]:
        reach, gates = 1.5 / units**0.5, GATES[op.cell]
        weights = Sample((gates, units, units), low=-reach, high=reach, constant=True)
        states = (Sample((batch, units)),) * (2 if op.cell == "lstm" else 1)
        inputs = (Sample((steps, batch, gates, units)), weights, Sample((gates, units)), *states)
        for precision in ("fp16", "bf16") if units < 256 else ("fp16",):
            yield Case(
                f"{op.cell} of {units} in {precision}", op, inputs, precision, apis=("cuda",)
            )


@thorough_cases
def more_cells() -> Iterator[Case]:
    sigmoid, tanh = Activation("sigmoid"), Activation("tanh")
    yield _case("plain gru", Recurrent("gru", (sigmoid, tanh)))
    yield _case("coupled lstm", Recurrent("lstm", (sigmoid, tanh, tanh), couples_gates=True))
    yield replace(_case("a GPU's teams", Recurrent("gru", (sigmoid, tanh))), as_on_gpu=True)
    for name in ("relu", "affine", "leakyrelu", "thresholdedrelu", "scaledtanh", "elu", "softplus"):
        yield _case(f"rnn with {name}", Recurrent("rnn", (Activation(name, 0.3, 0.6),), clip=3))
