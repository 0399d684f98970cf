"""RoiAlign."""

import itertools
import math

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.errors import InputError
from gpurt.ops.indexing import BAD_INDEX
from gpurt.ops.sampling import MOST_SAMPLES, RoiAlign


def _taps(
    start: float, span: float, bins: int, samples: int, length: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The pixels before and after each sample on one axis, with weights: [bins, samples]."""
    count = samples or int(np.nan_to_num(np.ceil(span / bins)).clip(0, MOST_SAMPLES))
    at = start + (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count) * (span / bins)
    near = (at >= -1) & (at <= length)
    at = np.where(near, at, 0).clip(0, length - 1)
    low = at.astype(int)
    return [(low, near * (1 - at + low)), (np.minimum(low + 1, length - 1), near * (at - low))]


@reference(RoiAlign)
def roi_align(op: RoiAlign, x: np.ndarray, regions: np.ndarray, images: np.ndarray) -> np.ndarray:
    if ((images < -len(x)) | (images >= len(x))).any():
        raise InputError(BAD_INDEX)
    y = np.zeros((len(regions), *op.bins, x.shape[-1]), x.dtype)
    for pooled, (left, top, width, height), image in zip(y, regions, images, strict=True):
        down = _taps(top, height, op.bins[0], op.samples, x.shape[1])
        across = _taps(left, width, op.bins[1], op.samples, x.shape[2])
        terms = np.array(
            [
                x[image, rows[..., None, None], cols] * np.multiply.outer(a, b)[..., None]
                for (rows, a), (cols, b) in itertools.product(down, across)
            ]
        )
        if terms.size:
            count = math.prod(terms.shape[2::2])
            pooled[...] = terms.max((0, 2, 4)) if op.takes_max else terms.sum((0, 2, 4)) / count
    return y
