import gc
import logging
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest

import gpurt
from gpurt import DeviceError, GraphBuilder, InputError, Session
from gpurt.backends import registry
from gpurt.backends.gpu.backend import MAX_ELEMENTS, GpuBackend
from tests.support import assert_close, normal, onnx_model, plans_of, require_backend


def dense(batch="n"):
    graph = f"(float[{batch},8] x) => (float[] y) {{ h = MatMul(x, w) y = Softmax(h) }}"
    return onnx_model(graph, w=(8, 8))


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        (
            {"xs": normal(2, 8)},
            r"no input 'xs' \(did you mean 'x'\?\); it takes 'x' \(float32, nx8",
        ),
        ({}, "the input 'x' .* is missing"),
        ({"x": normal(2, 7)}, "must have the shape nx8, got 2x7"),
        ({"x": normal(8)}, "must have the shape nx8, got 8"),
        ({"x": np.ones((2, 8))}, r"must be float32, got float64; convert it with \.astype"),
        ({"x": [[1], [1, 2]]}, "is no float32 array"),
        (normal(2, 8), "must be a dict of name to array"),
    ],
)
def test_a_wrong_input_is_named(feeds, message):
    with pytest.raises(InputError, match=message):
        Session(dense(), ["cpu"]).run(feeds)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"backends": ["cuda:99"]}, DeviceError, "is not available: |this machine has cuda:0"),
        ({"backends": ["opencl:99"]}, DeviceError, "is not available: |this machine has opencl:0"),
        ({"backends": ["metal"]}, InputError, "no backend 'metal': choose from cuda"),
        ({"backends": "cpu"}, InputError, "must be a list"),
        ({"precision": "fp8"}, InputError, "one of None, 'tf32', 'fp16'"),
    ],
)
def test_a_wrong_option_is_named(options, error, message):
    with pytest.raises(error, match=message):
        Session(dense(), **options)


@pytest.mark.parametrize(
    "form", [np.asfortranarray, lambda x: x.astype(">f4"), lambda x: x[::-1].copy()[::-1], list]
)
def test_an_arrays_layout_does_not_matter(backend, form):
    session, x = Session(dense(), [backend]), normal(3, 8)
    assert_close(session.run({"x": form(x)}), session.run({"x": x}), 0)


def test_outputs_belong_to_the_caller(backend):
    b = GraphBuilder()
    x = b.input("x", (3, 8))
    y = b.softmax(x)
    graph = b.build({"y": y, "twin": y, "same": x, "constant": b.constant([1.0, 2.0])})
    session, feeds = Session(graph, [backend]), {"x": normal(3, 8)}
    outputs = session.run(feeds)
    expected = {name: array.copy() for name, array in outputs.items()}
    session.run({"x": normal(3, 8, seed=1)})
    for name, array in outputs.items():
        np.testing.assert_array_equal(array, expected[name])
        array[...] = 7
    assert_close(session.run(feeds), expected, 0)


def test_eight_threads_share_a_session_while_its_arena_grows(backend):
    feeds = [{"x": normal(1 + 9 * (seed % 8), 8, seed=seed)} for seed in range(200)]
    expected = list(map(Session(dense(), [backend]).run, feeds))
    with ThreadPoolExecutor(8) as pool:
        actual = list(pool.map(Session(dense(), [backend]).run, feeds))
    for mine, theirs in zip(actual, expected, strict=True):
        assert_close(mine, theirs, 0)


def test_closing_frees_the_memory_without_a_garbage_collection(kernel_backend, request):
    gc.disable()
    request.addfinalizer(gc.enable)
    with Session(dense(3), [kernel_backend]) as session:
        holders = [
            weakref.ref(tensor.root)
            for step in plans_of(session)[0].steps
            for tensor in (*step.inputs, *step.outputs)
        ]
        assert any(holder().buffer is not None for holder in holders)
    assert all(holder() is None for holder in holders)
    with pytest.raises(InputError, match="closed"):
        session.run({"x": normal(3, 8)})


