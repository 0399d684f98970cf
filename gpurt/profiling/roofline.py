"""Measures a device's ceilings: how fast it copies, and how fast it multiplies."""

import functools

import numpy as np

from gpurt.backends.base import Backend, BackendOptions, Precision, Task
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.registry import open_backend
from gpurt.compiler.plan import Step
from gpurt.ir.types import FLOAT32, INT8, NARROW_FLOATS, is_narrow_float, precision_name
from gpurt.ops.matmul import MatMul
from gpurt.ops.movement import Permute
from gpurt.tensor.tensor import RootTensor, Tensor
from gpurt.validation.cases.case import Case, Sample
from gpurt.validation.check import arrange

_COPIED_ON_GPU, _COPIED_ON_CPU = 256 << 20, 32 << 20  # bytes; more than the caches hold
_SIDE_ON_GPU, _SIDE_ON_CPU = 4096, 512
_CHAINS, _PASSES, _WORKGROUP_SIZE = 32, 4, 256
_TRIES = 5


def arithmetic_of(step: Step) -> str:
    """Which of the device's ceilings on arithmetic applies to the step."""
    if not step.node.op.head.matrix_inputs or not step.backend.info.is_gpu:
        return "fp32"
    dtype = step.inputs[0].dtype
    if step.node.keeps_fp32 and step.node.inputs[0].dtype == FLOAT32:
        return "fp32"
    if dtype.itemsize < 4:
        return precision_name(dtype) if is_narrow_float(dtype) else "int8"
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
    """The faster of bare multiply-adds and, where that can differ, a large GEMM."""
    precision: Precision = "tf32" if arithmetic == "tf32" else None
    backend = open_backend(name, BackendOptions(precision=precision))
    if arithmetic == "fp32" and isinstance(backend, GpuBackend):
        return _multiply_adds(backend)
    side = _SIDE_ON_GPU if backend.info.is_gpu else _SIDE_ON_CPU
    dtype = {**NARROW_FLOATS, "int8": INT8}.get(arithmetic, FLOAT32)
    values = np.resize(Sample((side * 8 + 1,), dtype).draw(np.random.default_rng(0)), (side, side))
    gemm = Case("roofline", MatMul(), (Sample.of(values), Sample.of(values, constant=True)))
    speed = 2 * side**3 / _seconds_of(gemm, backend)
    return speed if arithmetic == "fp32" else max(speed, flops_per_second(name, "fp32"))


def _multiply_adds(backend: GpuBackend) -> float:
    device = backend.device.capabilities
    workgroups, rounds = (32 * device.compute_units, 256) if device.is_gpu else (64, 32)
    y = RootTensor(backend.name, FLOAT32, (workgroups * _WORKGROUP_SIZE,))
    launch = Launch(
        "portable/peak_arithmetic.c",
        workgroups,
        _WORKGROUP_SIZE,
        {"y": y, "rounds": rounds, "gain": 0.5},
        {"CHAINS": _CHAINS, "PASSES": _PASSES},
    )
    seconds = _seconds(backend, Variant("peak", launch), [y])
    return 2 * y.size * rounds * _CHAINS * _PASSES / seconds


def _seconds_of(case: Case, backend: Backend) -> float:
    node, values = case.instantiate()
    inputs, outputs = arrange(case, node, backend, "dense")
    task = backend.best_task(node, inputs, outputs)
    inputs[0].root.buffer = backend.allocate(inputs[0].root.nbytes)
    backend.write(inputs[0], values[0])
    return _seconds(backend, task, [*outputs, *task.scratch])


def _seconds(backend: Backend, task: Task, written: list[Tensor]) -> float:
    for root in (tensor.root for tensor in written):
        root.buffer = backend.allocate(root.nbytes)
    replay = backend.record([task])

    def once() -> float:
        replay()  # the device is busy while the host launches the timed one
        return backend.time(replay)

    return min(once() for _ in range(_TRIES))
