"""The values that binding needs, as the host works them out and hands them back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpurt.backends.cpu.reference import evaluate
from gpurt.compiler.bind import NEEDED_VALUE
from gpurt.ir.dims import bound, size_of
from gpurt.ir.graph import Graph, Operand
from gpurt.ir.mapped_files import unmapped
from gpurt.ir.types import is_float
from gpurt.ops.builder import NeededValue, SizeList, ValueNeededError, Values
from gpurt.ops.program import blamed_on, on_host
from gpurt.runtime.size_classes import Sizes

_LARGEST_ON_HOST = 64  # elements; about what arithmetic on shapes and flags needs


def host_part(graph: Graph) -> Graph | None:
    """The part that makes the graph's needed value, if it is arithmetic on shapes and flags."""
    needed = {NEEDED_VALUE: graph.outputs[NEEDED_VALUE]}
    part = Graph(graph.inputs, (), needed).with_nodes(graph.nodes)
    from_data = {x for x in graph.inputs.values() if not x.fed}
    for node in part.nodes:
        if from_data.isdisjoint(node.inputs):
            continue
        from_data.update(node.outputs)
        for x in (*node.inputs, *node.outputs):  # a device may round floats otherwise
            if bound(x.size) > _LARGEST_ON_HOST or (is_float(x.dtype) and not node.op.only_moves):
                return None
    return part


def evaluate_on_host(graph: Graph, values: Mapping[str, Any]) -> np.ndarray:
    arrays = {x: values[name] for name, x in graph.inputs.items()}

    def value_of(x: Operand) -> np.ndarray:
        return on_host(arrays[x]) if x.value is None else unmapped(x.value)

    for node in graph.nodes:
        inputs = list(map(value_of, node.inputs))
        with blamed_on(node.sources[0]):
            results = evaluate(node.op, inputs, [y.type for y in node.outputs])
        arrays.update(zip(node.outputs, results, strict=True))
    return value_of(graph.outputs[NEEDED_VALUE])


def needed_value_of(needed: ValueNeededError, value: np.ndarray, sizes: Sizes) -> NeededValue:
    """Entries that serve as sizes get names, so that one plan serves many values of them."""
    if needed.entries is None:
        return Values(value.dtype, value.shape, value.tobytes())
    pairs = zip(needed.entries, value.reshape(-1).tolist(), strict=True)
    name = needed.operand.name
    entries = (sizes.found(name, n) if known is None else size_of(known) for known, n in pairs)
    return SizeList(value.dtype, value.shape, tuple(entries))


def array_of(x: Operand | SizeList, sizes: Sizes) -> np.ndarray:
    """Of a constant or a list of sizes."""
    if isinstance(x, SizeList):
        return np.array(list(map(sizes.value_of, x.entries)), x.dtype).reshape(x.shape)
    assert x.value is not None
    return unmapped(x.value)
