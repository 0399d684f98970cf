import numpy as np
import pytest
from PIL import ExifTags, Image

from gpurt import InputError
from gpurt.cli.images import read_image
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import Quantization

PIXELS = np.arange(0, 240, 4, np.uint8).reshape(4, 5, 3)
GREY = PIXELS[..., 0]


@pytest.fixture
def read(tmp_path):
    def save_and_read(image, shape, dtype="uint8", quantization=None, saving=None, **options):
        image.save(tmp_path / "été 1.PNG", **saving or {})
        info = ValueInfo("x", np.dtype(dtype), shape, quantization)
        array, _ = read_image(tmp_path / "été 1.PNG", info, **options)
        assert array.dtype == dtype
        return array

    return save_and_read


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 4, 5, 3), PIXELS[None]),
        ((2, 3, 4, 5), np.stack([PIXELS.transpose(2, 0, 1)] * 2)),
        (("n", 3, None, "width"), PIXELS.transpose(2, 0, 1)[None]),
        ((None, None, None, 3), PIXELS[None]),
        ((4, 5, 3), PIXELS),
    ],
)
def test_the_axes_follow_the_input(read, shape, expected):
    np.testing.assert_array_equal(read(Image.fromarray(PIXELS), shape), expected, strict=True)


@pytest.mark.parametrize("shape", [(1, 1, 4, 5), (1, 4, 5, 1), (1, 4, 5)])
def test_an_input_with_one_channel_gets_grey(read, shape):
    image = Image.fromarray(GREY).convert("RGB")
    np.testing.assert_array_equal(read(image, shape), GREY.reshape(shape), strict=True)


@pytest.mark.parametrize(
    "image",
    [
        *(Image.fromarray(GREY).convert(mode) for mode in ("L", "LA", "P", "RGBA")),
        Image.fromarray(GREY.astype(np.uint16) * 257),
    ],
    ids=lambda image: image.mode,
)
def test_every_mode_gives_the_same_pixels(read, image):
    np.testing.assert_array_equal(read(image, (4, 5, 3)), np.dstack([GREY] * 3))


def test_transparent_pixels_are_white(read):
    assert read(Image.new("RGBA", (5, 4)), (4, 5, 3)).min() == 255


def test_a_photo_is_turned_upright(read):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = Image.fromarray(np.rot90(PIXELS))
    np.testing.assert_array_equal(read(sideways, (4, 5, 3), saving={"exif": exif}), PIXELS)


def test_floats_are_scaled_and_normalised_by_channel(read):
    array = read(Image.fromarray(PIXELS), (4, 5, 3), "float32", mean=(0.1, 0.2, 0.3), std=(0.5,))
    np.testing.assert_allclose(array, (PIXELS / 255 - (0.1, 0.2, 0.3)) / 0.5, atol=1e-6)


def test_a_signed_input_takes_shifted_pixels(read):
    array = read(Image.fromarray(PIXELS), (4, 5, 3), "int8", Quantization((1 / 255,), (-128,)))
    np.testing.assert_array_equal(array, PIXELS.astype(int) - 128)


def test_normalised_pixels_are_quantised_and_saturate(read):
    image = Image.fromarray(np.array([[0, 51], [153, 255]], np.uint8))
    array = read(image, (1, 2, 2, 1), "int8", Quantization((0.01,), (100,)), mean=(0.5,))
    assert array.ravel().tolist() == [50, 70, 110, 127]


def test_a_cut_image_is_refused(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
    (tmp_path / "a.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:-20])
    with pytest.raises(InputError, match="truncated"):
        read_image(tmp_path / "a.jpg", ValueInfo("x", np.dtype("f4"), (4, 5, 3)))
