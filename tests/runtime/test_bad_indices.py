"""An index out of range is an InputError on every backend, and leaves the session usable."""

import numpy as np
import pytest

from gpurt import InputError, Session
from tests.support import assert_close, normal, onnx_model, onnxruntime_outputs, require_backend

CALLS = {"Gather": "(x, i)", "ScatterND": "(x, i, u)"}


def model_of(op_type):
    graph = f"""(float[4,3] x, int64[2,1] i) => (float[] safe, float[] y) {{
        safe = Gather(x, fixed) [culprit] y = {op_type}{CALLS[op_type]} }}"""
    return onnx_model(graph, fixed=[0, 3], u=(2, 3))


def feeds_with(index):
    return {"x": normal(4, 3), "i": np.int64([[1], [index]])}


@pytest.mark.parametrize("op_type", CALLS)
def test_the_error_names_the_node(backend, op_type):
    model, good = model_of(op_type), feeds_with(-4)
    session = Session(model, [backend])
    for index in (4, -5, 2**32, -(2**63)):
        with pytest.raises(
            InputError, match=f"^{op_type} node 'culprit': an index is out of range"
        ):
            session.run(feeds_with(index))
        assert_close(session.run(good), onnxruntime_outputs(model, good))


@pytest.mark.parametrize("indices", [[4], [0, -5]])
def test_a_constant_index_is_checked_too(backend, indices):
    model = onnx_model("(float[4,3] x) => (float[] y) { y = Gather(x, i) }", i=indices)
    with pytest.raises(InputError, match="Gather node 'y'"):
        Session(model, [backend]).run({"x": normal(4, 3)})


def test_with_device_outputs_the_error_comes_with_the_next_synchronisation():
    session = Session(model_of("Gather"), [require_backend("cuda")])
    import cupy

    session.run({name: cupy.asarray(x) for name, x in feeds_with(99).items()})
    with pytest.raises(InputError, match="culprit"):
        session.run(feeds_with(0))
    assert session.run(feeds_with(0))["y"].shape == (2, 1, 3)


def test_an_index_into_a_shape_is_checked_on_the_host():
    graph = """(float[4] x, int64[1] i) => (float[] y) {
        [culprit] size = Gather(sizes, i) y = Reshape(x, size) }"""
    session = Session(onnx_model(graph, sizes=[4, -1]), ["cpu"])
    with pytest.raises(InputError, match="Gather node 'culprit'"):
        session.run({"x": normal(4), "i": np.int64([2])})
