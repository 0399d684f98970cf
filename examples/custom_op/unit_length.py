"""A custom op that scales each row to length 1, and a model that uses it.

python examples/custom_op/unit_length.py      # writes unit_length.onnx, validates and profiles it
"""

import math
from pathlib import Path

import numpy as np
import onnx.parser

import gpurt

Shape = tuple[int, ...]


def shape(x: Shape, gain: Shape, epsilon: float) -> Shape:
    if gain != x[-1:]:
        raise gpurt.ModelError(f"rows of {x[-1]} need as many gains, got {gain}")
    return x


def reference(x: np.ndarray, gain: np.ndarray, epsilon: float) -> np.ndarray:
    return gain * x / np.sqrt(np.square(x).sum(-1, keepdims=True) + epsilon)


def launch(x: Shape, gain: Shape, epsilon: float) -> dict[str, int]:
    return {"groups": math.prod(x[:-1]), "group_size": 64, "cols": x[-1]}


gpurt.register_op(
    "com.example.UnitLength",
    shape=shape,
    reference=reference,
    kernel=Path(__file__).with_name("unit_length.c"),
    launch=launch,
    attributes={"epsilon": 1e-12},
    cases=[[(3, 5), (5,)], [(2, 3, 200), (200,)]],
)

MODEL = """
<ir_version: 10, opset_import: ["": 17, "com.example": 1]>
example (float[8, 96] x, float[96] gain) => (float[8, 96] y) {
    unit = com.example.UnitLength <epsilon = 1e-6> (x, gain)
    y = Relu(unit)
}
"""

if __name__ == "__main__":
    onnx.save(onnx.parser.parse_model(MODEL), "unit_length.onnx")
    print(gpurt.validate("unit_length.onnx"))
    print(gpurt.profile("unit_length.onnx"))
