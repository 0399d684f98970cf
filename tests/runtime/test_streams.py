"""Runs among the work of other streams, threads and libraries. These need a CUDA device."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpurt import GraphBuilder, InputError, Session
from gpurt.compat import onnxruntime as ort
from tests.support import onnx_model, require_backend

SHAPE = (512, 1024)


@pytest.fixture
def cupy():
    require_backend("cuda")
    return pytest.importorskip("cupy")


@pytest.fixture
def torch(cupy):
    return pytest.importorskip("torch")


@pytest.fixture
def stall(cupy):
    """Keeps the current stream busy, so that work which is not ordered with it overtakes."""
    source = 'extern "C" __global__ void f(int n) { for (long t = clock64(); clock64() < t + n;); }'
    kernel = cupy.RawKernel(source, "f")
    return lambda cycles=10**7: kernel((1,), (1,), (np.int32(cycles),))


def negating(shape=SHAPE, **options):
    b = GraphBuilder()
    y = b.elementwise("neg", b.input("x", shape))
    return Session(b.build({"y": y}), ["cuda"], **options)


def values_of(arrays):
    return [(float(y.min()), float(y.max())) for y in arrays]


def negated(count):
    return [(-value, -value) for value in range(count)]


@pytest.mark.parametrize("shape", [SHAPE, (4, 4)])
def test_a_torch_temporary_is_kept_until_it_is_read(torch, stall, shape):
    session, outputs = negating(shape), []
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in range(20):
            stall()
            outputs.append(session.run({"x": torch.full(shape, float(value), device="cuda")})["y"])
    assert values_of(outputs) == negated(20)


def test_a_torch_input_may_be_refilled_on_its_stream_at_once(torch, stall):
    session, outputs = negating(), []
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.empty(SHAPE, device="cuda")
        for value in range(20):
            stall()
            outputs.append(torch.from_dlpack(session.run({"x": x.fill_(value)})["y"]))
            x.fill_(-1)
        assert values_of(outputs) == negated(20)


def test_a_cupy_temporary_of_another_streams_pool_is_kept_until_it_is_read(cupy, stall):
    session, outputs = negating(), []
    making, running = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    for value in range(20):
        with making:
            feeds = {"x": cupy.full(SHAPE, value, "f4")}
        running.wait_event(making.record())
        with running:
            stall()
            outputs.append(session.run(feeds)["y"])
        del feeds
    running.synchronize()
    assert values_of(outputs) == negated(20)


def test_an_unknown_librarys_input_has_been_read_when_the_run_returns(cupy, stall):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    session, x = negating(), cupy.ones(SHAPE, "f4")
    other = cupy.cuda.Stream(non_blocking=True)
    session.run({"x": x})
    stall()
    y = session.run({"x": Foreign(x)})["y"]
    with other:
        x.fill(7)
    assert values_of([y]) == [(-1, -1)]


@pytest.mark.parametrize("placement", [None, {"Neg": "cpu"}])
def test_threads_with_per_thread_streams_share_a_session(cupy, placement):
    """The device takes longer over a run than the host does, so unordered runs would overlap.

    The arrays are small, since large ones are read in place, by launches that CUDA itself orders.
    """
    b, shape = GraphBuilder(), (128, 1024)
    y, identity = b.input("x", shape), b.constant(np.eye(shape[1], dtype="f4"))
    for _ in range(24):
        y = b.matmul(y, identity)
    session = Session(b.build({"y": b.elementwise("neg", y)}), ["cuda"], placement=placement)

    def work(first):
        with cupy.cuda.Stream.ptds:
            inputs = [cupy.full(shape, first + value, "f4") for value in range(100)]
            return values_of([session.run({"x": x})["y"] for x in inputs])

    with ThreadPoolExecutor(4) as pool:
        assert [y for own in pool.map(work, range(0, 400, 100)) for y in own] == negated(400)


def test_a_thread_does_not_overtake_another_on_its_per_thread_stream(cupy, stall):
    session, shape = negating((4, 4)), (4, 4)

    def start(value, cycles):
        with cupy.cuda.Stream.ptds:
            x = cupy.full(shape, value, "f4")
            stall(cycles)
            return x, session.run({"x": x})["y"]

    def finish(y):
        with cupy.cuda.Stream.ptds:
            return values_of([y])[0]

    with ThreadPoolExecutor(1) as slow, ThreadPoolExecutor(1) as quick:
        for _ in range(3):  # the first round allocates memory, which waits for the device
            turns = enumerate([(slow, 10**8), (quick, 0)])
            runs = [(pool, pool.submit(start, i, cycles).result()) for i, (pool, cycles) in turns]
            assert [pool.submit(finish, y).result() for pool, (_, y) in runs] == negated(2)


@pytest.mark.parametrize("bound", [False, True])
def test_the_look_alike_runs_on_the_users_compute_stream(cupy, stall, bound):
    stream, x = cupy.cuda.Stream(non_blocking=True), cupy.zeros(SHAPE, "f4")
    model = onnx_model("(float[512,1024] x) => (float[512,1024] y) { y = Neg (x) }")
    options = {"user_compute_stream": str(stream.ptr)}
    providers = ["TensorrtExecutionProvider", ("CUDAExecutionProvider", options)]
    session, outputs = ort.InferenceSession(model.SerializeToString(), providers=providers), []
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, SHAPE, x.data.ptr)
    binding.bind_output("y")
    for value in range(5):
        with stream:
            stall()
            x.fill(value)
        if bound:
            session.run_with_iobinding(binding)
        outputs += binding.copy_outputs_to_cpu() if bound else session.run(None, {"x": x})
    assert values_of(outputs) == negated(5)


def test_a_managed_array_is_an_input(cupy):
    x = cupy.ndarray(SHAPE, "f4", cupy.cuda.malloc_managed(4 * SHAPE[0] * SHAPE[1]))
    x.fill(3)
    assert values_of(negating().run({"x": x}).values()) == [(-3, -3)]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_tensor_that_requires_grad_is_an_input(torch, device):
    x = torch.ones(SHAPE, device=device, requires_grad=True)
    assert values_of(negating().run({"x": x}).values()) == [(-1, -1)]


def test_a_tensor_that_cannot_be_imported_gets_our_error(torch):
    with pytest.raises(InputError, match="the input 'x'"):
        negating().run({"x": torch.ones(SHAPE, device="cuda").to_sparse()})
