"""`gpurt.register_op`."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.errors import InputError
from gpurt.frontends.onnx import operators as operators  # registers the built-in ones
from gpurt.frontends.onnx.operator import OPERATORS, OnnxNode
from gpurt.ir.dims import mapped
from gpurt.ir.graph import Operand
from gpurt.ir.types import DTYPES, Shape, format_shape
from gpurt.ops.builder import Builder, forget_types
from gpurt.ops.custom import (
    DEFINITIONS,
    REGISTERED,
    Custom,
    CustomWithEpilogue,
    Definition,
    Registered,
)
from gpurt.validation.cases.case import CASES, Case, Sample


def register_op(
    name: str,
    *,
    shape: Callable[..., Shape | list[Shape]],
    reference: Callable[..., Any],
    kernel: str | os.PathLike[str],
    launch: Callable[..., Mapping[str, float]] | None = None,
    attributes: Mapping[str, Any] | None = None,
    dtype: npt.DTypeLike | None = None,
    cases: Sequence[Sequence[Shape]] = (),
    flops: Callable[..., float] | None = None,
) -> None:
    """Teaches this process an ONNX operator. docs/guide/custom-ops.md has a worked example.

    The functions take one argument for each input, then the attributes by name.

    Args:
        name: The domain and the op type, as "com.example.RmsNorm".
        shape: From the inputs' shapes to the output's, or to a list of several.
        reference: The op in numpy. It computes in the float type that it is given.
        kernel: A file in the portable dialect. `gpurt.Kernel` takes each API's own language.
        launch: From the inputs' shapes to a dict of "groups", "group_size", "defines" and the
            kernel's numbers. Without it, there is a thread for each of the output's `count`
            elements.
        attributes: All that a node may have, with their defaults.
        dtype: Of the outputs. By default it is the first input's.
        cases: Sets of shapes for float32 inputs, on which `gpurt check` tries it.
        flops: From the inputs' shapes to its arithmetic, for profiles. A multiply-add is two.
    """
    check_name(name)
    if dtype is not None and np.dtype(dtype) not in DTYPES:
        raise InputError(f"tensors of {dtype} are not supported")
    path = Path(kernel).absolute()
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a text as long as a kernel)
        raise InputError(f"`kernel` must name a file, and there is no {str(kernel)[:200]!r}")
    parsed = KernelFiles().kernel(str(path))
    fuses = any(kind == "RESULT" and not parsed.has_pointer(y) for kind, y in parsed.parameters)
    made = Registered(CustomWithEpilogue if fuses else Custom, name, dict(attributes or {}))
    stored = None if dtype is None else np.dtype(dtype)
    launch = launch and _pinning(launch)
    DEFINITIONS[name] = Definition(_pinning(shape), reference, launch, path, stored, flops)
    teach_frontends(made)
    for shapes in cases:
        title = " and ".join(map(format_shape, shapes))
        CASES.append(Case(title, made.op({}), tuple(Sample(tuple(x)) for x in shapes)))


def check_name(name: str) -> None:
    if not re.fullmatch(r"(\w+\.)*\w+", name, re.ASCII):
        raise InputError(f"an op's name is like 'com.example.RmsNorm', got {name!r}")
    domain, _, op_type = name.rpartition(".")
    if (domain, op_type) in OPERATORS and name not in REGISTERED:
        raise InputError(f"{name} is built in; to change its kernel, use `kernels=`")


def teach_frontends(made: Registered) -> None:
    """It takes the place of any op of its name."""

    def lower(b: Builder, node: OnnxNode) -> Sequence[Operand]:
        values = {key: node.attribute(key, default) for key, default in made.defaults.items()}
        return b.add(made.op(values), *node.all)

    domain, _, op_type = made.key.rpartition(".")
    REGISTERED[made.key], OPERATORS[domain, op_type] = made, lower
    CASES[:] = [x for x in CASES if not (isinstance(x.op, Custom) and x.op.key == made.key)]
    forget_types()


def _pinning(rule: Callable[..., Any]) -> Callable[..., Any]:
    """A user's rule gets plain ints: a Dim would miss in a dict of sizes, without any error."""
    return lambda *shapes, **attributes: rule(*mapped(shapes, int), **attributes)
