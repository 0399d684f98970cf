"""What a TFLite or Circle file holds, once it has been read and its indices have been checked."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt.ir.types import DType, Quantization, Shape
from gpurt.ops.block_scaled import BlockScaled

DETECTION = "TFLite_Detection_PostProcess"


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int  # -1 for a resource variable, which belongs to no one subgraph
    name: str  # unique in its subgraph
    type_name: str
    dtype: DType | None  # None for strings, handles and other types that no kernel takes
    shape: Shape
    shape_signature: Shape  # -1 where the size may vary
    quantization: Quantization | None
    data: np.ndarray | None
    is_variable: bool
    scaled: BlockScaled | None = None  # the floats that `data` stands for, if it lies in blocks

    @property
    def value(self) -> np.ndarray | None:
        return self.scaled.value if self.scaled else self.data


@dataclass(frozen=True, eq=False)
class Operator:
    type: str  # a builtin's name, as CONV_2D, or a custom operator's
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: dict[str, Any]  # by the schema's names, as stride_w
    custom_options: bytes
    intermediates: tuple[Tensor, ...]  # they hold only the scales of values within the operator

    @property
    def name(self) -> str:
        return self.outputs[0].name if self.outputs else self.type


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: list[Tensor]
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]


@dataclass(frozen=True, eq=False)
class Signature:
    subgraph: int
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class ModelFile:
    subgraphs: list[Subgraph]
    signatures: dict[str, Signature]
