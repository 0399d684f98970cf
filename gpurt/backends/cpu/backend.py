"""Runs steps on the host, through the reference."""

import functools
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.backends.base import Backend, DeviceInfo, Replay, StorageFormat, Task
from gpurt.backends.cpu.reference import evaluate
from gpurt.errors import DeviceError, InputError
from gpurt.ir.graph import Node
from gpurt.ir.types import FLOAT32
from gpurt.tensor.descriptor import Descriptor, Layout
from gpurt.tensor.tensor import Tensor


def _unrounded(tensor: Tensor) -> np.ndarray | None:
    """A constant's own array, unless it is to be stored in a narrower type."""
    value = tensor.value
    return value if value is not None and value.dtype == tensor.dtype else None


def _array(tensor: Tensor) -> np.ndarray:
    if (value := _unrounded(tensor)) is not None:
        return value
    return tensor.descriptor.array_in(tensor.root.buffer[tensor.root.start :])


class NumpyTask(Task):
    name = "numpy"

    def __init__(self, node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.node, self.inputs, self.outputs = node, inputs, outputs

    def run(self) -> None:
        types = [operand.type for operand in self.node.outputs]
        try:
            results = evaluate(self.node.op, [_array(x) for x in self.inputs], types)
        except InputError as error:
            name, op_type = self.node.sources[0]
            raise InputError(f"{op_type} node {name!r}: {error}") from None
        for tensor, result in zip(self.outputs, results, strict=True):
            if tensor.descriptor.zero_padded:
                _array(tensor.with_padding())[...] = 0
            with np.errstate(over="ignore"):  # fp16 overflows to infinity, as on a device
                _array(tensor)[...] = result


class CpuBackend(Backend):
    name = "cpu"
    info = DeviceInfo(backend="cpu", name="numpy", is_gpu=False)
    narrows_floats = True

    def refusal(self, node: Node) -> str | None:
        return None

    def better_format(self, node: Node, position: int, given: Descriptor) -> StorageFormat | None:
        """Tensor cores take both factors in 16 bits, even one that was stored in fp32."""
        if position < self.narrow_factors(node) and given.dtype == FLOAT32:
            return StorageFormat(self.narrowed(FLOAT32), Layout(given.order))
        return None

    def tasks(self, node: Node, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Task]:
        return [NumpyTask(node, inputs, outputs)]

    def allocate(self, nbytes: int) -> np.ndarray:
        try:
            return np.empty(nbytes, np.uint8)
        except MemoryError:
            raise DeviceError(f"the host is out of memory: {nbytes:,} bytes were needed") from None

    def write_bytes(self, buffer: np.ndarray, start: int, data: np.ndarray) -> None:
        buffer[start : start + data.size] = data

    def read_bytes(self, buffer: np.ndarray, start: int, nbytes: int) -> np.ndarray:
        return buffer[start : start + nbytes].copy()

    def copy_bytes(self, source: Any, start: int, to: Any, at: int, nbytes: int) -> None:
        to[at : at + nbytes] = source[start : start + nbytes]

    def record(self, tasks: Sequence[Task], after: Sequence[Sequence[int]] | None = None) -> Replay:
        mine = [task for task in tasks if isinstance(task, NumpyTask)]
        for task in mine:
            for tensor in task.inputs:
                if _unrounded(tensor) is None:
                    self.upload_constant(tensor.root)
        return functools.partial(_run_in_order, mine)

    def finish(self) -> None:
        """numpy is synchronous."""

    def time(self, replay: Replay) -> float:
        start = time.perf_counter()
        replay()
        return time.perf_counter() - start


def _run_in_order(tasks: Sequence[NumpyTask]) -> None:
    for task in tasks:
        task.run()
