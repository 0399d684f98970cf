"""An ONNX model in the making, and the random choices that patterns make it with."""

import math
import random
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 20


class Value(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def rank(self):
        return len(self.shape)

    @property
    def info(self):
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, element, self.shape)


class Draft:
    """Each model has its own rates of departures from the pattern, and of extreme values."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(self.random.getrandbits(64))
        self.oddness, self.wildness = self.pick(0, 0.05, 0.1, 0.2), self.pick(0, 0.1, 0.3, 0.5)
        self.dtype = np.dtype(np.float16 if self.chance(0.15) else np.float32)
        # Equal sizes hide a wrong axis from every check of shapes.
        self.sizes = self.pick([2], [3], [4], [1, 2, 3], [2, 3, 4, 5], [2, 4, 8])
        self.nodes, self.outputs, self.inputs, self.feeds, self.constants = [], [], [], {}, {}

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def usual(self, expected, *near_misses):
        return self.pick(*near_misses) if self.chance(self.oddness) else expected

    def size(self):
        return self.pick(*self.sizes)

    def shape(self, rank):
        return tuple(self.size() for _ in range(rank))

    def within(self, shape):
        """A shape that broadcasts to this one."""
        kept = shape[self.pick(0, self.random.randint(0, len(shape))) :]
        return tuple(self.pick(1, size, size) for size in kept)

    def extreme(self, dtype):
        limits = np.finfo(dtype)
        large, small = float(limits.max), float(limits.tiny)
        size = self.pick(np.nan, np.inf, np.inf, 0.0, large, large**0.6, small, small**0.6)
        return self.pick(size, -size)

    def floats(self, shape, dtype):
        values = self.numbers.standard_normal(shape)
        if values.size and self.chance(self.wildness):
            large = float(np.finfo(dtype).max)
            match self.pick("few", "few", "few", "scaled", "offset", "equal"):
                case "few":
                    for _ in range(self.pick(1, 1, 2, 3)):
                        values.flat[self.random.randrange(values.size)] = self.extreme(dtype)
                case "scaled":
                    values *= large ** self.pick(-0.7, -0.3, 0.1, 0.3, 0.7)
                case "offset":
                    values += self.pick(-1e3, 30, 1e3)
                case "equal":
                    values[...] = self.pick(0, 1, -2.5)
        return values.astype(dtype)

    def given(self, values, constant):
        value = Value(f"t{len(self.feeds) + len(self.constants)}", values.dtype, values.shape)
        (self.constants if constant else self.feeds)[value.name] = values
        self.inputs += [] if constant else [value]
        return value

    def input(self, *shape, dtype=None):
        return self.given(self.floats(shape, dtype or self.dtype), constant=False)

    def weights(self, *shape, dtype=None):
        return self.given(self.floats(shape, dtype or self.dtype), self.usual(True, False))

    def number(self, expected, like, *near_misses):
        """A scalar that the pattern expects, or else another, perhaps with axes of its own."""
        value = self.usual(expected, -expected, self.extreme(like.dtype), *near_misses)
        shape = self.usual((), (1,), (1,) * (like.rank + 1), like.shape[-1:])
        with np.errstate(over="ignore"):
            return self.given(np.full(shape, value).astype(like.dtype), constant=True)

    def flags(self, shape):
        values = np.asarray(self.numbers.random(shape) < self.pick(0.2, 0.5, 0.8))
        return self.given(values, constant=self.chance(0.3))

    def op(self, op_type, *inputs, **attributes):
        """Lists stand for int64 constants. Now and then the result gets a second consumer."""
        inputs = [self.given(np.int64(x), True) if isinstance(x, list) else x for x in inputs]
        name = f"{op_type}{len(self.nodes)}"
        node = helper.make_node(op_type, [x.name for x in inputs], [name], **attributes)
        known = {x.name: self.constants[x.name] for x in inputs if x.name in self.constants}
        inferred = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(op_type, OPSET),
            node,
            {x.name: x.info.type for x in inputs},
            {key: numpy_helper.from_array(values, key) for key, values in known.items()},
        )[name].tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(inferred.elem_type)
        y = Value(name, dtype, tuple(size.dim_value for size in inferred.shape.dim))
        resized = op_type == "Reshape" and math.prod(y.shape) != math.prod(inputs[0].shape)
        if resized or min(y.shape, default=1) < 1:
            raise onnx.shape_inference.InferenceError("the sizes do not fit")
        self.nodes.append(node)
        if self.chance(self.oddness / 4):
            self.outputs.append(self.op("Neg", y) if dtype.kind == "f" and self.chance(0.5) else y)
        return y

    def either_way(self, op_type, *inputs):
        return self.op(op_type, *self.pick(inputs, inputs[::-1]))

    def one_way(self, op_type, *inputs):
        return self.op(op_type, *self.usual(inputs, inputs[::-1]))

    def cast(self, x, dtype):
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def model(self, *results):
        graph = helper.make_graph(
            self.nodes,
            "generated",
            [x.info for x in self.inputs],
            [y.info for y in dict.fromkeys([*results, *self.outputs])],
            [numpy_helper.from_array(values, name) for name, values in self.constants.items()],
        )
        return helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid("", OPSET)]
        )
