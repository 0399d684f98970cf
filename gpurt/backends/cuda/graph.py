"""Captures launches as one CUDA graph."""

import ctypes
import functools
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import cupy

from gpurt.backends.cuda import nvtx
from gpurt.backends.cuda.driver import call, driver
from gpurt.backends.cuda.tensor_map import MAP_BYTES, TensorMaps, encode
from gpurt.backends.gpu import forks
from gpurt.backends.gpu.device import Command
from gpurt.backends.gpu.lanes import assign_lanes, runs_alone
from gpurt.backends.gpu.launch import TensorMap
from gpurt.backends.gpu.native import NativeLaunch
from gpurt.backends.tracing import Span, stream_track
from gpurt.tensor.tensor import RootTensor, Tensor

_MAX_STREAMS = 8
_LARGE_SHARED_BYTES, _MOST_SHORT_THREADS = 48 << 10, 1 << 18


class CudaGraph:
    """Independent commands are captured on separate streams, and so become parallel branches."""

    def __init__(self, commands: Sequence[Command], sm: int, timed: bool = False) -> None:
        commands = _spread_out(commands)
        self._commands = commands = _with_one_carve_out(commands) if sm >= 90 else commands
        # Of its start, and of each command's end.
        self.timers = [cupy.cuda.Event() for _ in range(1 + len(commands))] if timed else []
        tensors = (x.tensor for command in commands for x in command.source.buffers)
        varying = [x for x in tensors if isinstance(x, TensorMap) and x.varies]
        # The descriptors that follow the run's sizes, and the device's copy of them.
        self.maps = TensorMaps([(x, x.root.buffer.ptr + x.root.start) for x in varying])
        self.maps_buffer = cupy.cuda.Memory(max(self.maps.offsets, default=-MAP_BYTES) + MAP_BYTES)
        self._places = places = {
            x: self.maps_buffer.ptr + at for x, at in zip(varying, self.maps.offsets, strict=True)
        }
        self._buffers = [
            b.tensor.root.buffer for c in commands for b in c.source.buffers
        ]  # kept alive
        self._relocated: Mapping[RootTensor, int] = {}
        self._lanes = lanes = assign_lanes([command.after for command in commands], _MAX_STREAMS)
        streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(max(lanes) + 1)]
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        call(driver.cuStreamBeginCapture, streams[0].ptr, mode)
        try:
            self._nodes = _launch_all(commands, lanes, streams, sm, places, self.timers)
        except BaseException:
            driver.cuStreamEndCapture(streams[0].ptr)
            raise
        graph = call(driver.cuStreamEndCapture, streams[0].ptr)
        forks.finalize(self, driver.cuGraphDestroy, graph).atexit = False
        self.executable = call(driver.cuGraphInstantiate, graph, 0)
        forks.finalize(self, driver.cuGraphExecDestroy, self.executable).atexit = False

    def relocate(self, addresses: Mapping[RootTensor, int]) -> None:
        """Later launches find these roots at these addresses, and all others in their buffers."""
        before = self._relocated
        moved = [root for root in {*before, *addresses} if before.get(root) != addresses.get(root)]
        if moved:  # should Ctrl-C strike midway, these match no address
            self._relocated = {**before, **dict.fromkeys(moved, -1)}
        for position in {position for root in moved for position in self._users[root]}:
            command, node = self._commands[position], driver.CUDA_KERNEL_NODE_PARAMS()
            _set_shape(node, command)
            pointers = _arguments(command, addresses)
            node.func, node.kernelParams = command.kernel.function, ctypes.addressof(pointers)
            call(
                driver.cuGraphExecKernelNodeSetParams, self.executable, self._nodes[position], node
            )
        self._relocated = addresses

    def launch_each(self, stream: int) -> None:
        """Without the graph, whose nodes Nsight Compute cannot always replay."""
        for command in self._commands:
            _launch(command, stream, self._places, start_early=False)

    def spans(self, nanoseconds: Callable[[Any], int]) -> Iterator[Span]:
        """Of a timed graph's last launch. A command starts when all that it waits for has ended."""
        start, *ends = map(nanoseconds, self.timers)
        free = dict.fromkeys(self._lanes, start)
        for command, lane, end in zip(self._commands, self._lanes, ends, strict=True):
            began = max([free[lane], *(ends[i] for i in command.after)])
            free[lane] = max(began, end)
            yield Span(stream_track(lane), command.task, began, free[lane])

    @functools.cached_property
    def _users(self) -> dict[RootTensor, list[int]]:
        users = defaultdict(list)
        for position, command in enumerate(self._commands):
            for buffer in command.source.buffers:
                users[buffer.tensor.root].append(position)
        return users


