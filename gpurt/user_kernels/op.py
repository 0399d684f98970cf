"""A user's kernel as an op: its reference, its lowering, and how `gpurt.validate` judges it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.backends.gpu.launch import Variant
from gpurt.backends.gpu.lowering import LoweringContext, Target, lowering, refusal
from gpurt.errors import InputError, ModelError
from gpurt.ir.dims import at_bound
from gpurt.ir.graph import Node
from gpurt.ir.types import TensorType, is_float
from gpurt.ops.custom import UserKernel
from gpurt.tensor.tensor import Tensor
from gpurt.user_kernels.cases import Case, Signature
from gpurt.user_kernels.definition import Definition
from gpurt.user_kernels.expectation import Expectation
from gpurt.validation.families import domains
from gpurt.validation.families.values import NOT_FINITE, InputDomain
from gpurt.validation.rounding import rules
from gpurt.validation.rounding.estimate import Arithmetic, Estimate


@dataclass
class Registration:
    """What a UserKernel finds under its key."""

    definition: Callable[[], Definition]
    # From a backend's name, a signature and the tensors, in the best configuration that runs.
    variant: Callable[[str, Signature, Sequence[Tensor], Sequence[Tensor]], Variant]
    only_backend: str | None  # None for the dialect, which all can compile
    seen: dict[Signature, Case] | None = None  # if a dict, it gains the reference's calls

    def output_types(self, op: UserKernel, inputs: Sequence[TensorType]) -> list[TensorType]:
        try:
            return self.definition().reference.output_types(_signature(op, inputs))
        except InputError as error:
            raise ModelError(str(error)) from error

    def flops(self, op: UserKernel, inputs: Sequence[TensorType]) -> int:
        return self.definition().count_flops(_signature(op, at_bound(tuple(inputs))))


def _signature(op: UserKernel, inputs: Sequence[Any]) -> Signature:
    """The user's functions get plain ints, which pins the sizes."""
    types = (TensorType(x.dtype, tuple(map(int, x.shape))) for x in inputs)
    return Signature(tuple(types), op.attributes)


@reference(UserKernel)
def _in_numpy(op: UserKernel, *inputs: np.ndarray) -> tuple[np.ndarray, ...]:
    signature = _signature(op, inputs)
    if (seen := op.kernel.seen) is not None and signature not in seen:
        seen[signature] = Case(signature, [x.copy() for x in inputs])
    return tuple(op.kernel.definition().reference.checked(signature, inputs))


@refusal(UserKernel)
def _other_language(op: UserKernel, node: Node, target: Target) -> str | None:
    file = op.kernel.definition().file
    return None if file.api in (None, target.device.api) else f"{file.path.name} is for {file.api}"


@lowering(UserKernel)
def _launches(op: UserKernel, context: LoweringContext) -> Iterator[Variant]:
    """Only the chosen configuration, since a model's tuner would not validate the others."""
    signature = _signature(op, context.node.inputs)
    yield op.kernel.variant(context.target.backend, signature, context.inputs, context.outputs)


@domains.rule.register
def _domains(op: UserKernel, types: Sequence[TensorType]) -> list[InputDomain]:
    """Only `Kernel.validate` can tell which outputs a NaN or an infinity may spoil."""
    found: list[InputDomain] = op.kernel.definition().domains(_signature(op, types))
    return [
        replace(x, families=tuple(name for name in x.families if name not in NOT_FINITE))
        for x in found
    ]


@rules.rule.register
def _estimate(
    op: UserKernel, inputs: Sequence[Estimate], types: Sequence[TensorType], arithmetic: Arithmetic
) -> list[Estimate]:
    definition: Definition = op.kernel.definition()
    pairs = zip(inputs, types, strict=True)
    arrays = [x.value.astype(type_.dtype) for x, type_ in pairs]
    case = Case(_signature(op, types), arrays)
    expectation = Expectation(definition.reference, case, definition.tolerance)
    judge = expectation.of_family if arithmetic.worst_case else expectation.of
    expected = judge(arrays, arithmetic.worst_case)
    if all(x.radius is None for x in inputs):
        return expected
    return [
        y.widened(nudged.spread) if is_float(y.value.dtype) else nudged
        for y, nudged in zip(expected, rules.nudged(op, inputs, types, arithmetic), strict=True)
    ]
