"""What is particular to Vulkan: missing pieces, limits, lifetimes and barriers."""

import gc
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpurt
from gpurt.backends.base import BackendOptions
from gpurt.backends.gpu.codegen.kernel_files import BUILT_IN
from gpurt.backends.registry import open_backend
from tests.support import assert_close, normal, onnx_model, plans_of, random_feeds, require_backend

TWO_STEPS = "(float[4,8] x) => (float[4,8] y) { h = MatMul(x, w) y = Softmax(h) }"


@pytest.fixture(autouse=True)
def vulkan():
    return open_backend(require_backend("vulkan"), BackendOptions())


def python(code, **environment):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("setting_up", "environment", "advice"),
    [
        ("import sys; sys.modules['vulkan'] = None", {}, "`vulkan` extra"),
        ("", {"VK_DRIVER_FILES": "none.json", "VK_ICD_FILENAMES": "none.json"}, "mesa-lavapipe"),
        ("", {"PATH": ""}, "glslang is not on the PATH"),
    ],
)
def test_a_missing_piece_is_named(setting_up, environment, advice):
    code = f"{setting_up}\nfrom gpurt.backends.registry import absence\nprint(absence('vulkan'))"
    assert advice in python(code, **environment)


def test_a_compile_error_names_the_file_and_the_line(tmp_path):
    (tmp_path / "portable").mkdir()
    copy = shutil.copy(BUILT_IN / "portable/softmax.c", tmp_path / "portable/softmax.c")
    lines = copy.read_text().splitlines()
    copy.write_text("\n".join([*lines[:-1], "undeclared = 1;", "}"]))
    with pytest.raises(gpurt.DeviceError, match=rf"softmax\.c:{len(lines)}: 'undeclared'"):
        gpurt.Session(onnx_model(TWO_STEPS, w=(8, 8)), ["vulkan"], kernels=tmp_path)


def test_a_grid_longer_than_65535_groups_and_copies_larger_than_the_staging_memory():
    size = 65536 * 256 + 1001  # odd, so a thread takes one element
    x = np.random.default_rng(0).integers(-100, 100, size, np.int8)
    model = onnx_model(f"(int8[{size}] x) => (int8[{size}] y) {{ y = Neg(x) }}")
    assert np.array_equal(gpurt.Session(model, ["vulkan"]).run({"x": x})["y"], -x)


def test_a_buffer_beyond_a_binding_is_refused(vulkan):
    with pytest.raises(gpurt.DeviceError, match="in one buffer"):
        vulkan.allocate(vulkan.max_buffer_bytes + 1)


def test_a_weight_beyond_a_binding_is_refused_when_scheduling(vulkan):
    model = onnx_model(TWO_STEPS, w=(8, 8))
    (node, *_) = plans_of(gpurt.Session(model, ["cpu"]))[0].graph.nodes
    vulkan.max_buffer_bytes = 255
    assert vulkan.refusal(node) == "a constant has 256 bytes, and one buffer holds 255"


def test_a_session_frees_what_it_made():
    from gpurt.backends.vulkan.driver import Owner

    def owners_after_a_session():
        with gpurt.Session(onnx_model(TWO_STEPS, w=(8, 8)), ["vulkan"]) as session:
            session.run(random_feeds(session))
        del session
        gc.collect()
        gc.collect()  # what waited for the queue to finish
        return sum(issubclass(type(thing), Owner) for thing in gc.get_objects())

    assert owners_after_a_session() == owners_after_a_session()


def test_sessions_on_many_threads_share_the_device():
    model = onnx_model(TWO_STEPS, w=(8, 8))
    reference = gpurt.Session(model, ["cpu"])

    def work(seed):
        feeds = {"x": normal(4, 8, seed=seed)}
        session = gpurt.Session(model, ["vulkan"])
        for _ in range(10):
            assert_close(session.run(feeds), reference.run(feeds))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_the_validation_layer_would_report_a_missing_barrier():
    from gpurt.backends.vulkan.driver import listed, text

    layers = {text(layer.layerName) for layer in listed("vkEnumerateInstanceLayerProperties")}
    if "VK_LAYER_KHRONOS_validation" not in layers:
        pytest.skip("the Khronos validation layer is not installed")
    code = f"""
import gpurt
from gpurt.backends.vulkan.context import BETWEEN_KERNELS
from tests.support import onnx_model, random_feeds
BETWEEN_KERNELS.record = lambda commands: None
session = gpurt.Session(onnx_model({TWO_STEPS!r}, w=(8, 8)), ["vulkan"])
session.run(random_feeds(session))
"""
    assert "SYNC-HAZARD-READ-AFTER-WRITE" in python(code, PYTHONPATH=os.pathsep.join(sys.path))