def test_running_out_of_memory_gives_the_sizes_and_leaves_the_session_usable(backend, monkeypatch):
    session, small = Session(dense(), [backend]), {"x": normal(3, 8)}
    expected = session.run(small)
    opened = plans_of(session, small)[0].backends[backend]
    monkeypatch.setattr(opened, "info", replace(opened.info, memory_bytes=100_000))
    with pytest.raises(DeviceError, match=r"[0-9,]+ bytes were needed, and it has 100,000"):
        session.run({"x": normal(10_000, 8)})
    assert_close(session.run(small), expected, 0)


@pytest.mark.parametrize("backend", ["cpu", "cuda"])  # NVIDIA's OpenCL grants any request
def test_a_failed_allocation_leaves_the_device_usable(backend):
    session, feeds = Session(dense(), [require_backend(backend)]), {"x": normal(3, 8)}
    expected = session.run(feeds)
    with pytest.raises(DeviceError, match="1,125,899,906,842,624"):
        plans_of(session, feeds)[0].backends[backend].allocate(1 << 50)
    assert_close(session.run(feeds), expected, 0)


def test_a_load_that_runs_out_of_memory_says_so_and_restarts_the_collector(monkeypatch):
    monkeypatch.setattr("gpurt.runtime.session.load_program", lambda model: np.empty(1 << 50, "u1"))
    with pytest.raises(DeviceError, match=r"out of memory.*1\.00 PiB"):
        Session(dense(), ["cpu"])
    assert gc.isenabled()


def test_kernels_refuse_tensors_that_an_int_cannot_index(kernel_backend):
    b = GraphBuilder()
    y = b.elementwise("add", b.input("a", (2**16, 1), "int8"), b.input("b", (2**15 + 1,), "int8"))
    with pytest.raises(gpurt.UnsupportedError, match=f"its limit is {MAX_ELEMENTS:,}"):
        Session(b.build({"y": y}), [kernel_backend])


@pytest.mark.parametrize(
    "use",
    [
        lambda b, x: b.elementwise("neg", b.slice(x, 1, slice(1))),
        lambda b, x: b.transpose(x, (1, 0)),
    ],
    ids=["a thin slice", "a permute"],
)
def test_kernels_refuse_views_that_an_int_cannot_index(kernel_backend, use):
    b = GraphBuilder()
    graph = b.build({"y": use(b, b.input("x", (2**16, 2**15 + 1), "int8"))})
    with pytest.raises(gpurt.UnsupportedError, match=f"its limit is {MAX_ELEMENTS:,}"):
        Session(graph, [kernel_backend])


def test_a_fallback_to_numpy_is_logged_once_with_its_reason(kernel_backend, monkeypatch, caplog):
    monkeypatch.setattr(registry, "default_backends", lambda: [kernel_backend, "cpu"])
    refusal = lambda self, node: "it is shy" if node.op.head.name == "softmax" else None  # noqa: E731
    monkeypatch.setattr(GpuBackend, "refusal", refusal)
    for session in (Session(dense()), Session(dense(), [kernel_backend, "cpu"])):
        for batch in (1, 2):
            session.run({"x": normal(batch, 8)})
    assert caplog.messages == [f"numpy runs Softmax 'y', not {kernel_backend}: it is shy"]


def test_having_no_gpu_is_logged_once_with_its_reason(monkeypatch, caplog, request):
    monkeypatch.setattr(registry, "absence", lambda api: "no driver")
    registry.default_backends.cache_clear()
    request.addfinalizer(registry.default_backends.cache_clear)
    for _ in range(2):
        Session(dense(1))
    ((_, level, message),) = caplog.record_tuples
    assert level == logging.WARNING
    assert "through numpy (cuda: no driver" in message


@pytest.mark.parametrize("given_as", ["path", "bytes", "proto"])
def test_a_session_pickles_as_its_model_and_options(backend, given_as, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense(3), "m.onnx")
    model = {"path": "m.onnx", "bytes": dense(3).SerializeToString(), "proto": dense(3)}[given_as]
    session, feeds = Session(model, [backend], placement={"Softmax": "cpu"}), {"x": normal(3, 8)}
    pickled = pickle.dumps(session)
    monkeypatch.chdir(tmp_path.parent)
    copy = pickle.loads(pickled)
    assert len(pickled) < 2000
    assert_close(copy.run(feeds), session.run(feeds), 0)
    backends = {step.op: step.backend.name for step in plans_of(copy)[0].steps}
    assert (backends["matmul"], backends["softmax"]) == (backend, "cpu")
