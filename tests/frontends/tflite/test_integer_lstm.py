"""The int8 LSTM in all its forms, against LiteRT's integers."""

import numpy as np
import pytest

import gpurt
from gpurt.compat.litert import Interpreter
from tests.support import assert_close, compiles_slowly
from tests.tflite_support import (
    RELU,
    TANH,
    Tensor,
    feeds_of,
    invoke,
    one_op,
    options,
    reference_interpreter,
    tflite_file,
    weights,
)

FORMS = [
    "plain",
    "time_major clips",
    "single coupled",
    "peepholes",
    "projection clips",
    "norms",
    "single norms peepholes projection coupled",
]


def lstm(form, seed, steps=2, activation=TANH):
    random, has = np.random.default_rng(seed), set(form.split()).__contains__
    batch, depth, units = 3, 7, 12
    # LiteRT's peepholes cover as many cells as there are outputs.
    width = 5 if has("projection") and not has("peepholes") else units

    def scale(around):
        return float(np.float32(around * 2 ** random.uniform(-1, 1)))

    def stored(shape, dtype, size, around):
        return weights(shape, dtype, random.integers(999), (-size, size), scale=scale(around))

    def per_gate(*arguments, count=4, present=True):
        made = [stored(*arguments) if present else None for _ in range(count)]
        return [None, *made[1:]] if has("coupled") else made

    def activations(shape, around, **fields):
        return Tensor(shape, np.int8, scale(around), random.integers(-20, 20), fields=fields)

    leading = () if has("single") else (steps,)
    x = activations(
        (*leading, batch, depth) if has("time_major") else (batch, *leading, depth), 0.03
    )
    state = activations((batch, width), 0.008, isVariable=True)
    y = Tensor((), np.int8, state.scale, state.zero_point)
    memory = Tensor((batch, units), np.int16, 2.0 ** (seed % 7 - 15), fields={"isVariable": True})
    projection = stored((width, units), np.int8, 127, 0.004), stored((width,), np.int32, 999, 1)
    inputs = [
        x,
        *per_gate((units, depth), np.int8, 127, 0.005),
        *per_gate((units, width), np.int8, 127, 0.005),
        *per_gate((units,), np.int16, 32767, 2e-5, count=3, present=has("peepholes")),
        *per_gate((units,), np.int32, 9999, 1e-4),
        *(projection if has("projection") else (None, None)),
        state,
        memory,
        *per_gate((units,), np.int16, 32767, 5e-5, present=has("norms")),
    ]
    fields = {"fusedActivationFunction": activation}
    fields |= {"cellClip": 0.8, "projClip": 0.4} if has("clips") else {}
    if has("single"):
        graph = one_op("LSTM", inputs, y, options("LSTM", **fields))
    else:
        table = options("UnidirectionalSequenceLSTM", timeMajor=has("time_major"), **fields)
        graph = one_op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y, table)
    hidden = (
        activations((0,), 0.008)
        if has("projection")
        else Tensor((0,), y.dtype, y.scale, y.zero_point)
    )
    sums = [Tensor((0,), np.int16, scale(3e-4 / 8 ** (seed % 2))) for _ in range(4)]
    graph.ops[0].intermediates = [*sums, hidden]
    return graph


@pytest.mark.parametrize("form", FORMS)
def test_it_gives_the_reference_integers_from_run_to_run(form, backend):
    if compiles_slowly(backend) and form != FORMS[0]:
        pytest.skip("one form stands for all where kernels compile slowly")
    for seed in range(7) if backend == "cpu" else [3]:
        graph = lstm(form, seed)
        content = tflite_file(graph)
        ours = Interpreter(model_content=content, backends=[backend])
        ours.allocate_tensors()
        theirs = reference_interpreter(content)
        states = [
            x["index"]
            for x in ours.get_tensor_details()
            if x["dtype"] == np.int16 and x["shape"].size == 2
        ]
        for run in range(3):
            feeds = feeds_of(graph, run)
            assert_close(invoke(ours, feeds), invoke(theirs, feeds))
            np.testing.assert_array_equal(*(x.get_tensor(*states) for x in (ours, theirs)))


def test_another_activation_is_refused():
    with pytest.raises(gpurt.UnsupportedError, match="an integer LSTM must have"):
        gpurt.Session(tflite_file(lstm("plain", 0, activation=RELU)), ["cpu"])
