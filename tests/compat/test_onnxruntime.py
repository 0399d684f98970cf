"""The same programs, through onnxruntime and through its look-alike."""

import queue

import numpy as np
import onnx
import onnxruntime
import pytest

import gpurt
from gpurt.compat import onnxruntime as ort
from tests.support import normal, onnx_model, require_backend

X = normal(2, 3)
CPU = ["CPUExecutionProvider"]


def model_bytes():
    model = onnx_model(
        """(float[batch,3] x, float[3] bias) => (float[batch,3] y, bool[batch,3] less) {
        y = Add (x, bias)
        less = Less (x, y)
    }""",
        bias=(3,),
    )
    model.producer_name, model.doc_string, model.model_version = "tests", "adds", 7
    onnx.helper.set_model_props(model, {"labels": "a,b"})
    return model.SerializeToString()


def open_session(api):
    options = api.SessionOptions()
    options.graph_optimization_level = api.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = api.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads, options.log_severity_level = 2, 4  # run_async needs two
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    api.disable_telemetry_events()
    return api.InferenceSession(model_bytes(), sess_options=options, providers=CPU)


def describe(api):
    session = open_session(api)
    lists = (session.get_inputs(), session.get_outputs(), session.get_overridable_initializers())
    meta = session.get_modelmeta()
    return [
        [[(x.name, x.type, x.shape) for x in listed] for listed in lists],
        (meta.producer_name, meta.graph_name, meta.description, meta.version),
        meta.custom_metadata_map,
        session.get_providers()[0],
        session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning"),
    ]


def run(api):
    session, value = open_session(api), api.OrtValue.ortvalue_from_numpy(X)
    return [
        session.run(None, {"x": X}),
        session.run(["less", "y"], {"x": X, "bias": X[0]}, api.RunOptions()),
        session.run([], {"x": X.tolist()}),
        session.run(["y"], {"x": value}),
        session.run_with_ort_values(["y"], {"x": value})[0].numpy(),
        (value.shape(), value.data_type(), value.element_type(), value.device_name()),
        value.data_ptr() == X.ctypes.data,
    ]


def bind(api):
    session, x, y = open_session(api), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("less")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    first = [array.copy() for array in binding.copy_outputs_to_cpu()]
    x *= 2
    session.run_with_iobinding(binding)
    return [first, y, [value.shape() for value in binding.get_outputs()]]


def run_async(api):
    session, calls, results = open_session(api), queue.Queue(), []
    for names, x in ((None, X), (["les"], X), (["less"], X[0]), (["y"], 2 * X)):
        session.run_async(names, {"x": x}, lambda *given: calls.put(given), len(results))
        outputs, user_data, error = calls.get(timeout=60)
        results.append((outputs, user_data, bool(error)))
    return results


def share(api):
    session, x, y = open_session(api), X.copy(), np.zeros_like(X)
    binding, value = session.io_binding(), api.OrtValue.from_dlpack(x)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", api.OrtValue.from_dlpack(y.__dlpack__()))
    binding.bind_output("less")
    x *= 2
    session.run_with_iobinding(binding)
    vector = binding.get_outputs_as_ortvaluevector()
    copies = vector.to_dlpacks(lambda capsule: api.OrtValue.from_dlpack(capsule).numpy().copy())
    return [y, copies[0], len(vector), vector[1].numpy(), vector.element_type_at(1)]


@pytest.mark.parametrize("program", [describe, run, bind, run_async, share])
def test_a_program_gives_the_same_results(program):
    np.testing.assert_equal(program(ort), program(onnxruntime))


def test_options_have_the_same_attributes():
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ort, name)(), getattr(onnxruntime, name)()
        for attribute in dir(ours):
            if not attribute.startswith("_"):
                assert hasattr(theirs, attribute), attribute


def test_gpu_providers_run_anywhere_and_say_where():
    providers = [("CUDAExecutionProvider", {"device_id": "0"}), "DmlExecutionProvider", *CPU]
    session = ort.InferenceSession(model_bytes(), providers=providers)
    assert session.run(["y"], {"x": X})[0].shape == X.shape
    assert set(session.get_providers()) <= set(ort.get_available_providers())
    assert (ort.get_device() == "GPU") == (session.get_providers() != CPU)


