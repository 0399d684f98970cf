import pytest

from gpurt import ModelError
from gpurt.ir.codecs import HWIO, HWOI, NCHW, NHWC, OHWI, OIHW, Codec
from gpurt.ir.types import Domain


@pytest.mark.parametrize(
    ("codec", "shape"),
    [
        (NCHW, (2, 7, 3, 5)),
        (NHWC, (2, 3, 5, 7)),
        (OIHW, (2, 7, 3, 5)),
        (OHWI, (2, 3, 5, 7)),
        (HWOI, (3, 5, 2, 7)),
        (HWIO, (3, 5, 7, 2)),
    ],
    ids=str,
)
def test_every_spelling_encodes_to_the_domains_axes_and_back(codec, shape):
    encoded = tuple(shape[axis] for axis in codec.encoding(4))
    assert encoded == (2, 3, 5, 7)
    assert tuple(encoded[axis] for axis in codec.decoding(4)) == shape


def test_one_name_serves_any_number_of_spatial_axes():
    assert NCHW.encoding(3) == (0, 2, 1)
    assert HWIO.encoding(5) == (4, 0, 1, 2, 3)


@pytest.mark.parametrize("name", ["NCH", "NHCW", "OIHW", "NNHW", "nchw"])
def test_a_misspelt_layout_is_refused(name):
    with pytest.raises(ModelError, match="no feature layout"):
        Codec(Domain.FEATURE, name)


def test_a_feature_needs_a_spatial_axis():
    with pytest.raises(ModelError, match="at least 3 axes"):
        NCHW.encoding(2)
