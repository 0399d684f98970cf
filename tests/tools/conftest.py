import onnx
import pytest

from tests.tools.support import network


@pytest.fixture
def model_file(tmp_path):
    onnx.save(network(), tmp_path / "network.onnx")
    return tmp_path / "network.onnx"
