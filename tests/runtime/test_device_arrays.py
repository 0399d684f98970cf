"""CuPy and DLPack arrays in and out. These need a CUDA device."""

import subprocess
import sys

import numpy as np
import pytest

from gpurt import GraphBuilder, InputError, Session
from tests.support import normal, require_backend

SHAPE = (256, 1024)


@pytest.fixture
def cupy():
    require_backend("cuda")
    return pytest.importorskip("cupy")


def doubling(*backends):
    b = GraphBuilder()
    x = b.input("x", SHAPE)
    outputs = {"y": b.elementwise("add", x, x), "same": x, "constant": b.constant([1, 2])}
    return Session(b.build(outputs), backends or ["cuda"])


class Foreign:
    """An array of another library, which offers DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda x: x, Foreign, lambda x: x.T.copy().T])
@pytest.mark.parametrize("backend", ["cuda", "cpu"])
def test_device_arrays_in_give_device_arrays_that_the_caller_owns(cupy, wrap, backend):
    session, x = doubling(backend), cupy.asarray(normal(*SHAPE))
    outputs = session.run({"x": wrap(x)})
    session.run({"x": cupy.zeros_like(x)})
    assert all(isinstance(y, cupy.ndarray) for y in outputs.values())
    np.testing.assert_array_equal(outputs["y"].get(), 2 * x.get())
    np.testing.assert_array_equal(outputs["same"].get(), x.get())
    assert outputs["same"].data.ptr != x.data.ptr


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_large_inputs_are_read_where_they_lie_on_every_call(cupy, dtype):
    b, weights = GraphBuilder(), np.eye(1024, dtype=dtype)[::-1]
    y = b.matmul(b.input("x", (1024, 1024), dtype), b.constant(weights))
    session = Session(b.build({"y": b.elementwise("neg", b.reshape(y, (-1,)))}), ["cuda"])
    first, second = (cupy.asarray(normal(1024, 1024, seed=s, dtype=dtype)) for s in (1, 2))
    unaligned = cupy.asarray(normal(1024 * 1024 + 1, dtype=dtype))[1:].reshape(1024, 1024)
    feeds = [first, second, first, unaligned, second, first.get(), second]
    results = [session.run({"x": x})["y"] for x in feeds]
    for x, result in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(cupy.asnumpy(result), -cupy.asnumpy(x)[:, ::-1].reshape(-1))


def test_a_small_input_is_read_anew_when_its_buffer_is_refilled_or_replaced(cupy):
    b = GraphBuilder()
    session = Session(b.build({"y": b.elementwise("neg", b.input("x", (3, 5)))}), ["cuda"])
    buffers = [cupy.empty((3, 5), "f4") for _ in range(2)]
    for value, choice in enumerate([0, 0, 0, 1, 0, 1, 1, 1, 0]):
        buffers[choice].fill(value)
        np.testing.assert_array_equal(session.run({"x": buffers[choice]})["y"].get(), -value)


def test_large_outputs_are_the_callers_whether_written_in_place_or_copied(cupy):
    b = GraphBuilder()
    x = b.input("x", SHAPE)
    read_again = b.elementwise("neg", x)
    twice = b.elementwise("abs", x)
    outputs = {
        "read again": read_again,
        "joined": b.concat([b.elementwise("floor", x), b.elementwise("ceil", x)], 1),
        "transposed": b.transpose(b.elementwise("mul", read_again, x), (1, 0)),
        "twice": twice,
        "flat": b.reshape(twice, (-1,)),
    }
    graph = b.build(outputs)
    session, reference = Session(graph, ["cuda"]), Session(graph, ["cpu"])
    feeds = [cupy.asarray(normal(*SHAPE, seed=seed)) for seed in range(3)]
    feeds.insert(2, normal(*SHAPE, seed=3))
    results = [session.run({"x": x}) for x in feeds]
    for x, result in zip(feeds, results, strict=True):
        for name, expected in reference.run({"x": cupy.asnumpy(x)}).items():
            np.testing.assert_array_equal(cupy.asnumpy(result[name]), expected, err_msg=name)
    assert not cupy.may_share_memory(results[0]["twice"], results[0]["flat"])


def test_nothing_passes_through_the_host(cupy, monkeypatch):
    session = doubling()
    for copy in ("read", "write"):
        monkeypatch.setattr(f"gpurt.backends.cuda.queue.CudaQueue.{copy}", None)
    assert session.run({"x": cupy.ones(SHAPE, "f4")})["y"].min() == 2


def test_runs_are_ordered_with_whichever_stream_is_current(cupy):
    session = doubling()
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() { for (long t = clock64(); clock64() < t + 2e7;); }',
        "spin",
    )
    streams, sums = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)], []
    for value in range(1, 7):
        with streams[value % 2]:
            x = cupy.zeros(SHAPE, "f4")
            spin((1,), (1,), ())
            x.fill(value)
            sums.append(session.run({"x": x})["y"].sum())
    cupy.cuda.Device().synchronize()
    assert [int(total) for total in sums] == [2 * value * x.size for value in range(1, 7)]


def test_a_device_array_is_checked_like_any_other(cupy):
    with pytest.raises(InputError, match="must be float32, got float64"):
        doubling().run({"x": cupy.zeros(SHAPE)})


def test_a_run_maps_no_vendor_library_of_kernels(cupy):
    """Importing CuPy maps cuBLASLt for cuTENSOR's sake, if it finds it, and works without."""
    script = """
import cupy, gpurt, numpy as np
mapped = lambda: {line.split()[-1] for line in open("/proc/self/maps")}
before = mapped()
b = gpurt.GraphBuilder()
y = b.conv(b.input("x", (1, 8, 8, 8)), b.constant(np.ones((8, 8, 3, 3), "f4")))
session = gpurt.Session(b.build({"y": b.matmul(y, y)}), ["cuda"], "fp16")
session.run({"x": np.ones((1, 8, 8, 8), "f4")})
print(*mapped() - before)
"""
    added = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "/dev/nvidia" in added
    assert not [path for path in added.split() if "cublas" in path or "cudnn" in path]
