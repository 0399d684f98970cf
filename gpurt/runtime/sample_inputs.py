"""Makes up the inputs that the user did not give."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpurt.errors import InputError
from gpurt.ir.graph import ValueInfo
from gpurt.ir.limits import check_tensor
from gpurt.ir.types import Shape, kind_of
from gpurt.ops.program import Program
from gpurt.runtime.session import Session
from gpurt.runtime.size_classes import size_names

IMAGE_SIDE = 224
SEQUENCE_LENGTH = 16
_SAMPLE_RATE, _AUDIO_SAMPLES = 16000, 512
_RATE_NAME = re.compile(r"sr|sampl\w*rate", re.IGNORECASE)
_TOKENS = 100  # fewer than any vocabulary has
_SMALL_INTEGERS = 4


def generate_inputs(
    session: Session,
    given: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Shape] | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """`given`, and seeded values for the other inputs, in `shapes` where they are dynamic.

    A size that neither settles is that of the session's `max_shapes`, or else a likely one.
    """
    feeds = dict(given or {})
    known = {**(shapes or {}), **{name: np.shape(x) for name, x in feeds.items()}}
    named_sizes = dict(session._open_runner().segments.maxima) | {
        declared: size
        for info in session.inputs
        for declared, size in zip(info.shape or (), known.get(info.name, ()), strict=False)
        if isinstance(declared, str)
    }
    largest = session._arguments["max_shapes"] or {}
    known = {
        x.name: largest[x.name] for x in session.inputs if not x.shape and x.name in largest
    } | known
    hears = any(_RATE_NAME.fullmatch(info.name) for info in session.inputs)
    for position, info in enumerate(session.inputs):
        if info.name not in feeds:
            shape = known[info.name] if info.name in known else _shape(info, named_sizes, hears)
            check_tensor(info.dtype, shape, f"the input {info.name!r}")
            random = np.random.default_rng([seed, position])
            feeds[info.name] = np.array(_values(info, shape, session._program, random), info.dtype)
    return feeds


def _shape(info: ValueInfo, named_sizes: dict[str, int], hears: bool) -> Shape:
    if info.shape is None:
        raise InputError(
            f"the model gives no shape for {info.name!r}; pass that input, "
            f"or its shape as in --shape {info.name}=1x3x224x224"
        )
    sizes = []
    for axis, name in enumerate(size_names(info, len(info.shape))):
        size = info.shape[axis]
        if not isinstance(size, int):
            size = named_sizes.setdefault(str(name), _dynamic_size(info, axis, hears))
        sizes.append(size)
    return tuple(sizes)


def _dynamic_size(info: ValueInfo, axis: int, hears: bool) -> int:
    """A model that `hears` takes a sample rate, and so a waveform."""
    shape = info.shape or ()
    name = str(shape[axis] or "").lower()
    if re.fullmatch(r"past\w*", name):
        return 0  # a decoder's first step
    if "batch" in name or (axis == 0 and "seq" not in name):
        return 1
    is_state = re.fullmatch(r"(initial_)?(state|[hc]0?)", info.name) and len(shape) == 3
    if is_state and axis == 1 and isinstance(shape[0], int):
        return 1  # a recurrent state is layers x batch x width
    if hears and axis == len(shape) - 1:
        return _AUDIO_SAMPLES
    if "channel" in name:
        return 3
    if re.search("height|width", name) or (len(shape) == 4 and {1, 3} & {shape[1], shape[3]}):
        return IMAGE_SIDE
    return SEQUENCE_LENGTH


def _values(info: ValueInfo, shape: Shape, program: Program, random: np.random.Generator) -> Any:
    name, kind = info.name.lower(), kind_of(info.dtype)
    if "mask" in name:
        return np.ones(shape, info.dtype)
    if kind == "f":
        return random.standard_normal(shape, np.float32)
    if kind == "b":
        return random.integers(0, 2, shape, bool) if np.prod(shape) > 1 else np.zeros(shape, bool)
    if info.quantization or info.dtype.itemsize == 1:
        limits = np.iinfo(info.dtype)
        return random.integers(limits.min, limits.max, shape, info.dtype, endpoint=True)
    if re.search("type|segment", name):
        return np.zeros(shape, info.dtype)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape)
    if _RATE_NAME.fullmatch(name):
        return np.full(shape, _SAMPLE_RATE)
    if rows := _table_sizes(info.name, program):
        return random.integers(0, max(min(rows), 1), shape)
    if re.search("ids|token", name):
        return random.integers(0, _TOKENS, shape)
    return random.integers(1, _SMALL_INTEGERS, shape)  # may be counts or divisors


def _table_sizes(name: str, program: Program) -> list[int]:
    """The sizes of the constant tables that the input indexes."""
    return [
        size
        for statement in program.statements
        if "gather" in statement.source.op_type.lower() and statement.inputs[1:2] == (name,)
        if statement.inputs[0] in program.constants
        for size in program.constants[statement.inputs[0]].shape
    ]
