"""Measures a device's ceilings: how fast it copies, multiplies and launches."""

import functools

import numpy as np

from gpurt.backends.base import Backend, BackendOptions, Task
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.backends.gpu.launch import Variant
from gpurt.backends.registry import open_backend
from gpurt.compiler.plan import Step
from gpurt.ir.types import FLOAT32, is_narrow_float, precision_name
from gpurt.ops.custom import Custom
from gpurt.ops.matmul import MatMul
from gpurt.ops.movement import Permute
from gpurt.profiling import peaks
from gpurt.profiling.clock import sample
from gpurt.profiling.results import Bound
from gpurt.profiling.timer import timer_for
from gpurt.tensor.tensor import Tensor
from gpurt.validation.cases.case import Case, Sample
from gpurt.validation.check import arrange

_COPIED_ON_GPU, _COPIED_ON_CPU = 256 << 20, 32 << 20  # bytes; more than the caches hold
_NUMPY_SIDE = 512
_LAUNCHES, _LAUNCHES_IN_A_SHORT_STEP = 64, 10
_MOST_TRIES, _SECONDS_FOR_TRIES = 30, 0.1  # enough to find a shared GPU free once


def arithmetic_of(step: Step) -> str:
    """Which of the device's ceilings on arithmetic applies to the step."""
    op = step.node.op.head  # a user's kernel may use the matrix units too
    if not (op.matrix_inputs or isinstance(op, Custom)) or not step.backend.info.is_gpu:
        return "fp32"
    dtype = step.inputs[0].dtype
    if step.node.keeps_fp32 and step.node.inputs[0].dtype == FLOAT32:
        return "fp32"
    if is_narrow_float(dtype):
        return precision_name(dtype)
    if dtype.itemsize < 4:
        return "int8"
    return "tf32" if step.backend.options.precision == "tf32" else "fp32"


@functools.cache
def bytes_per_second(name: str) -> float:
    """Of a large copy, read plus written."""
    backend = open_backend(name, BackendOptions())
    nbytes = _COPIED_ON_GPU if backend.info.is_gpu else _COPIED_ON_CPU
    nbytes = min(nbytes, backend.max_buffer_bytes)
    copy = Case("roofline", Permute(), (Sample.of(np.ones(nbytes // 4, FLOAT32)),))
    return 2 * nbytes / _seconds_of(copy, backend)


@functools.cache
def flops_per_second(name: str, arithmetic: str) -> float:
    """Of bare instructions, so that no GEMM of gpurt's is its own measure. numpy's is a GEMM."""
    backend = open_backend(name, BackendOptions())
    if not isinstance(backend, GpuBackend):
        values = Sample.of(np.ones((_NUMPY_SIDE, _NUMPY_SIDE), FLOAT32))
        return 2 * _NUMPY_SIDE**3 / _seconds_of(Case("roofline", MatMul(), (values,) * 2), backend)
    device = backend.device.capabilities
    if arithmetic == "fp32":
        return _speed_of(peaks.multiply_adds(device), backend)
    speeds = (_speed_of(peak, backend) for peak in peaks.peaks(device, arithmetic))
    return max([flops_per_second(name, "fp32"), *speeds])


@functools.cache
def launch_seconds(name: str) -> float:
    """What one more launch adds to a replay, if it waits for the last and does next to nothing."""
    backend = open_backend(name, BackendOptions())
    tiny = Case("roofline", Permute(), (Sample.of(np.ones(64, FLOAT32)),))
    return _seconds_of(tiny, backend, _LAUNCHES) / _LAUNCHES


def bound_of(seconds: float, memory: float, compute: float, launch: float) -> Bound:
    """Which of a step's three least times is the longest. Launching explains only a short step."""
    if launch > max(memory, compute) and seconds < _LAUNCHES_IN_A_SHORT_STEP * launch:
        return "launch"
    return "compute" if compute > memory else "memory"


def _speed_of(peak: peaks.Peak, backend: Backend) -> float:
    return peak.flops / _seconds(backend, Variant("peak", peak.launch), [*peak.launch.tensors()])


def _seconds_of(case: Case, backend: Backend, repeats: int = 1) -> float:
    node, values = case.instantiate()
    inputs, outputs = arrange(case, node, backend, "dense")
    task = backend.best_task(node, inputs, outputs)
    for x, value in zip(inputs, values, strict=True):
        x.root.buffer = backend.allocate(x.root.nbytes)
        backend.write(x, value)
    return _seconds(backend, task, [*outputs, *task.scratch], repeats)


def _seconds(backend: Backend, task: Task, written: list[Tensor], repeats: int = 1) -> float:
    for root in (tensor.root for tensor in written):
        root.buffer = backend.allocate(root.nbytes)
    replay, timer = backend.record([task] * repeats), timer_for(backend)
    return min(sample(lambda: timer.time(replay), _MOST_TRIES, _SECONDS_FOR_TRIES))
