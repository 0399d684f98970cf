"""Large arrays on their way to and from a device, in pieces that are made tiny here."""

import gc
import threading

import numpy as np
import pytest

from gpurt import GraphBuilder, InputError, Session
from gpurt.backends import host_copies, registry
from gpurt.backends.base import BackendOptions
from gpurt.backends.gpu import host_arrays, staging
from gpurt.ir.types import BFLOAT16, FLOAT16
from gpurt.tensor.tensor import RootTensor
from tests.support import normal

SHAPE = (3, 5, 160, 320)  # 3 MB


def use_tiny_pieces(patch):
    patch.setattr(host_copies, "_PIECE_BYTES", 1000)
    for name, nbytes in {
        "THREADED_BYTES": 2000,
        "_UPLOAD_BYTES": 2000,
        "_DOWNLOAD_BYTES": 3072,
        "_LEAST_STAGING_BYTES": 4096,
        "_MOST_STAGING_BYTES": 16384,
        "_MOST_BYTES_LATER": 30000,
    }.items():
        patch.setattr(staging, name, nbytes)


@pytest.fixture
def device(kernel_backend, monkeypatch):
    use_tiny_pieces(monkeypatch)
    return registry.open_backend(kernel_backend, BackendOptions())


def tensor_on(device, dtype, shape):
    tensor = RootTensor(device.name, dtype, shape)
    tensor.buffer, tensor.start = device.allocate(tensor.nbytes + 512), 512
    return tensor


def negation(backend):
    b = GraphBuilder()
    return Session(b.build({"y": b.elementwise("neg", b.input("x", SHAPE))}), [backend])


@pytest.mark.parametrize("nbytes", [1, 1999, 2000, 3073, 16384, 16385, 50001])
def test_real_bytes_arrive_and_return_and_their_neighbours_stay(device, nbytes):
    expected = np.random.default_rng(0).integers(0, 256, nbytes + 200, np.uint8)
    buffer, inner = device.allocate(expected.size), expected[100:-100][::-1].copy()
    device.write_bytes(buffer, 0, expected)
    expected[100:-100] = inner
    device.write_bytes(buffer, 100, inner)
    inner[:] = 0
    np.testing.assert_array_equal(device.read_bytes(buffer, 0, expected.size), expected)
    np.testing.assert_array_equal(device.read_bytes(buffer, 100, nbytes), expected[100:-100])


@pytest.mark.parametrize("dtype", [np.dtype("float32"), FLOAT16, BFLOAT16], ids=str)
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.transpose(2, 0, 1),
        lambda x: x[::-1, 1:, ::2],
        lambda x: x.reshape(-1)[::3],
        lambda x: np.broadcast_to(x[0, 0], (40, 70)),
    ],
    ids=["dense", "transposed", "sliced", "flat", "broadcast"],
)
def test_real_arrays_are_converted_on_their_way(device, view, dtype, monkeypatch):
    array = view(normal(7, 31, 70))
    tensor = tensor_on(device, dtype, array.shape)
    if array.dtype != dtype or not array.flags.c_contiguous:
        monkeypatch.setattr(np, "ascontiguousarray", None)
    device.write(tensor, array)
    monkeypatch.undo()
    assert device.read(tensor).tobytes() == array.astype(dtype).tobytes()


@pytest.mark.parametrize("sizes", [[], [3], [5, 2000, 1, 700], [4000, 4000]])
def test_real_later_reads_see_the_bytes_of_their_time(device, sizes):
    tensors = [tensor_on(device, np.dtype("float32"), (size,)) for size in sizes]
    reads = []
    for seed in range(3):
        for tensor in tensors:
            device.write(tensor, normal(tensor.size, seed=seed))
        reads.append(device.read_later(tensors))
    for seed, (arrays, fill) in enumerate(reads):
        (other := threading.Thread(target=fill)).start()
        other.join()
        assert [x.tolist() for x in arrays] == [normal(n, seed=seed).tolist() for n in sizes]


def test_a_failed_piece_is_raised_and_its_slow_neighbour_spoils_no_later_copy(device, monkeypatch):
    tensor, copy = tensor_on(device, np.dtype("float32"), (1000,)), host_copies.Copies._copy
    late = []

    def failing(self, number, to, piece):
        late.append((to, piece))
        if number == 3:
            copy(self, number, to[:1], piece)

    with monkeypatch.context() as patch:
        patch.setattr(host_copies.Copies, "_copy", failing)
        with pytest.raises(ValueError, match="reshape"):
            device.write(tensor, normal(1000, seed=1))
    device.write(tensor, normal(1000))
    assert not any(np.shares_memory(to, device.queue._staging.bytes) for to, _ in late)
    np.testing.assert_array_equal(device.read(tensor), normal(1000))


def test_real_outputs_are_recycled_only_once_every_view_is_dropped(kernel_backend):
    session, x = negation(kernel_backend), normal(*SHAPE)
    first = session.run({"x": x})["y"]
    address, view = first.ctypes.data, first[1:].view(np.int32)[::2]
    del first
    second = session.run({"x": x + 1})["y"]
    np.testing.assert_array_equal(view.view(np.float32), -x[1::2])
    del view
    third = session.run({"x": (x + 2).astype(">f4")})["y"]
    assert third.ctypes.data == address
    session.close()
    np.testing.assert_array_equal(second, -(x + 1))
    np.testing.assert_array_equal(third, -(x + 2))


def test_real_pinned_arrays_are_not_staged(kernel_backend, monkeypatch):
    session, x = negation(kernel_backend), normal(*SHAPE)
    both = session.empty((2, *SHAPE), "float32")
    both[0], both[1] = 0, x
    monkeypatch.setattr(staging.StagedCopies, "_write_in_pieces", None)
    np.testing.assert_array_equal(session.run({"x": both[1]})["y"], -x)
    np.testing.assert_array_equal(session.run_async({"x": both[1]}).result()["y"], -x)
    monkeypatch.undo()
    np.testing.assert_array_equal(session.run({"x": both[1, ::-1]})["y"], -x[::-1])


def test_real_pinned_arrays_outlive_their_session_and_suit_any_other(backend):
    with negation(backend) as session:
        x = session.empty(SHAPE, np.float32)[:]
    assert (host_arrays.pinned_under(x) is None) == (backend == "cpu")
    del session
    gc.collect()
    x[:] = normal(*SHAPE)
    for other in {"cpu", backend, *(info.backend for info in registry.devices()[:2])}:
        np.testing.assert_array_equal(negation(other).run({"x": x})["y"], -normal(*SHAPE))


@pytest.mark.parametrize(("shape", "dtype"), [(5, "int8"), ((), bool), ((0, 3), BFLOAT16)])
def test_empty_is_as_numpys(shape, dtype):
    x, like = negation("cpu").empty(shape, dtype), np.empty(shape, dtype)
    assert (x.shape, x.dtype) == (like.shape, like.dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        (("batch", 3), "float32", "shape must be"),
        ((-1, 3), "float32", "shape must be"),
        ((2**40, 2**40), "float32", "shape must be"),
        (None, "float32", "shape must be"),
        ((2, 3), object, "dtype must be"),
        ((2, 3), "floot", "dtype must be"),
    ],
)
def test_empty_refuses_what_no_model_takes(shape, dtype, message):
    with pytest.raises(InputError, match=message):
        negation("cpu").empty(shape, dtype)
