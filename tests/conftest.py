import os
from pathlib import Path

import onnx
import pytest

from benchmarks.older_gpus import OLDER_GPUS, imitate
from gpurt.compiler.pipeline import Compiler
from gpurt.compiler.plan_verifier import verify_plan
from gpurt.ir.verifier import verify
from tests.small_models import network
from tests.support import BACKENDS, require_backend

pytest_plugins = ["tests.vulkan_plugin"]


def pytest_addoption(parser):
    parser.addoption(
        "--as-gpu", choices=OLDER_GPUS, help="give the CUDA device an older GPU's plans and kernels"
    )


def pytest_configure(config):
    if older := config.getoption("--as-gpu"):
        imitate(older)


@pytest.fixture(params=BACKENDS)
def backend(request):
    """The name of each backend in turn."""
    return require_backend(request.param)


@pytest.fixture(params=[name for name in BACKENDS if name != "cpu"])
def kernel_backend(request):
    """The name of each backend that runs kernels."""
    return require_backend(request.param)


@pytest.fixture(scope="session")
def models():
    """The folder of real models."""
    folder = os.environ.get("GPURT_TEST_MODELS")
    if not folder:
        pytest.skip("GPURT_TEST_MODELS does not name a folder of real models")
    return Path(folder)


@pytest.fixture(scope="session")
def resnet18(tmp_path_factory):
    """A folder with the example's pretrained model and its labels."""
    example, folder = pytest.importorskip("examples.resnet18"), tmp_path_factory.mktemp("resnet18")
    try:
        example.fetch(folder)
    except OSError as error:
        pytest.skip(f"the weights cannot be downloaded: {error}")
    return folder


@pytest.fixture(autouse=True, scope="session")
def _verify_after_every_pass():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Compiler, "checked", lambda self, graph: verify(graph) or graph)
        patch.setattr(Compiler, "checked_plan", lambda self, plan: verify_plan(plan) or plan)
        yield


@pytest.fixture
def model_file(tmp_path):
    onnx.save(network(), tmp_path / "network.onnx")
    return tmp_path / "network.onnx"
