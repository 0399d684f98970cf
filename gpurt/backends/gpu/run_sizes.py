"""Gives a recording its parameter buffer, and writes each run's sizes there before it replays."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpurt.backends.base import Replay
from gpurt.backends.gpu.codegen.dialect import BufferParameter
from gpurt.backends.gpu.device import Command, Device, Queue
from gpurt.backends.gpu.launch import SizedTable, TensorMap
from gpurt.ir.dims import Dim
from gpurt.ir.polynomials import evaluator
from gpurt.ir.types import INT32
from gpurt.tensor.tensor import SubTensor, TensorView


def with_run_sizes(device: Device, queue: Queue, commands: Sequence[Command]) -> Replay:
    """A write is ordered with the queue's other work, so each run in flight keeps its own sizes."""
    commands = _with_parameters(commands)
    roots = (x.tensor.root for command in commands for x in command.source.buffers)
    tables = list(dict.fromkeys(root for root in roots if isinstance(root, SizedTable)))
    for table in tables:
        if table.buffer is None:
            table.buffer = device.allocate(max(table.nbytes, 16))
    launch = queue.record(commands)

    def replay() -> None:
        for table in tables:
            if table.holds is not table.size_class.values:
                table.holds = None  # in case of an interrupt
                queue.write(table.buffer, 0, table.compute().reshape(-1).view(np.uint8))
                table.holds = table.size_class.values
        launch()

    return replay if tables else launch


def _with_parameters(commands: Sequence[Command]) -> Sequence[Command]:
    starts: dict[tuple[Dim, ...], int] = {}  # launches that read the same sizes share them
    listed: list[Dim] = []
    for sizes in dict.fromkeys(tuple(command.source.sizes) for command in commands):
        starts[sizes] = 1 + len(listed)
        listed += sizes
    if not listed:
        return commands
    size_class, evaluate = listed[0].size_class, evaluator([(), *(x.expression for x in listed)])

    def compute() -> np.ndarray:
        return np.array(evaluate(size_class.values), INT32)

    table = SizedTable("", INT32, (1 + len(listed),), size_class, compute)

    def supplied(command: Command) -> Command:
        *own, last = command.source.buffers
        part = SubTensor(table, (starts[sizes := tuple(command.source.sizes)],), (len(sizes),))
        buffers = [*map(_unshifted, own), last._replace(tensor=part)]
        return command._replace(source=command.source._replace(buffers=buffers))

    return [supplied(command) if command.source.sizes else command for command in commands]


def _unshifted(buffer: BufferParameter) -> BufferParameter:
    """The kernel itself adds an offset that is a Dim."""
    x = buffer.tensor
    if isinstance(x, TensorMap) or not isinstance(x.descriptor.offset, Dim):
        return buffer
    return buffer._replace(tensor=TensorView(x.root, replace(x.descriptor, offset=0)))
