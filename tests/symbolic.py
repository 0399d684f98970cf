"""What the tests of symbolic shapes share."""

import copy

import numpy as np


def opened(model, axes_of=lambda position, shape: range(len(shape)), by_size=True):
    """A copy whose inputs have names on those axes: one for each size, or one for each axis."""
    model = copy.deepcopy(model)
    for position, x in enumerate(model.graph.input):
        dims = x.type.tensor_type.shape.dim
        shape = [dim.dim_value for dim in dims]
        for axis in axes_of(position, shape):
            dims[axis].dim_param = f"n{shape[axis]}" if by_size else f"{x.name}_{axis}"
    del model.graph.value_info[:]
    for y in model.graph.output:
        for dim in y.type.tensor_type.shape.dim:
            dim.Clear()
    return model


def segments(session):
    return session._open_runner().segments.all()


def plans(session):
    return session._open_runner().segments.plans_built


def pins(session):
    """Obstacles too."""
    return [pin for segment in segments(session) for pin in segment.size_class.describe_pins()]


def obstacles(session):
    return [x.size_class.obstacle for x in segments(session) if x.size_class.obstacle]


def poison(session):
    """Fills the arena with NaN."""
    runner = session._open_runner()
    for name, buffers in runner.segments.arena._buffers.items():
        for buffer, size in buffers.values():
            runner.compiler.backends[name].write_bytes(buffer, 0, np.full(size, 255, np.uint8))
