"""What an operator's lowering is given, and how it registers itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.node_inputs import NodeInputs
from gpurt.ir.graph import Operand
from gpurt.ops.builder import Builder

_REQUIRED: Any = object()


@dataclass
class OnnxNode(NodeInputs):
    """One node with its operands. An attribute that the lowering never asks for is an error."""

    op_type: str
    opset: int
    inputs: Sequence[Operand | None]
    output_names: Sequence[str]
    attributes: dict[str, Any]
    consumed: set[str] = field(default_factory=set)

    def wants_output(self, position: int) -> bool:
        return position < len(self.output_names) and bool(self.output_names[position])

    def attribute(self, name: str, default: Any = _REQUIRED) -> Any:
        self.consumed.add(name)
        if name not in self.attributes and default is _REQUIRED:
            raise ModelError(f"the attribute {name!r} is missing")
        return self.attributes.get(name, default)

    def ignore(self, *names: str) -> None:
        """For attributes that cannot change the result of inference."""
        self.consumed.update(names)

    def refuse_unread_attributes(self) -> None:
        if left := self.attributes.keys() - self.consumed:
            raise UnsupportedError(f"the attribute {min(left)!r} is not supported")

    def integers(self, b: Builder, name: str, position: int) -> list[int] | None:
        """What older opsets give as the attribute `name`, and newer ones as that input."""
        operand = self.optional(position)
        values = self.attribute(name, None) if operand is None else b.integers_of(operand)
        return None if values is None else list(values)

    def settings(self, b: Builder, name: str, position: int) -> list[int] | None:
        """As `integers`, for those that are no sizes, such as axes. They are never Dims."""
        if (operand := self.optional(position)) is None:
            return self.integers(b, name, position)
        return [int(value) for value in b.value_of(operand).flat]


Lowering = Callable[[Builder, OnnxNode], Operand | Sequence[Operand]]
OPERATORS: dict[tuple[str, str], Lowering] = {}


def operator(*op_types: str, domain: str = "") -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        OPERATORS.update({(domain, op_type): lowering for op_type in op_types})
        return lowering

    return register
