"""What crosses between the caller and a session: Python's numbers in, and owned arrays out."""

import numpy as np
import pytest

from gpurt import GraphBuilder, InputError, Session
from tests.support import normal, onnx_model


def passed_through(numbers, dtype):
    b = GraphBuilder()
    graph = b.build({"y": b.input("x", np.shape(numbers), dtype)})
    return Session(graph, ["cpu"]).run({"x": numbers})["y"]


@pytest.mark.parametrize(
    ("numbers", "dtype"),
    [
        ([2**31 - 1, -(2**31)], "int32"),
        ([[0], [255]], "uint8"),
        ([2**64 - 1, 1], "uint64"),
        (7, "int8"),
        ([], "int64"),
        ([True, False], "int32"),
        ([1, 0.5, float("inf")], "float16"),
    ],
)
def test_numbers_that_fit_take_the_inputs_type(numbers, dtype):
    y = passed_through(numbers, dtype)
    assert (y.dtype, y.tolist()) == (dtype, numbers)


@pytest.mark.parametrize(
    ("numbers", "dtype"),
    [
        ([2**31], "int32"),
        ([np.int64(2**40), 1], "int32"),
        (-1, "uint8"),
        ([2**63], "int64"),
        ([2**70], "int64"),
        ([1.5], "int32"),
        ([1e40], "float32"),
        ([70000], "float16"),
        ([2], "bool"),
    ],
)
def test_numbers_that_do_not_fit_are_refused(numbers, dtype):
    with pytest.raises(InputError, match=f"'x' is no {dtype} array"):
        passed_through(numbers, dtype)


def test_what_a_loop_passes_through_is_copied(backend):
    model = onnx_model("""(float[4,4] x, float[4] start) => (float[4] last, float[4] again) {
        last, again = Scan <num_scan_inputs=1, body=b (float[4] s, float[4] t, float[4] e)
            => (float[4] o, float[4] p) { o = Identity (e)  p = Identity (e) }> (start, start, x)
    }""")
    x = normal(5, 4)[1:]
    last, again = Session(model, [backend]).run({"x": x, "start": x[0]}).values()
    np.testing.assert_array_equal([last, again], [x[-1]] * 2)
    assert not any(np.shares_memory(*pair) for pair in [(x, last), (x, again), (last, again)])