def _spread_out(commands: Sequence[Command]) -> list[Command]:
    """Only a launch that runs alone takes spare shared memory, which would keep others out."""
    spread = list(commands)
    for position, is_alone in enumerate(runs_alone([command.after for command in commands])):
        launch = commands[position].launch
        if is_alone and launch.spread_bytes > launch.shared_bytes:
            wider = replace(launch, shared_bytes=launch.spread_bytes)
            spread[position] = commands[position]._replace(launch=wider)
    return spread


def _with_one_carve_out(commands: Sequence[Command]) -> Sequence[Command]:
    """A kernel cannot start beside one that divides L1 and shared memory otherwise.

    So beside large GEMMs, short kernels give up most of their L1 to start early.
    """

    def is_short(command: Command) -> bool:
        threads = command.grid * command.launch.workgroup_size
        return threads <= _MOST_SHORT_THREADS and not command.launch.needs_l1

    if all(command.launch.shared_bytes <= _LARGE_SHARED_BYTES for command in commands):
        return commands
    return [
        x._replace(kernel=x.kernel.with_least_l1) if is_short(x) and not x.source.native else x
        for x in commands
    ]


def _launch_all(
    commands: Sequence[Command],
    lanes: list[int],
    streams: list[Any],
    sm: int,
    places: Mapping[TensorMap, int],
    timers: Sequence[Any],
) -> list[Any]:
    """Gives each command's node."""
    nodes = []
    if timers:
        _add_timer(timers[0], streams[0])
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
        with nvtx.in_range(command.task.label):
            _launch(command, streams[lane].ptr, places, start_early=sm >= 90 and not timers)
        (last,) = call(driver.cuStreamGetCaptureInfo, streams[lane].ptr)[3]
        nodes.append(driver.CUgraphNode(int(last)))  # a copy, as the driver reuses that list
        if timers:
            _add_timer(timers[1 + position], streams[lane])
        if position in crossing:
            done[position] = streams[lane].record()
    for stream in streams[1:]:
        streams[0].wait_event(stream.record())
    return nodes


def _add_timer(event: Any, stream: Any) -> None:
    """A plain event would be captured as an edge, and not as a node."""
    as_node = driver.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL
    call(driver.cuEventRecordWithFlags, event.ptr, stream.ptr, as_node.value)


def _launch(
    command: Command, stream: int, places: Mapping[TensorMap, int], start_early: bool
) -> None:
    config = driver.CUlaunchConfig()
    _set_shape(config, command)
    config.hStream = driver.CUstream(stream)
    if start_early and not command.source.native:  # see wait_for_inputs() in prelude/cuda.h
        early = driver.CUlaunchAttribute()
        early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        early.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [early], 1
    pointers = _arguments(command, places)
    call(driver.cuLaunchKernelEx, config, command.kernel.function, ctypes.addressof(pointers), 0)


def _set_shape(settings: Any, command: Command) -> None:
    launch = command.launch
    grid, block = command.extents
    settings.gridDimX, settings.gridDimY, settings.gridDimZ = grid
    settings.blockDimX, settings.blockDimY, settings.blockDimZ = block
    settings.sharedMemBytes = launch.shared_bytes


def _arguments(command: Command, addresses: Mapping[Any, int]) -> ctypes.Array[ctypes.c_char_p]:
    """`addresses` are those of relocated roots, and of the descriptors that lie in memory."""
    source, launch = command.source, command.launch
    given: list[Any] = [buffer.tensor for buffer in source.buffers]
    given += [struct.pack(scalar.type[0], scalar.value) for scalar in source.scalars]
    if isinstance(launch, NativeLaunch):
        given = launch.bound(command.kernel.parameters)

    def packed(x: Tensor | bytes | None) -> bytes:
        if not isinstance(x, Tensor):
            return x or struct.pack("Q", 0)
        root = addresses.get(x.root, x.root.buffer.ptr + x.root.start)
        if not isinstance(x, TensorMap):
            return struct.pack("Q", root + x.descriptor.offset * x.dtype.itemsize)
        return struct.pack("Q", addresses[x]) if x in addresses else encode(x, root)

    return (ctypes.c_char_p * len(given))(*map(packed, given))
