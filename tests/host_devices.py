"""Backends that compute with numpy, and are as demanding as a GPU in every other way."""

import random

import numpy as np

from gpurt.backends import registry
from gpurt.backends.base import DeviceInfo, StorageFormat
from gpurt.backends.cpu.backend import CpuBackend
from gpurt.ops.conv import Conv
from gpurt.tensor.descriptor import Layout


class HostDevice(CpuBackend):
    """Its memory starts as NaN, it shuffles independent steps, and its convs insist on a layout."""

    narrows_floats = overlaps_steps = True

    def __init__(self, name, options):
        super().__init__(options)
        self.name, self.info = name, DeviceInfo(name, name, is_gpu=True)
        self.random = random.Random(0)

    def better_format(self, node, position, given):
        if isinstance(node.op.head, Conv) and position == 0 and given.strides[-1] != 1:
            padding = ((0, 0),) * (given.rank - 1) + ((0, 1),)
            return StorageFormat(given.dtype, Layout(tuple(range(given.rank)), padding))
        return None

    def allocate(self, nbytes):
        return np.full(nbytes, 0xFF, np.uint8)

    def record(self, tasks, after=None):
        if after is None:
            return super().record(tasks)
        order = []
        while waiting := [i for i in range(len(tasks)) if i not in order]:
            order.append(self.random.choice([i for i in waiting if {*after[i]} <= {*order}]))
        return super().record([tasks[i] for i in order])


def install(monkeypatch, **classes):
    """Makes each keyword the name of a backend."""
    open_backend = registry.open_backend

    def open_any(name, options):
        return classes[name](name, options) if name in classes else open_backend(name, options)

    monkeypatch.setattr(registry, "open_backend", open_any)
