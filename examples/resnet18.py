"""Builds ResNet-18 as an ONNX file from timm's pretrained weights, with no PyTorch."""

import json
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

WEIGHTS = "timm/resnet18.a1_in1k"  # Apache-2.0, by Ross Wightman
LABELS = "microsoft/resnet-50"  # its config lists ImageNet's classes


class ResNet18:
    """The network's nodes. Layers are named as in the weights' file."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        x = self.add("Relu", "relu", self.conv_and_norm("conv1", "bn1", "image", stride=2))
        x = self.add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for layer in (1, 2, 3, 4):
            x = self.block(f"layer{layer}.0", x, stride=1 if layer == 1 else 2)
            x = self.block(f"layer{layer}.1", x, stride=1)
        x = self.add("Flatten", "flatten", self.add("GlobalAveragePool", "avgpool", x))
        self.add("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    def add(self, op_type: str, name: str, *inputs: str, **attributes: object) -> str:
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def conv_and_norm(self, conv: str, norm: str, x: str, stride: int) -> str:
        pads = [self.weights[f"{conv}.weight"].shape[-1] // 2] * 4
        x = self.add("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=pads)
        parts = ("weight", "bias", "running_mean", "running_var")
        return self.add("BatchNormalization", norm, x, *(f"{norm}.{part}" for part in parts))

    def block(self, name: str, x: str, stride: int) -> str:
        y = self.conv_and_norm(f"{name}.conv1", f"{name}.bn1", x, stride)
        y = self.add("Relu", f"{name}.relu1", y)
        y = self.conv_and_norm(f"{name}.conv2", f"{name}.bn2", y, stride=1)
        if stride > 1:
            x = self.conv_and_norm(f"{name}.downsample.0", f"{name}.downsample.1", x, stride)
        return self.add("Relu", f"{name}.relu2", self.add("Add", f"{name}.add", y, x))

    def model(self) -> onnx.ModelProto:
        used = {name for node in self.nodes for name in node.input}
        graph = helper.make_graph(
            self.nodes,
            "resnet18",
            [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])],
            [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])],
            [numpy_helper.from_array(x, name) for name, x in self.weights.items() if name in used],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def fetch(folder: Path) -> tuple[Path, Path]:
    """The paths of the model and its labels, which are made in `folder` if they are not there."""
    model, labels = folder / "resnet18.onnx", folder / "resnet18_labels.txt"
    if not (model.exists() and labels.exists()):
        weights = load_file(hf_hub_download(WEIGHTS, "model.safetensors"))
        names = json.loads(Path(hf_hub_download(LABELS, "config.json")).read_bytes())["id2label"]
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(ResNet18(weights).model(), model)
        labels.write_text("".join(f"{names[str(i)]}\n" for i in range(len(names))), "utf-8")
    return model, labels
