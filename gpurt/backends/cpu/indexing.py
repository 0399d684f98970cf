"""Gather and Scatter."""

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.errors import InputError
from gpurt.ir.types import Shape
from gpurt.ops.indexing import BAD_INDEX, Gather


def _coordinates(
    shape: Shape, indices: np.ndarray, axes: tuple[int, ...]
) -> tuple[np.ndarray, ...]:
    """For each axis, the coordinates of the elements meant. They broadcast together."""
    coordinates = list(np.indices(shape, sparse=True))
    for axis, given in zip(axes, np.moveaxis(indices, -1, 0), strict=True):
        if given.size and not -shape[axis] <= int(given.min()) <= int(given.max()) < shape[axis]:
            raise InputError(BAD_INDEX)
        coordinates[axis] = given.astype(np.intp)
    return tuple(coordinates)


@reference(Gather)
def gather(op: Gather, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.asarray(x[_coordinates(x.shape, indices, op.axes)])
