"""If, Loop and Scan.

A body's inputs are its own, followed by the values that the node's bodies capture from the graphs
round them. The statement's inputs end with the same captures.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.frontends.onnx.operator import OnnxNode
from gpurt.ir.graph import Source, ValueInfo
from gpurt.ir.types import INT64, format_shape
from gpurt.ops.checks import normalize_axis, require
from gpurt.ops.control_flow import call, conditional, is_true
from gpurt.ops.program import ControlFlow, Program, RunProgram, Statement, on_host

Values = Sequence[np.ndarray | None]


class Header(NamedTuple):
    source: Source
    inputs: tuple[str, ...]
    captures: tuple[str, ...]
    outputs: tuple[str, ...]


def _if(header: Header, node: OnnxNode) -> Statement:
    require(len(header.inputs) == 1, "it takes one condition")
    branches = node.attribute("then_branch"), node.attribute("else_branch")
    return conditional(header.source, header.inputs + header.captures, header.outputs, *branches)


def _loop(header: Header, node: OnnxNode) -> Statement:
    body: Program = node.attribute("body")
    inputs = header.inputs + ("",) * (2 - len(header.inputs))
    carried = len(inputs) - 2
    _check_body(body, header, takes=len(inputs), gives=1 + len(header.outputs))
    require(all(inputs[2:]) and carried <= len(header.outputs), "its state is incomplete")

    def drive(run: RunProgram, values: Values) -> list[np.ndarray]:
        limit, condition = values[:2]
        require(limit is None or limit.size == 1, "the trip count must be a single value")
        state, captured = _given(values[2 : 2 + carried]), values[2 + carried :]
        going_on = np.array(True) if condition is None else condition
        collected = []
        for trip in itertools.count() if limit is None else range(on_host(limit).item()):
            if not is_true(going_on):
                break
            counter = np.full((1,) * len(body.inputs[0].shape or ()), trip, INT64)
            going_on, *results = call(body, run, [counter, going_on, *state, *captured])
            state = results[:carried]
            collected.append(results[carried:])
        infos = body.outputs[1 + carried :]
        return state + [_stacked([row[i] for row in collected], y) for i, y in enumerate(infos)]

    return ControlFlow(header.source, inputs + header.captures, header.outputs, drive, (body,))


def _scan(header: Header, node: OnnxNode) -> Statement:
    body: Program = node.attribute("body")
    batched = node.opset < 9  # then every value has a batch axis first
    if batched and header.inputs[0]:
        raise UnsupportedError("sequence_lens is not supported; upgrade the model to opset 9")
    inputs = header.inputs[batched:]
    scanned = node.attribute("num_scan_inputs")
    carried = len(inputs) - scanned
    made = len(header.outputs) - carried
    require(all(inputs) and scanned > 0 and min(carried, made) >= 0, "num_scan_inputs is wrong")
    _check_body(body, header, takes=len(inputs), gives=len(header.outputs))

    def each(name: str, count: int) -> list[int]:
        values = list(node.attribute(name, [0] * count))
        require(len(values) == count, f"{name} must have {count} entries")
        return values

    input_axes, output_axes = each("scan_input_axes", scanned), each("scan_output_axes", made)
    input_directions = each("directions" if batched else "scan_input_directions", scanned)
    output_directions = each("scan_output_directions", made)

    def scan(run: RunProgram, own: list[np.ndarray], captured: Values) -> list[np.ndarray]:
        state = own[:carried]
        sequences = [
            np.moveaxis(on_host(x), normalize_axis(axis, len(x.shape)), 0)[
                :: -1 if backwards else 1
            ]
            for x, axis, backwards in zip(own[carried:], input_axes, input_directions, strict=True)
        ]
        require(len(set(map(len, sequences))) == 1, "the scanned inputs differ in length")
        collected = []
        for step in range(len(sequences[0])):
            results = call(body, run, [*state, *(x[step, ...] for x in sequences), *captured])
            state = results[:carried]
            collected.append(results[carried:])
        for i, (axis, backwards) in enumerate(zip(output_axes, output_directions, strict=True)):
            parts = [row[i] for row in collected][:: -1 if backwards else 1]
            y = _stacked(parts, body.outputs[carried + i])
            state.append(np.moveaxis(y, 0, normalize_axis(axis, y.ndim)).copy())
        return state

    def drive(run: RunProgram, values: Values) -> list[np.ndarray]:
        own, captured = _given(values[: len(inputs)]), values[len(inputs) :]
        if not batched:
            return scan(run, own, captured)
        own = list(map(on_host, own))
        rows = [scan(run, [x[i, ...] for x in own], captured) for i in range(len(own[0]))]
        return [_stacked([row[i] for row in rows], y) for i, y in enumerate(body.outputs)]

    return ControlFlow(header.source, inputs + header.captures, header.outputs, drive, (body,))


CONTROL_FLOW: dict[tuple[str, str], Callable[[Header, OnnxNode], Statement]] = {
    ("", "If"): _if,
    ("", "Loop"): _loop,
    ("", "Scan"): _scan,
}


def _check_body(body: Program, header: Header, takes: int, gives: int) -> None:
    own = len(body.inputs) - len(header.captures)
    require(
        (own, len(body.outputs)) == (takes, gives),
        f"its body must have {takes} inputs and {gives} outputs, "
        f"and has {own} and {len(body.outputs)}",
    )


def _given(values: Values) -> list[np.ndarray]:
    return [value for value in values if value is not None]


def _stacked(parts: Sequence[np.ndarray], declared: ValueInfo) -> np.ndarray:
    if not parts:
        sizes = (size if isinstance(size, int) else 0 for size in declared.shape or ())
        return np.empty((0, *sizes), declared.dtype)
    shapes = dict.fromkeys(format_shape(part.shape) for part in parts)
    require(len(shapes) == 1, f"{declared.name!r} changes its shape: {', '.join(shapes)}")
    return np.stack(list(map(on_host, parts)))
