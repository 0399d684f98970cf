"""Makes a small model of one failed step, whose tensors lie in memory as the step's did."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpurt.ir.codecs import NHWC, inverse_permutation
from gpurt.ir.dims import bound, dims_in
from gpurt.ir.graph import Graph, Operand, Source
from gpurt.ir.polynomials import symbol
from gpurt.ir.types import UINT8, Domain, Shape
from gpurt.ops.builder import Builder
from gpurt.ops.movement import Permute
from gpurt.ops.views import FeatureDecode, Reshape, Slice
from gpurt.tensor.descriptor import Descriptor
from gpurt.tensor.tensor import Tensor
from gpurt.validation.definitions import defining_nodes, known_operands
from gpurt.validation.results import Failure


class _Box(NamedTuple):
    """A tensor as part of a dense parent. All is in the order of the axes in memory."""

    order: tuple[int, ...]
    parent: Shape
    origin: Shape
    shape: Shape


def reproduce(
    failure: Failure, size_inputs: Mapping[str, str] = {}
) -> tuple[Graph, dict[str, np.ndarray]]:
    """The step's unfused source nodes, and their inputs.

    With `size_inputs`, each named size is the length of one more input, and stays a Dim.
    """
    from gpurt.frontends.onnx.ir_nodes import in_domain

    step, b = failure.step, Builder(constants=None)
    inputs: dict[str, Operand] = {}
    feeds: dict[str, np.ndarray] = {}
    given = []
    for x, tensor, value in zip(step.node.inputs, step.inputs, failure.values, strict=True):
        if x.is_constant:
            given.append(x)
            continue
        name, box = f"input{len(inputs)}", _box(tensor.descriptor)
        b.sources = (Source(name, "Input"),)
        inputs[name] = Operand(name, x.dtype, box.parent)
        feeds[name] = np.zeros(box.parent, x.dtype)
        part = tuple(slice(at, at + n) for at, n in zip(box.origin, box.shape, strict=True))
        feeds[name][part] = value.transpose(box.order)
        whole = inputs[name]
        if size_inputs and dims_in(box.parent):  # a part of one that has room for the bound
            count = math.prod(box.parent)
            inputs[name] = Operand(name, x.dtype, (bound(count),))
            feeds[name] = np.pad(feeds[name].reshape(-1), (0, bound(count) - feeds[name].size))
            whole = b.apply(Reshape(box.parent), b.apply(Slice((0,), (count,), (1,)), inputs[name]))
        whole = _stored(b, whole, tensor)
        inside = b.apply(Slice(box.origin, box.shape, (1,) * x.rank), whole)
        given.append(in_domain(b, b.transpose(inside, inverse_permutation(box.order)), x.domain))

    known = None
    if not isinstance(step.node.op, Permute):  # which no node of the model defines
        known = known_operands(step, given, b.apply)
    nodes = known and defining_nodes(step.node.outputs, known)
    if not known or not nodes:
        known, nodes = dict(zip(step.node.inputs, given, strict=True)), [step.node]
    for node in nodes:
        b.sources = node.sources
        operands = [in_domain(b, known.get(x, x), x.domain) for x in node.inputs]
        known |= zip(node.outputs, b.add(node.op, *operands), strict=True)

    outputs = {}
    for position, (y, tensor) in enumerate(zip(step.node.outputs, step.outputs, strict=True)):
        name = f"output{position}"
        b.sources = (Source(name, "Output"),)
        outputs[name] = _stored(b, _in_parent(b, known[y], _box(tensor.descriptor)), tensor)
    for size, name in size_inputs.items():
        inputs[name] = Operand(name, UINT8, (failure.size_class.dim(symbol(size)),))
        feeds[name] = np.zeros(failure.sizes[size], UINT8)
    return Graph(inputs, (), outputs).with_nodes(b.nodes), feeds


def _stored(b: Builder, x: Operand, tensor: Tensor) -> Operand:
    """A model's inputs and outputs keep their types, so only a copy can be narrowed."""
    return x if tensor.dtype == x.dtype else b.apply(Permute(), x)


def _in_parent(b: Builder, y: Operand, box: _Box) -> Operand:
    """Between zeros, so that it becomes a sub-tensor of their concat."""
    if y.domain is Domain.FEATURE:
        y = b.apply(FeatureDecode(NHWC), y)
    y = b.transpose(y, box.order)
    for axis, (size, start) in enumerate(zip(box.parent, box.origin, strict=True)):
        counts = start, size - start - y.shape[axis]
        before, after = (
            b.full(shape, 0, y.dtype) if dims_in(shape) else b.constant(np.zeros(shape, y.dtype))
            for shape in ((*y.shape[:axis], count, *y.shape[axis + 1 :]) for count in counts)
        )
        y = b.concat([before, y, after], axis)
    return y


def _box(descriptor: Descriptor) -> _Box:
    """Where no dense parent has the tensor's strides, it is its own parent."""
    order = descriptor.order
    shape = tuple(descriptor.shape[axis] for axis in order)
    parent, origin, stride = list(shape), [0] * len(shape), 1
    moving = [i for i, size in enumerate(shape) if size > 1]
    for inner, outer in zip(moving[:0:-1], moving[-2::-1], strict=True):
        parent[inner], rest = divmod(descriptor.strides[order[outer]], stride)
        if rest or parent[inner] < shape[inner]:
            return _Box(order, shape, (0,) * len(shape), shape)
        origin[inner] = min(
            descriptor.offset // stride % parent[inner], parent[inner] - shape[inner]
        )
        stride *= parent[inner]
    return _Box(order, tuple(parent), tuple(origin), shape)