def test_optimum_finds_the_models_path(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(model_bytes())
    for model in (path, model_bytes()):
        ours, theirs = (api.InferenceSession(model, providers=CPU) for api in (ort, onnxruntime))
        assert ours._model_path == theirs._model_path


def test_a_dimension_can_be_fixed():
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    assert ort.InferenceSession(model_bytes(), options).get_inputs()[0].shape == [2, 3]


def test_values_stay_on_a_cuda_device():
    require_backend("cuda")
    session = ort.InferenceSession(model_bytes(), providers=["CUDAExecutionProvider"])
    x = ort.OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    y = ort.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32, "cuda", 0)
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_ortvalue_output("y", y)
    binding.bind_output("less", "cuda")
    x.update_inplace(2 * X)
    session.run_with_iobinding(binding)
    assert [value.device_name() for value in binding.get_outputs()] == ["cuda", "cuda"]
    expected = open_session(onnxruntime).run(None, {"x": 2 * X})
    np.testing.assert_equal([y.numpy(), binding.copy_outputs_to_cpu()[1]], expected)


def test_mistakes_are_named():
    session = open_session(ort)
    with pytest.raises(gpurt.InputError, match="did you mean 'less'"):
        session.run(["les"], {"x": X})
    with pytest.raises(gpurt.InputError, match="list of names"):
        ort.InferenceSession(model_bytes(), providers="CPUExecutionProvider")
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(normal(4, 3)))
    with pytest.raises(gpurt.InputError, match="4x3 cannot take one of float32, 2x3"):
        session.run_with_iobinding(binding)


def test_a_provider_option_that_has_no_effect_is_reported(caplog):
    options = {"trt_int8_enable": True, "trt_dla_enable": False, "gpu_mem_limit": 1 << 30}
    ort.InferenceSession(model_bytes(), providers=[("TensorrtExecutionProvider", options)])
    reported = [line for line in caplog.messages if "provider option" in line]
    assert reported == ["the provider option 'trt_int8_enable' has no effect in gpurt"]


def test_providers_must_agree_on_the_device():
    names = ["TensorrtExecutionProvider", "CUDAExecutionProvider"]
    with pytest.raises(gpurt.InputError, match="agree on device_id"):
        ort.InferenceSession(model_bytes(), None, names, [{"device_id": 0}, {"device_id": 1}])


@pytest.mark.parametrize(
    ("name", "own", "mistake"),
    [
        ("NoSuchFile", gpurt.ModelError, lambda api: api.InferenceSession("missing.onnx")),
        ("InvalidProtobuf", gpurt.ModelError, lambda api: api.InferenceSession(b"junk")),
        ("InvalidArgument", gpurt.InputError, lambda api: open_session(api).run(["z"], {"x": X})),
        ("InvalidArgument", gpurt.InputError, lambda api: open_session(api).run([], {"x": X[0]})),
        (None, gpurt.InputError, lambda api: open_session(api).run(None, {})),
        (None, gpurt.InputError, lambda api: open_session(api).run_async(None, {}, print, None)),
    ],
)
def test_errors_are_of_both_libraries_classes(name, own, mistake):
    for api in (onnxruntime, ort):
        classes = api.capi.onnxruntime_pybind11_state
        with pytest.raises(getattr(classes, name) if name else ValueError) as caught:
            mistake(api)
    assert isinstance(caught.value, own)


def test_dlpack_refuses_what_it_cannot_share():
    with pytest.raises(gpurt.InputError, match="must be contiguous"):
        ort.OrtValue.from_dlpack(X.T)
    with pytest.raises(TypeError, match="no DLPack tensor"):
        ort.OrtValue.from_dlpack([1.0])


def test_dlpack_and_run_async_on_a_cuda_device():
    require_backend("cuda")
    import cupy

    session, x, calls = open_session(ort), cupy.asarray(X), queue.Queue()
    for given in (x, x.__dlpack__()):
        value = ort.OrtValue.from_dlpack(given)
        assert (value.device_name(), value.data_ptr()) == ("cuda", x.data.ptr)
        session.run_async(None, {"x": value}, lambda *given: calls.put(given), None)
        np.testing.assert_equal(calls.get(timeout=60), (session.run(None, {"x": X}), None, ""))
