"""PyTorch's CUDA tensors, through the compiled module and through onnxruntime's IOBinding."""

import numpy as np
import pytest

import gpurt
from gpurt.compat import onnxruntime as ort
from tests.support import onnx_model, require_backend

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def _on_cuda():
    require_backend("cuda")
    if not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    torch.compiler.reset()
    with torch.no_grad():
        yield


def test_runs_are_queued_on_the_callers_stream_and_wait_for_nothing():
    fast, outputs = torch.compile(lambda x: -x, backend="gpurt"), []
    x = torch.empty(512, 1024, device="cuda")
    for stream in (torch.cuda.Stream(), torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            for value in range(3):
                torch.cuda._sleep(10**7)
                outputs.append(fast(x.fill_(value)).clone())
                x.fill_(-1)
        stream.synchronize()
    assert [(y.min().item(), y.max().item()) for y in outputs] == [(0, 0), (-1, -1), (-2, -2)] * 3
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**9)
        fast(x)
        assert not stream.query()
    stream.synchronize()


def test_a_temporary_input_is_read_before_its_memory_is_used_again():
    fast, outputs = torch.compile(lambda x: -x, backend="gpurt"), []
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in range(20):
            torch.cuda._sleep(10**7)
            outputs.append(fast(torch.full((1024, 512), float(value), device="cuda").t()))
        assert [y.unique().item() for y in outputs] == [-value for value in range(20)]


def test_tensors_are_not_copied_and_outputs_are_torchs_own(monkeypatch):
    from gpurt.backends.cuda.queue import CudaQueue

    model, x = nn.Linear(1024, 1024).cuda().eval(), torch.randn(512, 1024, device="cuda")
    fast, copies, launch, addresses = gpurt.compat.torch.compile(model, x), [], CudaQueue.launch, []
    first = fast(x)
    monkeypatch.setattr(CudaQueue, "_start_copy", lambda *arguments: copies.append(arguments))
    monkeypatch.setattr(
        CudaQueue, "launch", lambda *given: (addresses.extend(given[2].values()), launch(*given))
    )
    other, before = -x, torch.cuda.memory_allocated()
    second = fast(other)
    assert torch.cuda.memory_allocated() == before + second.nbytes
    assert (copies, sorted(addresses)) == ([], sorted([other.data_ptr(), second.data_ptr()]))
    torch.testing.assert_close((first, second), (model(x), model(other)), atol=1e-4, rtol=1e-4)


def test_a_bfloat16_module_and_a_change_through_data():
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU()).to("cuda", torch.bfloat16).eval()
    x = torch.randn(64, 8, device="cuda", dtype=torch.bfloat16).t()
    fast = torch.compile(model, backend="gpurt")
    for _ in range(2):
        torch.testing.assert_close(fast(x), model(x))
        model[0].weight.data.neg_()


def test_open_sizes_integers_and_outputs_of_every_kind():
    def function(x, count, scale):
        y = x * scale + count
        return y, y[0], y.sum(), y > 1, y[:0] + 1, (y + 1).t(), scale + 1

    fast, scale = torch.compile(function, backend="gpurt", dynamic=True), torch.tensor(2.0)
    for rows in (3, 5, 3, 3):
        x = torch.rand(rows, 4, device="cuda")
        torch.testing.assert_close(fast(x, rows + 7, scale), function(x, rows + 7, scale))


def test_autocast_and_a_model_that_moves_to_the_host():
    model, x = nn.Linear(64, 8).cuda().eval(), torch.randn(4, 64, device="cuda")
    fast = torch.compile(model, backend="gpurt")
    with torch.autocast("cuda"):
        torch.testing.assert_close(fast(x), model(x))
    model.cpu()
    torch.testing.assert_close(fast(x.cpu()), model(x.cpu()))


@pytest.mark.parametrize("stream", ["default", "own"])
def test_binding_tensors_by_their_pointers_as_optimum_does(stream):
    """A cache starts empty, some outputs have buffers, and others are left to the runtime."""
    model = onnx_model("""(float[1, n] x, float[1, m] past) => (float[1, k] present, float[1, n] y)
        { present = Concat <axis = 1> (past, x)  y = Neg (x) }""")
    session = ort.InferenceSession(model.SerializeToString(), providers=["CUDAExecutionProvider"])
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    binding, past = session.io_binding(), torch.empty(1, 0, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream() if stream == "own" else None):
        for step in range(4):
            torch.cuda._sleep(10**7)
            x = torch.full((1, 2), float(step), device="cuda")
            present = torch.empty(past.numel() + 2, device="cuda")
            for name, given in (("x", x), ("past", past)):
                address = given.data_ptr() or torch.empty(1, device="cuda").data_ptr()
                binding.bind_input(name, "cuda", 0, np.float32, given.shape, address)
            shape = (1, len(present))
            binding.bind_output("present", "cuda", 0, np.float32, shape, present.data_ptr())
            binding.bind_output("y", "cuda", 0)
            binding.synchronize_inputs()
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            past = present.view(shape)
            assert torch.from_dlpack(binding.get_outputs()[1]).tolist() == [[-step, -step]]
    assert past.tolist() == [[0, 0, 1, 1, 2, 2, 3, 3]]
