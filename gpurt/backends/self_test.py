"""A quick test of each device, because a driver can list a device that computes wrong values."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpurt.backends.base import BackendOptions
from gpurt.backends.gpu.backend import GpuBackend
from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.backends.gpu.device import Device
from gpurt.backends.gpu.launch import Launch, Variant
from gpurt.backends.probes import devices_of
from gpurt.cache import BinaryCache
from gpurt.errors import Error
from gpurt.tensor.tensor import RootTensor

_CACHE_SECTION = "self-test-v1"  # raise the version with any change to the test's values
_KERNEL = "checks/self_test.c"
_GROUPS, _WORKGROUP_SIZE, _TEAM = 2, 256, 64
_PATIENCE_SECONDS = 300
_FAULTS = {
    "swapped": "threads read wrong values from shared memory",
    "combined": "a reduction across barriers is wrong",
    "quotients": "division is not correctly rounded",
    "in_fp16": "fp16 stores do not round to nearest even",
}


@functools.cache
def failure(device: Device, loaded: tuple[Device, ...] = ()) -> str | None:
    """Why the device is unfit for use, in a process that has `loaded` the drivers of those.

    Only a pass is kept on disk, since the cause of a failure may be gone by the next time.
    """
    files, cache = KernelFiles(), BinaryCache(_CACHE_SECTION)
    drivers = [(x.info.name, x.info.driver, x.compiler) for x in (device, *loaded)]
    key = f"{drivers}\n{files.text(device.dialect.prelude)}{files.text(_KERNEL)}"
    if cache.get(key):
        return None
    # A driver for the CPU compiles with an LLVM of its own, which can take the process down.
    apart = not device.info.is_gpu and Path(sys.executable).name.lower().startswith("python")
    reason = _in_a_child(device, loaded) if apart else _fault(device)
    if reason is None:
        cache.put(key, b"passed")
    return reason


def _fault(device: Device) -> str | None:
    inputs, expected = _values()
    try:
        outputs = _outputs(device, inputs)
    except (Error, RuntimeError) as error:  # CuPy raises the latter
        return " ".join(str(error).split())
    wrong = [name for name, y in expected.items() if not np.array_equal(outputs[name], y)]
    return ", and ".join(_FAULTS[name] for name in wrong) or None


def _values() -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The inputs, and the right outputs. None is subnormal, since a device may flush those."""
    random, count = np.random.default_rng(0), _GROUPS * _WORKGROUP_SIZE
    x = random.permutation(count).astype(np.float32).reshape(-1, _TEAM)
    largest = x.max(1, keepdims=True)
    a, b = random.uniform(-100, 100, (2, count)).astype(np.float32)
    # From 2048 on, fp16 holds even numbers only: these lie on, between and beside its ties.
    unrounded = (2048 + np.arange(count, dtype=np.float32) / 4) * np.sign(a)
    unrounded[:2] = 65519, 65520
    with np.errstate(over="ignore"):
        in_fp16 = unrounded.astype(np.float16)
    return {"x": x.ravel(), "a": a, "b": b, "unrounded": unrounded}, {
        "swapped": x.ravel()[np.arange(count) ^ 63],
        "combined": np.repeat((x - largest).sum(1, keepdims=True) + 1024 * largest, _TEAM),
        "quotients": a / b,
        "in_fp16": in_fp16,
    }


def launch_for(backend: str) -> Launch:
    inputs, expected = _values()
    arrays = inputs | expected
    return Launch(
        _KERNEL,
        _GROUPS,
        _WORKGROUP_SIZE,
        {name: RootTensor(backend, x.dtype, x.shape) for name, x in arrays.items()},
        {"TEAM": _TEAM, "TEAM_IS_ADJACENT": True},
    )


def _outputs(device: Device, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    backend = GpuBackend(device.info.backend, device, BackendOptions())
    launch = launch_for(backend.name)
    tensors = launch.named_tensors()
    for name, tensor in tensors.items():
        tensor.root.buffer = backend.allocate(tensor.root.nbytes)
        backend.write(tensor, inputs.get(name, np.zeros(tensor.shape)))
    replay = backend.record([Variant("self-test", launch)])
    replay()
    return {name: backend.read(tensors[name]) for name in _FAULTS}


def _in_a_child(device: Device, loaded: Sequence[Device]) -> str | None:
    names = [x.info.backend for x in (device, *loaded)]
    with tempfile.TemporaryDirectory(prefix="gpurt-") as folder:
        # With empty caches, so that the compiler runs.
        caches = dict.fromkeys(
            ("GPURT_CACHE_DIR", "POCL_CACHE_DIR", "MESA_SHADER_CACHE_DIR"), folder
        )
        verdict = Path(folder, "verdict")  # not stdout, where drivers write too
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-m", __name__, str(verdict), *names],
                env=os.environ | caches | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_PATIENCE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"its driver did not finish in {_PATIENCE_SECONDS} s"
        if verdict.exists():
            return verdict.read_text("utf-8") or None
    others = " and ".join(x.info.driver for x in loaded if x is not device)
    if others and failure(device) is None:
        return f"its driver crashes in a process that has loaded {others}; use one in a process"
    last_words = done.stderr.strip().rpartition("\n")[2]
    return f"its driver crashed with status {done.returncode}. {last_words}".strip()


def _main(verdict: str, name: str, *loaded: str) -> None:
    for other in loaded:
        devices_of(other.partition(":")[0])
    api, _, index = name.partition(":")
    Path(verdict).write_text(_fault(devices_of(api)[int(index)]) or "", "utf-8")


if __name__ == "__main__":
    _main(*sys.argv[1:])
