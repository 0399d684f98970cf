"""Times gpurt on Vulkan and OpenCL beside ncnn and ONNX Runtime's WebGPU provider.

    pip install ncnn pnnx onnxruntime onnxruntime-ep-webgpu
    python benchmarks/portable.py                    # ResNet-50 and MobileNetV2; needs torchvision
    python benchmarks/portable.py model.onnx         # any model with one float input

Times are numpy to numpy at batch 1. Each contender prepares in a process of its own, and when all
are ready they take turns at the GPU. Errors are against ONNX Runtime on the CPU.
"""

import argparse
import multiprocessing
import statistics
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime

import gpurt

REPEATS, WARM_UPS = 100, 20
Run = Callable[[np.ndarray], np.ndarray]


class Figure(NamedTuple):
    milliseconds: float
    error: float
    device: str


def ours(backend: str, precision: Any, path: Path) -> tuple[Run, str]:
    session = gpurt.Session(path, [backend], precision=precision)
    (x,), y = session.inputs, session.outputs[0]
    device = next(info.name for info in gpurt.devices() if info.backend == f"{backend}:0")
    return lambda image: session.run({x.name: image})[y.name], device


def ncnn_vulkan(halves: bool, path: Path) -> tuple[Run, str]:
    import ncnn

    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = halves
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(onnx.load(path), Path(folder, "net.onnx"))  # with its weights inside
        command = ["pnnx", "net.onnx", "fp16=0", f"inputshape={list(input_shape(path))}"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        net.load_param(f"{folder}/net.ncnn.param")
        net.load_model(f"{folder}/net.ncnn.bin")

    def run(image: np.ndarray) -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image[0]))
            return np.array(extractor.extract("out0")[1])

    return run, ncnn.get_gpu_info(ncnn.get_default_gpu_index()).device_name()


def onnxruntime_webgpu(path: Path) -> tuple[Run, str]:
    import onnxruntime_ep_webgpu as plugin

    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())
    devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == plugin.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices[:1], {})
    session = onnxruntime.InferenceSession(path, options)
    name = session.get_inputs()[0].name
    return lambda image: session.run(None, {name: image})[0], session.get_providers()[0]


PEERS = {
    "ncnn fp32": partial(ncnn_vulkan, False),
    "ncnn fp16": partial(ncnn_vulkan, True),
    "onnxruntime webgpu": onnxruntime_webgpu,
}
CONTENDERS = PEERS | {
    f"gpurt {backend} {precision or 'fp32'}": partial(ours, backend, precision)
    for backend in ("vulkan", "opencl")
    for precision in (None, "fp16")  # fp32 uses no tensor cores
}


def input_shape(path: Path) -> tuple[int, ...]:
    x = onnx.load(path, load_external_data=False).graph.input[0]
    return tuple(max(axis.dim_value, 1) for axis in x.type.tensor_type.shape.dim)


def measure(name: str, path: Path, sample: Any, ready: Any, turn: Any) -> Figure | None:
    image, expected = sample
    try:
        run, device = CONTENDERS[name](path)
        difference = run(image).ravel() - expected.ravel()
    except Exception:  # the other contenders are still worth their results
        traceback.print_exc()
        return None
    finally:
        ready.wait()
    times = []
    with turn:
        for _ in range(WARM_UPS + REPEATS):
            start = time.perf_counter()
            run(image)
            times.append(time.perf_counter() - start)
    error = float(np.linalg.norm(difference) / np.linalg.norm(expected))
    return Figure(1e3 * statistics.median(times[WARM_UPS:]), error, device)


def compare(path: Path) -> None:
    image = np.random.default_rng(0).standard_normal(input_shape(path), np.float32)
    reference = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    sample = image, reference.run(None, {reference.get_inputs()[0].name: image})[0]
    count, context = len(CONTENDERS), multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        shared = (path, sample, manager.Barrier(count), manager.Lock())
        futures = {name: pool.submit(measure, name, *shared) for name in CONTENDERS}
        figures = {name: future.result() for name, future in futures.items()}
    best = min((figure.milliseconds for name in PEERS if (figure := figures[name])), default=np.nan)
    print(f"\n{path.stem}: ms, median of {REPEATS}, and speed against the best peer")
    for name, figure in figures.items():
        if figure is None:
            print(f"{name:20} FAILED")
            continue
        milliseconds, error, device = figure
        speed = best / milliseconds
        print(f"{name:20} {milliseconds:7.3f} {speed:6.2f}x  error {error:.1e}  {device}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "mobilenet_v2"], metavar="MODEL")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "gpurt-models")
    options = parser.parse_args()
    for model in options.models:
        if model.endswith(".onnx"):
            compare(Path(model))
        else:
            import models

            compare(models.export(model, 1, options.folder))


if __name__ == "__main__":
    main()
