"""Weights stay in their file, and a session copes with what happens to that file."""

import gc
import os
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import gpurt
from gpurt.frontends.loader import load_program
from gpurt.ir import mapped_files
from gpurt.ir.mapped_files import file_of, unchanged
from tests.support import assert_close, normal, onnx_model

W = normal(48, 40)
FORMS = ["external", "inline"]


@pytest.fixture(autouse=True)
def map_small_files(monkeypatch):
    monkeypatch.setattr(mapped_files, "SMALLEST_MAPPED", 1024)


def saved(folder, form, model=None):
    """The model's path, and that of the file with its weights."""
    model = model or onnx_model("(float[n,48] x) => (float[n,40] y) { y = MatMul(x, w) }", w=W)
    path = folder / "m.onnx"
    onnx.save(model, path, save_as_external_data=form == "external", location="m.data")
    return path, folder / "m.data" if form == "external" else path


def check(session, rows):
    x = normal(rows, 48)
    assert_close(session.run({"x": x}), {"y": x @ W}, 1e-4)


@pytest.mark.parametrize("form", FORMS)
def test_weights_are_views_of_their_file(tmp_path, form):
    path, weights = saved(tmp_path, form)
    value = load_program(path).constants["w"].value
    assert file_of(value).name == str(weights)
    np.testing.assert_array_equal(value, W)


def test_inline_data_of_every_kind_keeps_its_values(tmp_path):
    nibbles = np.arange(2 * 4096) % 16
    packed = (nibbles[::2] | nibbles[1::2] << 4).astype(np.uint8).tobytes()
    model = onnx_model(
        """(bool c) => (float[] y, float[] z, float[] n, float[] d) {
            k = Constant<value = float {0.0}>()
            y = Add(k, listed)
            z = If<then_branch = t () => (float[] a) { a = Neg(inner) },
                   else_branch = e () => (float[] b) { b = Neg(listed) }>(c)
            n = Cast<to = 1>(narrow)
            d = Identity(default)
        }"""
    )
    graph = model.graph
    graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(2 * W))
    graph.node[2].attribute[0].g.initializer.append(numpy_helper.from_array(3 * W, "inner"))
    graph.input.append(helper.make_tensor_value_info("default", TensorProto.FLOAT, W.shape))
    graph.initializer.extend(
        [
            helper.make_tensor("listed", TensorProto.FLOAT, W.shape, W.ravel().tolist()),
            TensorProto(name="narrow", data_type=TensorProto.UINT4, dims=[8192], raw_data=packed),
            numpy_helper.from_array(4 * W, "default"),
        ]
    )
    path, _ = saved(tmp_path, "inline", model)
    expected = {"y": 3 * W, "z": -3 * W, "n": nibbles.astype(np.float32), "d": 4 * W}
    for given in (path, path.read_bytes()):
        outputs = gpurt.Session(given, ["cpu"]).run({"c": np.array(True)})
        assert_close(outputs, expected)
        assert not any(map(file_of, outputs.values()))


@pytest.mark.parametrize("form", FORMS)
def test_a_file_may_be_deleted_or_replaced(tmp_path, form, backend):
    path, weights = saved(tmp_path, form)
    session = gpurt.Session(path, [backend])
    (tmp_path / "new").write_bytes(bytes(weights.stat().st_size))
    (tmp_path / "new").replace(weights)
    weights.unlink()
    check(session, 3)


def emptied(path):
    path.write_bytes(b"")


def overwritten_with_its_old_time(path):
    before = path.stat()
    path.write_bytes(bytes(before.st_size))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("change", [emptied, overwritten_with_its_old_time])
def test_after_a_write_old_plans_run_and_new_ones_are_refused(tmp_path, form, change, backend):
    path, weights = saved(tmp_path, form)
    session = gpurt.Session(path, [backend])
    check(session, 3)
    change(weights)
    for _ in range(2):
        with pytest.raises(gpurt.ModelError, match=f"{weights.name} was written to"):
            check(session, 100)
    check(session, 3)


def test_a_weight_that_is_an_output_is_refused_after_a_write(tmp_path):
    model = onnx_model("(float[1] x) => (float[1] y, float[48,40] w) { y = Neg(x) }", w=W)
    path, _ = saved(tmp_path, "inline", model)
    session = gpurt.Session(path, ["cpu"])
    emptied(path)
    with pytest.raises(gpurt.ModelError, match="was written to"):
        session.run({"x": normal(1)})


@pytest.mark.skipif(sys.platform != "linux", reason="leases are Linux's")
def test_a_writer_waits_while_weights_are_read(tmp_path):
    path, _ = saved(tmp_path, "inline")
    file = file_of(load_program(path).constants["w"].value)
    with unchanged([file]), pytest.raises(BlockingIOError):
        os.open(path, os.O_WRONLY | os.O_NONBLOCK)
    os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))


def test_a_tflite_file_is_mapped_too(tmp_path):
    tflite = pytest.importorskip("tests.tflite_support")
    graph = tflite.one_op("ADD", [tflite.Tensor(W.shape), tflite.constant(W)])
    (path := tmp_path / "m.tflite").write_bytes(tflite.tflite_file(graph))
    assert all(file_of(x.value) for x in load_program(path).constants.values())
    session = gpurt.Session(path, ["cpu"])
    emptied(path)
    (y,) = session.run({session.inputs[0].name: W}).values()
    np.testing.assert_array_equal(y, 2 * W)


def test_the_host_keeps_no_packed_weights(tmp_path, kernel_backend):
    weights = {f"w{i}": normal(128, 128, 3, 3, seed=i) for i in range(16)}
    nodes = " ".join(f"x{i + 1} = Conv<pads=[1,1,1,1]>(x{i}, w{i})" for i in range(16))
    model = onnx_model(f"(float[1,128,4,4] x0) => (float[] x16) {{ {nodes} }}", **weights)
    path, total = saved(tmp_path, "inline", model)[0], sum(w.nbytes for w in weights.values())
    gpurt.Session(path, [kernel_backend])  # imports, and compiles
    gc.collect()
    tracemalloc.start()
    try:
        with gpurt.Session(path, [kernel_backend]):
            kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 0.2 * total
    assert peak < 0.9 * total


def test_a_table_of_embeddings_is_scanned_to_its_end_without_a_copy(tmp_path, kernel_backend):
    table = normal(1 << 15, 32)
    table[-1, -1] = 1e6  # which fp16 cannot hold
    graph = """(int64[2] i, float[2,32] ones) => (float[] y) {
        rows = Gather(table, i) product = MatMul(ones, w) sum = Add(product, rows) y = Abs(sum) }"""
    model = onnx_model(graph, table=table, w=(32, 32))
    path = saved(tmp_path, "inline", model)[0]
    feeds = {"i": np.array([0, -1]), "ones": np.ones((2, 32), np.float32)}
    outputs = gpurt.Session(path, [kernel_backend], "fp16").run(feeds)
    assert outputs["y"][1, -1] == pytest.approx(1e6, 1e-3)
    tracemalloc.start()
    try:
        gpurt.Session(path, [kernel_backend], "fp16")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.5 * table.nbytes
