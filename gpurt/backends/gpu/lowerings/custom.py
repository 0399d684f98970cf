"""Users' ops in the portable dialect. The signature says where each tensor and number goes."""

import functools
import logging
import math
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.backends.gpu.geometry import WORKGROUP_SIZE
from gpurt.backends.gpu.launch import Argument, Launch, Result, Variant
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.lowerings.dense import DenseCopies
from gpurt.backends.gpu.native import Extent
from gpurt.errors import InputError, ModelError
from gpurt.ir.types import DType, ceil_div
from gpurt.ops.custom import Custom, CustomWithEpilogue
from gpurt.tensor.tensor import Tensor

log = logging.getLogger("gpurt")

_KEYS = ("groups", "threads", "group_size", "defines", "scalars", "shared_bytes")
# A launch rule may pass on a model's text, which must not become code.
_PLAIN_TEXT = re.compile(r"[\w.+-]+( \w+)*", re.ASCII)


@lowering(Custom)
@lowering(CustomWithEpilogue)
def custom(op: Custom, context: LoweringContext) -> Iterator[Variant]:
    definition, node, chosen = op.definition, context.node, {}
    if definition.launch is not None:
        chosen = op.call("launch rule", definition.launch, *(x.shape for x in context.inputs))
        if not isinstance(chosen, dict):
            raise ModelError(f"the launch rule of {op.key} must give a dict, got {chosen!r}")
    inputs = [(x, given.dtype) for x, given in zip(context.inputs, node.inputs, strict=False)]
    outputs = [(y, given.dtype) for y, given in zip(context.outputs, node.outputs, strict=True)]
    fused = context.result if op.takes_epilogue else None
    try:
        yield dialect_variant(
            "custom", definition.kernel, inputs, outputs, chosen, dict(op.attributes), fused=fused
        )
    except InputError as error:
        raise ModelError(f"the {op.key} node {node.name!r}: {error}") from None


def dialect_variant(
    name: str,
    file: Path,
    inputs: Sequence[tuple[Tensor, DType]],
    outputs: Sequence[tuple[Tensor, DType]],
    settings: Mapping[str, Any],
    attributes: Mapping[str, Any],
    macros: Mapping[str, Any] = {},
    starts: Mapping[int, Tensor | None] = {},
    fused: Result | None = None,
) -> Variant:
    """Each tensor comes with the type that the model gives it. `starts` are as in DenseCopies."""
    kernel, copies = KernelFiles().kernel(str(file)), DenseCopies()
    read = [x for kind, x in kernel.parameters if kind in ("INPUT", "OPTIONAL")]
    written = [(kind, y) for kind, y in kernel.parameters if kind in ("OUTPUT", "RESULT")]
    if len(inputs) > len(read) or len(outputs) != len(written):
        raise InputError(
            f"{file} has {len(read)} input(s) and {len(written)} output(s), "
            f"but is given {len(inputs)} and {len(outputs)}"
        )
    size = outputs[0][0].size
    wanted = [x for kind, x in kernel.parameters if kind in ("int", "float")]
    for key in settings.keys() - {*_KEYS, *wanted}:
        _warn_unused(file, key, tuple(wanted))
    given = {"count": size, **attributes, **settings}
    if "scalars" in settings:
        if len(settings["scalars"]) != len(wanted):
            raise InputError(f"`scalars` must give {', '.join(wanted) or 'nothing'}, in order")
        given |= zip(wanted, settings["scalars"], strict=True)
    # Only numbers go on, so no text of the model's can reach the kernel's source.
    arguments: dict[str, Argument] = {
        key: int(x) if isinstance(x, numbers.Integral) else float(x)
        for key, x in given.items()
        if isinstance(x, numbers.Real)
    }
    for parameter, (x, dtype) in zip(read, inputs, strict=False):
        arguments[parameter] = copies.input(x, dtype) if kernel.has_pointer(parameter) else x
    for position, ((kind, parameter), (y, dtype)) in enumerate(zip(written, outputs, strict=True)):
        y = copies.output(y, dtype) if kernel.has_pointer(parameter) else y
        if position in starts:
            copies.start(y, starts[position])
        arguments[parameter] = (fused or Result(y)) if kind == "RESULT" else y
    workgroup = extent_of("group_size", settings.get("group_size", WORKGROUP_SIZE))
    threads = math.prod(workgroup)
    grid = grid_of(settings, workgroup, least=min(size, 1)) or [ceil_div(size, threads)]
    defines = {**macros, **checked_defines(settings.get("defines", {}))}
    texts: dict[str, int | str] = {key: macro_text(value) for key, value in defines.items()}
    shared = int(settings.get("shared_bytes", 0))
    launch = Launch(str(file), math.prod(grid), threads, arguments, texts, shared_bytes=shared)
    return copies.around(name, launch)


@functools.cache
def _warn_unused(file: Path, key: str, wanted: tuple[str, ...]) -> None:
    known = ", ".join((*_KEYS, *wanted))
    log.warning("`launch` gives %r, which is not used; for %s it may give %s", key, file, known)


def extent_of(key: str, given: Any, least: int = 1) -> Extent:
    sizes = list(given) if isinstance(given, tuple | list | np.ndarray) else [given]
    is_whole = (isinstance(n, numbers.Real) and n % 1 == 0 and not n < least for n in sizes)
    if not 1 <= len(sizes) <= 3 or not all(is_whole) or max(sizes) >= 1 << 31:
        raise InputError(f"`{key}` must be one to three whole numbers from {least} on: {given!r}")
    x, y, z = (*map(int, sizes), 1, 1)[:3]
    return x, y, z


def grid_of(settings: Mapping[str, Any], workgroup: Extent | None, least: int) -> Extent | None:
    """In workgroups. `threads` are rounded up to whole ones."""
    if "threads" not in settings:
        return extent_of("groups", settings["groups"], least) if "groups" in settings else None
    if "groups" in settings or workgroup is None:
        raise InputError("`threads` takes the place of `groups`, and needs `group_size`")
    x, y, z = map(ceil_div, extent_of("threads", settings["threads"], least), workgroup)
    return x, y, z


def checked_defines(defines: Any) -> Mapping[str, Any]:
    if not isinstance(defines, Mapping):
        raise InputError(f"`defines` must be a dict, not {defines!r}")
    for name, value in defines.items():
        is_plain = _PLAIN_TEXT.fullmatch(macro_text(value))
        if not (is_plain and re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII)):
            raise InputError(
                f"`defines` takes names with numbers or words, not {name!r}: {value!r}"
            )
    return defines


def macro_text(value: Any) -> str:
    if isinstance(value, numbers.Integral | np.bool_):
        return str(int(value))
    return f"{value!s}f" if isinstance(value, np.float32) else str(value)
