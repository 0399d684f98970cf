import onnx
import pytest

from gpurt import ModelError, Session
from tests.support import assert_close, normal, onnx_model


@pytest.fixture
def model():
    return onnx_model("(float[2,8] x) => (float[] y) { y = Gemm(x, w, b) }", w=(8, 4), b=(4,))


@pytest.mark.parametrize("one_file", [True, False])
def test_weights_beside_the_model_are_read(model, one_file, tmp_path):
    feeds, path = {"x": normal(2, 8)}, tmp_path / "modèle à part" / "MODEL.ONNX"
    expected = Session(model, ["cpu"]).run(feeds)
    path.parent.mkdir()
    onnx.save(
        model, path, save_as_external_data=True, all_tensors_to_one_file=one_file, size_threshold=0
    )
    assert len(list(path.parent.iterdir())) == (2 if one_file else 3)
    assert_close(Session(path, ["cpu"]).run(feeds), expected, 0)
    with pytest.raises(ModelError, match="load the model by its path"):
        Session(path.read_bytes(), ["cpu"])
