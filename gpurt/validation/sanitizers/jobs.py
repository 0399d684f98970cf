"""A task's launches and their memory, free of any model, plan or device."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpurt.backends.gpu.launch import Argument, Launch, Result, SizedTable, TensorMap, Variant
from gpurt.ir.dims import current
from gpurt.ir.types import byte_size
from gpurt.tensor.tensor import ConstantTensor, RootTensor, Tensor, TensorView


class Job(NamedTuple):
    task: Variant  # with plain numbers for sizes
    roots: list[RootTensor]  # each gets a buffer of just its size
    is_large: bool  # then a simulator runs only its first and last workgroups


def job_of(
    task: Variant, inputs: Sequence[Tensor], values: Sequence[np.ndarray], is_large: bool
) -> tuple[Job, list[np.ndarray]]:
    """The job, and the bytes of each of its roots."""
    roots: dict[RootTensor, RootTensor] = {}
    images: dict[RootTensor, np.ndarray] = {}

    def detached(x: Tensor) -> Tensor:
        if (root := x.root) not in roots:
            images[root] = _image(root)
            roots[root] = _like(root, images[root].size // root.dtype.itemsize)
        view = TensorView(roots[root], current(x.descriptor))
        if isinstance(x, TensorMap):
            return TensorMap(view, current(x.rows), current(x.row_bytes), current(x.window))
        return view

    def plain(argument: Argument) -> Argument:
        if isinstance(argument, Result):
            return argument.viewed(detached)
        return detached(argument) if isinstance(argument, Tensor) else current(argument)

    launches: list[Launch] = [
        replace(
            launch,
            workgroups=current(launch.workgroups),
            arguments={name: plain(x) for name, x in launch.arguments.items()},
        )
        for launch in task.launches
    ]
    for x, value in zip(inputs, values, strict=True):
        if x.root in images and not isinstance(x.root, ConstantTensor):
            with np.errstate(over="ignore"):
                x.descriptor.array_in(images[x.root])[...] = value
    job = Job(Variant(task.name, *launches), list(roots.values()), is_large)
    return job, list(images.values())


def _image(root: RootTensor) -> np.ndarray:
    used = current(byte_size(root.dtype, root.layout.padded_shape(root.shape)))
    image = np.zeros(min(used, root.nbytes), np.uint8)
    if isinstance(root, ConstantTensor):
        with np.errstate(over="ignore"):
            root.descriptor.array_in(image)[...] = root.value
    elif isinstance(root, SizedTable):
        return np.ascontiguousarray(root.compute()).reshape(-1).view(np.uint8)
    return image


def _like(root: RootTensor, size: int) -> RootTensor:
    """Kernels treat constants in their own way. The values travel as the root's bytes."""
    if not isinstance(root, ConstantTensor):
        return RootTensor(root.backend, root.dtype, (size,))
    return ConstantTensor(root.backend, root.dtype, np.zeros(min(size, 1), root.dtype))
