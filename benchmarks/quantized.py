"""Times quantised models on CUDA beside their fp16 rivals, on one GPU in one run.

    python benchmarks/quantized.py --mobilenet mobilenet_v2_1.0_224_quant.tflite --resnet

uint8 MobileNetV2 meets torch.compile's fp16 MobileNetV2 at batch 1. ResNet-50, quantised to int8
by onnxruntime, meets gpurt's own fp16 at batch 32.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import models
import numpy as np
import onnxruntime
import torch
from against_pytorch import REPEATS, milliseconds, ours, peer
from onnxruntime.quantization import quantize_static

import gpurt

RESNET_BATCH = 32


def mobilenet(path: Path) -> None:
    session = gpurt.Session(path, ["cuda"])
    (x,), (y,) = session.inputs, session.outputs
    image = np.random.default_rng(0).integers(0, 256, x.shape, np.uint8)
    mine = ours(session, {x.name: torch.from_numpy(image).cuda()})
    expected = gpurt.Session(path, ["cpu"]).run({x.name: image})[y.name]
    exact = np.array_equal(mine.output.cpu().numpy(), expected)
    inputs = [x.cuda() for x in models.sample_inputs("mobilenet_v2", 1).values()]
    with torch.no_grad():
        theirs = peer(models.network("mobilenet_v2"), inputs, "fp16", compiled=True)
    quantised, compiled = milliseconds(mine, theirs)
    print(
        f"MobileNetV2, batch 1: gpurt uint8 {quantised:.3f} (equal to numpy: {exact}), "
        f"torch.compile fp16 {compiled:.3f}, {compiled / quantised:.2f}x"
    )


class Calibration:
    def __init__(self, inputs: dict[str, torch.Tensor]) -> None:
        self.batches: Iterator[dict[str, np.ndarray]] = iter(
            [{name: x.numpy() for name, x in inputs.items()}]
        )

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def as_int8(source: Path, inputs: dict[str, torch.Tensor]) -> Path:
    """QDQ, with int8 activations and a scale for each channel of the weights."""
    target = source.with_suffix(".int8.onnx")
    if not target.exists():
        quantize_static(source, target, Calibration(inputs), per_channel=True)
    return target


def onnxruntime_output(path: Path, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or AVX2 would saturate
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return torch.from_numpy(session.run(None, {name: x.numpy() for name, x in inputs.items()})[0])


def resnet(folder: Path) -> None:
    inputs = models.sample_inputs("resnet50", RESNET_BATCH)
    source = models.export("resnet50", RESNET_BATCH, folder)
    on_device = {name: x.cuda() for name, x in inputs.items()}
    converted = as_int8(source, inputs)
    int8 = ours(gpurt.Session(converted, ["cuda"]), on_device)
    fp16 = ours(gpurt.Session(source, ["cuda"], precision="fp16"), on_device)
    expected = onnxruntime_output(converted, inputs)
    error, loss = (
        float((x.output.cpu() - expected).norm() / expected.norm()) for x in (int8, fp16)
    )
    quantised, halves = milliseconds(int8, fp16)
    print(
        f"ResNet-50, batch {RESNET_BATCH}: gpurt int8 {quantised:.3f}, gpurt fp16 {halves:.3f}, "
        f"{halves / quantised:.2f}x "
        f"(from onnxruntime's int8 output: {error:.1e} and {loss:.1e})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mobilenet", type=Path, metavar="FILE", help="the uint8 TFLite model")
    parser.add_argument("--resnet", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "gpurt-models")
    options = parser.parse_args()
    if not (options.mobilenet or options.resnet):
        parser.error("give --mobilenet, --resnet or both")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; ms, median of {REPEATS}")
    if options.mobilenet:
        mobilenet(options.mobilenet)
    if options.resnet:
        resnet(options.folder)


if __name__ == "__main__":
    main()
