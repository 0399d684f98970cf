"""What many tests share."""

import functools
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from PIL import Image

from gpurt.backends import registry
from gpurt.backends.base import BackendOptions
from gpurt.ir.types import is_float
from gpurt.runtime.introspection import loaded_plans

BACKENDS = ["cpu", *registry.GPU_APIS]


def require_backend(name):
    if name != "cpu" and (reason := registry.absence(name)):
        pytest.skip(f"{name}: {reason}")
    return name


@functools.cache
def is_gpu(name):
    absent = name == "cpu" or registry.absence(name)
    return not absent and registry.open_backend(name, BackendOptions()).info.is_gpu


def compiles_slowly(name):
    """Whether the backend runs kernels on a CPU, where tests can afford few distinct ones."""
    return name != "cpu" and not is_gpu(name)


def photo(shape, dtype):
    """An NHWC image: floats from 0 to 1, or integers over their type's range."""
    image = Image.open(Path(__file__).parents[1] / "examples" / "cat.jpg").resize(shape[2:0:-1])
    pixels = np.asarray(image.convert("RGB" if shape[3] == 3 else "L")).reshape(shape)
    if is_float(np.dtype(dtype)):
        return pixels.astype(dtype) / 255
    return (pixels.astype(int) + np.iinfo(dtype).min).astype(dtype)


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def relative_error(actual, expected):
    """The norm of the difference over the norm of `expected`; infinite if there is a NaN."""
    assert actual.shape == expected.shape
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    error = np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1)
    return np.inf if np.isnan(error) else error


def onnx_model(graph, opset=17, **initializers):
    """From ONNX's text syntax. A tuple stands for random data of that shape, a list for int64s."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g {graph}")
    for seed, (name, value) in enumerate(initializers.items(), start=100):
        if isinstance(value, tuple):
            value = normal(*value, seed=seed)
        value = np.asarray(value, np.int64 if isinstance(value, list) else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model


def random_feeds(session, seed=0):
    return {
        x.name: normal(*x.shape, seed=seed + position, dtype=x.dtype)
        for position, x in enumerate(session.inputs)
    }


def onnxruntime_outputs(model, feeds, rewrites=True):
    options = onnxruntime.SessionOptions()
    if not rewrites:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_close(actual, expected, tolerance=1e-4):
    """Two dicts of outputs: floats by relative error, and all else exactly."""
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        if is_float(wanted.dtype):
            assert relative_error(actual[name], wanted) <= tolerance, name
        else:
            np.testing.assert_array_equal(actual[name], wanted, err_msg=name)


def plans_of(session, feeds=None):
    """The plans that one run goes through."""
    feeds = random_feeds(session) if feeds is None else feeds
    return [loaded.plan for loaded in loaded_plans(session, feeds)]
