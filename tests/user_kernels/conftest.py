import pytest

import gpurt
from gpurt.frontends.onnx import operators  # noqa: F401 (registers the built-in ones)
from gpurt.frontends.onnx.operator import OPERATORS
from gpurt.ops.custom import REGISTERED
from gpurt.validation.cases.case import CASES
from tests.support import require_backend

APIS = {".cl": "opencl", ".cu": "cuda", ".comp": "vulkan"}


@pytest.fixture(autouse=True)
def _forget_ops(tmp_path, monkeypatch):
    """Other tests go through all the cases and operators. No test sees another's tunings."""
    monkeypatch.setattr("gpurt.backends.measurements.cache_directory", lambda: tmp_path)
    cases, built_in = list(CASES), set(OPERATORS)
    yield
    CASES[:] = cases
    REGISTERED.clear()
    for key in OPERATORS.keys() - built_in:
        del OPERATORS[key]


@pytest.fixture
def kernel_of(tmp_path):
    """Makes a Kernel of a text, and skips the test if no device takes its language."""

    def make(name, text, **options):
        path = tmp_path / name
        require_backend(options.get("backend") or APIS[path.suffix])
        path.write_text(text)
        return gpurt.Kernel(path, **options)

    return make
