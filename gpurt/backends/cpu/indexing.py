"""Gather and Scatter."""

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.errors import InputError
from gpurt.ir.types import Shape
from gpurt.ops.indexing import BAD_INDEX, Gather, Scatter

_COMBINATIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def _coordinates(
    shape: Shape, indices: np.ndarray, axes: tuple[int, ...], box: Shape
) -> tuple[np.ndarray, ...]:
    """For each axis, the coordinates of the elements meant. They broadcast together."""
    coordinates = list(np.indices(box, sparse=True))
    for axis, given in zip(axes, np.moveaxis(indices, -1, 0), strict=True):
        if given.size and not -shape[axis] <= int(given.min()) <= int(given.max()) < shape[axis]:
            raise InputError(BAD_INDEX)
        coordinates[axis] = given.astype(np.intp)
    return tuple(coordinates)


@reference(Gather)
def gather(op: Gather, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.asarray(x[_coordinates(x.shape, indices, op.axes, x.shape)])


@reference(Scatter)
def scatter(op: Scatter, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
    coordinates = _coordinates(x.shape, indices, op.axes, updates.shape)
    targets = tuple(np.broadcast_to(c, updates.shape).reshape(-1) for c in coordinates)
    y = x.copy()
    if op.combination == "replace":
        y[targets] = updates.reshape(-1)
    else:
        _COMBINATIONS[op.combination].at(y, targets, updates.reshape(-1))
    return y
