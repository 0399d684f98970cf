"""A damaged ONNX file either runs or raises gpurt.Error."""

import contextlib
import random

import numpy as np
import onnx
import pytest

import gpurt
from gpurt.ir import limits
from gpurt.runtime.sample_inputs import generate_inputs
from tests.support import onnx_model

MODELS = {
    "cnn": onnx_model(
        """(float[1,4,6,6] x) => (float[] y) {
            c = Conv<group=2, pads=[1,1,1,1], strides=[1,2]>(x, w, b)
            n = BatchNormalization<epsilon=0.1>(c, b, b, b, b)
            r = LeakyRelu<alpha=0.1>(n)
            p = AveragePool<kernel_shape=[2,2], ceil_mode=1>(r)
            q = Pad<mode="reflect">(p, pads)
            f = Flatten<axis=1>(q)
            g = Gemm<transB=1>(f, dense)
            y = Softmax<axis=1>(g)
        }""",
        w=(4, 2, 3, 3),
        b=(4,),
        pads=[0, 0, 1, 0, 0, 0, 0, 1],
        dense=(3, 72),
    ),
    "shapes": onnx_model(
        """(int64[n,4] ids) => (float[] y) {
            e = Gather<axis=0>(table, ids)
            p, q = Split<axis=2>(e)
            t = Transpose<perm=[0,2,1]>(q)
            m = MatMul(p, t)
            s = Slice(m, one, three, one)
            z = Shape(s)
            o = ConstantOfShape(z)
            c = Concat<axis=1>(s, o)
            u = Unsqueeze(c, one)
            r = Reshape(u, shape)
            y = ReduceMean<axes=[1], keepdims=0>(r)
        }""",
        table=(5, 6),
        one=[1],
        three=[3],
        shape=[0, -1, 2],
    ),
    "branches": onnx_model(
        """(float[3] x) => (float[] y) {
            s = ReduceSum<keepdims=0>(x)
            c = Greater(s, zero)
            y = If<
                then_branch = t () => (float[] a) { a = Relu(x) },
                else_branch = e () => (float[] b) { i = Cast<to=6>(x) b = Cast<to=1>(i) }
            >(c)
        }""",
        zero=np.float32(0),
    ),
}
INTEGERS = [0, 1, 2, 3, 6, 7, 9, 11, -1, -2, 100, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]


def fields_of(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in value if hasattr(value, "append") else [value]:
                yield from fields_of(inner)


def change_a_field(model, rng):
    """Drops, repeats or replaces one value, and leaves the file well formed."""
    fields = list(fields_of(model))
    message, field = rng.choice(fields)
    value = getattr(message, field.name)
    repeated = hasattr(value, "append")
    old = value[position := rng.randrange(len(value))] if repeated else value
    if isinstance(old, int):
        new = rng.choice(INTEGERS)
    elif isinstance(old, bytes):
        new = np.array(rng.choice(INTEGERS), np.int64).tobytes() + old[8:]
    else:
        alike = [getattr(other, field.name) for other, same in fields if same is field]
        new = rng.choice(rng.choice(alike)) if repeated else rng.choice(alike)
    action = rng.choice(["drop", "repeat", "replace", "replace"])
    with contextlib.suppress(ValueError, TypeError, AttributeError):  # the field cannot hold it
        if not repeated:
            message.ClearField(field.name) if action == "drop" else setattr(
                message, field.name, new
            )
        elif action == "drop":
            del value[position]
        elif action == "repeat":
            value.append(new)
        else:
            value[position] = new


def mutated(original, seed):
    rng = random.Random(seed)
    if seed % 4:
        model = onnx.load_from_string(original.SerializeToString())
        for _ in range(rng.randint(1, 2)):
            change_a_field(model, rng)
        return model.SerializeToString()
    content = bytearray(original.SerializeToString())
    content[rng.randrange(len(content))] = rng.randrange(256)
    return bytes(content[: rng.randrange(len(content))] if rng.random() < 0.1 else content)


def runs(content):
    try:
        session = gpurt.Session(content, ["cpu"])
        session.run(generate_inputs(session))
    except gpurt.Error:
        return False
    return True


@pytest.mark.parametrize("name", MODELS)
def test_a_mutated_model_runs_or_raises_an_error_of_gpurt(name, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TENSOR_BYTES", 1 << 22)  # valid but large mutants are slow
    assert runs(MODELS[name].SerializeToString())
    outcomes = {runs(mutated(MODELS[name], seed)) for seed in range(600)}
    assert outcomes == {True, False}
