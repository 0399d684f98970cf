"""Turns an image file into a model's input."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from gpurt.errors import InputError
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import INT8, Shape, format_shape, is_float

_MODES = {3: "RGB", 1: "L", 4: "RGBA"}  # by channels, the likeliest first
_PLAIN_MODES = {"L": "grey"}


class UnreadableImageError(InputError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"cannot read {path}: {cause}; give a .npy, .npz, .pb or image file")
        self.cause = cause


def batch_axis(info: ValueInfo, shape: Shape | None) -> tuple[bool, int | None]:
    """Whether the input has one, and how many images it takes, unless that is open."""
    sizes = _sizes(info, shape)
    return (True, sizes[0]) if "N" in _axes(info, sizes) else (False, 1)


def read_image(
    path: Path,
    info: ValueInfo,
    shape: Shape | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    repeats: bool = True,
) -> tuple[np.ndarray, str]:
    """The input, and what was done to make it. `shape` settles the input's dynamic sizes.

    With `repeats` the image fills the batch, and otherwise that is 1.
    """
    sizes = _sizes(info, shape)
    axes = _axes(info, sizes)
    size_of = dict(zip(axes, sizes, strict=True))
    mode = _MODES[size_of.get("C", 1) or 3]
    image = _open(path, mode, keeps_depth=is_float(info.dtype) and mode != "RGBA")
    width, height = size_of["W"] or image.width, size_of["H"] or image.height
    steps = [f"{image.width}x{image.height} image", _PLAIN_MODES.get(mode, mode)]
    if (width, height) != image.size:
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        steps.append(f"resized to {width}x{height}")
    pixels = np.broadcast_to(np.atleast_3d(np.asarray(image)), (height, width, len(mode)))
    values, scaling = _scaled(pixels, info, mean, std)
    values = values if "C" in axes else values[..., 0]
    values = np.moveaxis(values, -1, 0) if "CHW" in axes else values
    batch = ((repeats and size_of["N"]) or 1,) if "N" in axes else ()
    array = np.array(np.broadcast_to(values, batch + values.shape), info.dtype, order="C")
    return array, ", ".join([*steps, *scaling, f"{axes} {info.dtype}"])


def _sizes(info: ValueInfo, shape: Shape | None) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in shape or info.shape or ()]


def _axes(info: ValueInfo, sizes: Sequence[int | None]) -> str:
    fitting = [axes for axes in ("NCHW", "NHWC", "CHW", "HWC") if len(axes) == len(sizes)]
    for channels in _MODES:
        for axes in fitting:
            if sizes[axes.index("C")] == channels and (axes != "CHW" or channels > 1):
                return axes
    if len(sizes) == 4 and sizes[1] is None:
        return "NCHW"
    if len(sizes) == 3 and sizes[0] in (1, None):
        return "NHW"
    shown = "of unknown shape" if info.shape is None else format_shape(info.shape)
    raise InputError(
        f"the input {info.name!r} ({shown}) has no axes for an image of 1, 3 or 4 channels; "
        "give a .npy file, or --shape"
    )


def _open(path: Path, mode: str, keeps_depth: bool) -> Image.Image:
    """Upright, from 0 to 255, and on white where the input has no transparency.

    With `keeps_depth`, a grey image of 16 bits becomes one channel of floats.
    """
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
        # Pillow scales a deep PGM to 16 bits, and holds it in 32.
        if image.mode.startswith("I;16") or (file.format, image.mode) == ("PPM", "I"):
            if keeps_depth:
                return Image.fromarray(np.asarray(image, np.float32) / 257)
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.mode in ("I", "F"):
            raise ValueError("its 32-bit pixels have no set range")
        if image.has_transparency_data and mode != "RGBA":
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return image.convert(mode)
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file
        raise UnreadableImageError(path, getattr(error, "strerror", None) or error) from None


def _scaled(
    pixels: np.ndarray, info: ValueInfo, mean: Sequence[float] | None, std: Sequence[float] | None
) -> tuple[np.ndarray, list[str]]:
    """An 8-bit input takes the pixels as they are, unless a mean or a deviation is given."""
    if not is_float(info.dtype) and not (mean or std) and info.dtype.itemsize == 1:
        signed = info.dtype == INT8
        return pixels - np.int16(128 * signed), [
            "pixels as " + ("-128..127" if signed else "0..255")
        ]
    if not is_float(info.dtype) and info.quantization is None:
        if mean or std:
            raise InputError(f"{info.name!r} takes plain integers; leave out --mean and --std")
        return pixels, ["pixels as 0..255"]
    values, steps = pixels / 255, ["scaled to 0..1"]
    if mean:
        values = values - _per_channel("mean", mean, pixels.shape[-1])
        steps.append(f"minus {','.join(map(str, mean))}")
    if std:
        if not all(std):
            raise InputError("--std divides the pixels, so it cannot be 0")
        values = values / _per_channel("std", std, pixels.shape[-1])
        steps.append(f"over {','.join(map(str, std))}")
    if not is_float(info.dtype) and info.quantization:
        scales, zero_points = info.quantization.scales, info.quantization.zero_points
        limits = np.iinfo(info.dtype)
        values = np.clip(np.rint(values / scales) + zero_points, limits.min, limits.max)
        steps.append(f"quantised by scale {scales[0]:.6g} and zero point {zero_points[0]}")
    return values, steps


def _per_channel(option: str, numbers: Sequence[float], channels: int) -> np.ndarray:
    if len(numbers) not in (1, channels) or not np.isfinite(numbers).all():
        raise InputError(
            f"--{option} takes one finite number, or one for each of the {channels} channel(s)"
        )
    return np.asarray(numbers)
