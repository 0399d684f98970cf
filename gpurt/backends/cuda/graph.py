"""Captures launches as one CUDA graph."""

import ctypes
import struct
import weakref
from collections.abc import Sequence
from typing import Any

import cupy

from gpurt.backends.cuda.driver import call, driver
from gpurt.backends.cuda.tensor_map import encode
from gpurt.backends.gpu.device import Command
from gpurt.backends.gpu.lanes import assign_lanes
from gpurt.backends.gpu.launch import TensorMap
from gpurt.tensor.tensor import Tensor

_MAX_STREAMS = 8


class CudaGraph:
    """Independent commands are captured on separate streams, and so become parallel branches."""

    def __init__(self, commands: Sequence[Command], sm: int) -> None:
        self._keep_alive = [
            (command.kernel, [b.tensor.root.buffer for b in command.source.buffers])
            for command in commands
        ]
        lanes = assign_lanes([command.after for command in commands], _MAX_STREAMS)
        streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(max(lanes) + 1)]
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        call(driver.cuStreamBeginCapture, streams[0].ptr, mode)
        try:
            _launch_all(commands, lanes, streams, sm)
        except BaseException:
            driver.cuStreamEndCapture(streams[0].ptr)
            raise
        graph = call(driver.cuStreamEndCapture, streams[0].ptr)
        try:
            self.executable = call(driver.cuGraphInstantiate, graph, 0)
        finally:
            driver.cuGraphDestroy(graph)
        weakref.finalize(self, driver.cuGraphExecDestroy, self.executable).atexit = False


def _launch_all(commands: Sequence[Command], lanes: list[int], streams: list[Any], sm: int) -> None:
    start = streams[0].record()
    for stream in streams[1:]:
        stream.wait_event(start)
    crossing = {
        i for c, lane in zip(commands, lanes, strict=True) for i in c.after if lanes[i] != lane
    }
    done: dict[int, Any] = {}
    for position, (command, lane) in enumerate(zip(commands, lanes, strict=True)):
        for earlier in command.after:
            if lanes[earlier] != lane:
                streams[lane].wait_event(done[earlier])
        _launch(command, streams[lane].ptr, start_early=sm >= 90)
        if position in crossing:
            done[position] = streams[lane].record()
    for stream in streams[1:]:
        streams[0].wait_event(stream.record())


def _launch(command: Command, stream: int, start_early: bool) -> None:
    launch, source = command.launch, command.source
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.groups, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.group_size, 1, 1
    config.sharedMemBytes, config.hStream = launch.shared_bytes, driver.CUstream(stream)
    if start_early:  # see wait_for_inputs() in kernels/prelude/cuda.h
        early = driver.CUlaunchAttribute()
        early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [early], 1
    values = [_argument(buffer.tensor) for buffer in source.buffers]
    values += [struct.pack(scalar.type[0], scalar.value) for scalar in source.scalars]
    pointers = (ctypes.c_char_p * len(values))(*values)
    call(driver.cuLaunchKernelEx, config, command.kernel.function, ctypes.addressof(pointers), 0)


def _argument(tensor: Tensor) -> bytes:
    address = tensor.root.buffer.ptr + tensor.byte_offset
    return encode(tensor, address) if isinstance(tensor, TensorMap) else struct.pack("Q", address)
