"""How the lowerings of any frontend reach a source node's inputs."""

from collections.abc import Sequence

from gpurt.errors import ModelError
from gpurt.ir.graph import Operand


class NodeInputs:
    inputs: Sequence[Operand | None]  # None stands for one that is left out

    def __getitem__(self, position: int) -> Operand:
        operand = self.optional(position)
        if operand is None:
            raise ModelError(f"input {position} is missing")
        return operand

    def optional(self, position: int) -> Operand | None:
        return self.inputs[position] if position < len(self.inputs) else None

    @property
    def all(self) -> list[Operand]:
        return [self[position] for position in range(max(len(self.inputs), 1))]
