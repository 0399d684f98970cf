"""Seeded random graphs, and what they compute when nothing is optimised."""

import math
import random

import numpy as np

import gpurt
from gpurt.backends.cpu.reference import evaluate

FILTER_LAYOUTS = ["OHWI", "OIHW", "HWOI", "HWIO"]


def unoptimised_outputs(graph, feeds):
    values = {x: feeds[name] for name, x in graph.inputs.items()}
    for node in graph.nodes:
        inputs = [values.get(x, x.value) for x in node.inputs]
        results = evaluate(node.op, inputs, [y.type for y in node.outputs])
        values.update(zip(node.outputs, results, strict=True))
    return {name: values.get(y, y.value) for name, y in graph.outputs.items()}


class RandomGraph:
    """All its tensors have four axes. Half the graphs have C = H = W, which hides wrong layouts
    from every check of shapes."""

    def __init__(self, seed, moves=14):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.b, self.feeds = gpurt.GraphBuilder(), {}
        sizes = [self.random.choice([1, 2, 3, 4, 8]) for _ in range(3)]
        shape = (self.random.choice([1, 1, 2]), *([sizes[0]] * 3 if seed % 2 else sizes))
        self.values = [self.new_input(shape)]
        kinds = [self.conv] * 4 + [self.concat, self.elementwise] * 3 + [self.view] * 2
        kinds += [self.dense_block, self.batch_norm, self.pool, self.matmul, self.normalize]
        kinds += [self.select, self.enlarge]
        for _ in range(self.random.randint(1, moves)):
            y = self.random.choice(kinds)(self.pick())
            if y.size <= 4096:
                self.values.append(y)
        outputs = [self.values[-1], *self.random.choices(self.values, k=self.random.randint(0, 4))]
        self.graph = self.b.build({f"y{i}": y for i, y in enumerate(outputs)})

    def pick(self):
        return self.random.choice(self.values[-3:] if self.chance(0.7) else self.values)

    def chance(self, probability):
        return self.random.random() < probability

    def noise(self, shape, scale=1.0):
        return (self.numbers.standard_normal(shape) * scale).astype(np.float32)

    def new_input(self, shape, scale=1.0):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = self.noise(shape, scale)
        return self.b.input(name, shape)

    def weights(self, shape, scale=1.0):
        if self.chance(0.1):
            return self.new_input(shape, scale)
        return self.b.constant(self.noise(shape, scale))

    def partner(self, x, free_axis=None):
        """A value of the same shape, but for that axis."""

        def fits(y):
            pairs = enumerate(zip(x.shape, y.shape, strict=True))
            return all(a == b or axis == free_axis for axis, (a, b) in pairs)

        if self.chance(0.15):
            return self.weights(x.shape)
        return self.random.choice([y for y in [*self.values, x] if fits(y)])

    def conv(self, x, layout=None, may_shrink=True):
        layout = layout or self.random.choice(["NCHW", "NHWC"])
        depth, window = x.shape[layout.index("C")], self.random.choice([1, 3])
        groups = depth if self.chance(0.2) else 1
        filters = depth if groups > 1 or self.chance(0.5) else self.random.choice([1, 3, 4, 8])
        sizes = {"O": filters, "I": depth // groups, "H": window, "W": window}
        filter_layout = self.random.choice(FILTER_LAYOUTS)
        w = self.weights([sizes[axis] for axis in filter_layout], sizes["I"] ** -0.5 / window)
        bias = self.weights([filters]) if self.chance(0.5) else None
        layouts = {"layout": layout, "filter_layout": filter_layout}
        strides = (2, 2) if may_shrink and self.chance(0.1) else None
        y = self.b.conv(x, w, bias, strides=strides, padding="same", groups=groups, **layouts)
        return self.b.elementwise("relu", y) if self.chance(0.4) else y

    def batch_norm(self, x):
        layout = self.random.choice(["NCHW", "NHWC"])
        y = self.conv(x, layout)
        channels = [n if axis == "C" else 1 for axis, n in zip(layout, y.shape, strict=True)]
        scaled = self.b.elementwise("mul", y, self.weights(channels))
        return self.b.elementwise("add", scaled, self.weights(channels))

    def concat(self, x):
        axis = self.random.randrange(4)
        parts = [x, *(self.partner(x, axis) for _ in range(self.random.randint(1, 3)))]
        parts = [self.b.elementwise("tanh", y) if self.chance(0.3) else y for y in parts]
        self.random.shuffle(parts)
        return self.b.concat(parts, axis)

    def dense_block(self, x):
        """Concats that share a prefix, and that sometimes part ways after it."""
        layout = self.random.choice(["NCHW", "NHWC"])
        axis, parts, joined = layout.index("C"), [x], x
        for _ in range(self.random.randint(2, 3)):
            part = self.conv(joined, layout, False) if self.chance(0.7) else self.partner(x, axis)
            parts = [*(parts if self.chance(0.8) else parts[:2]), part]
            joined = self.b.concat(parts, axis)
            self.values.append(joined)
        return joined

    def elementwise(self, x):
        if self.chance(0.3):
            return self.b.elementwise(self.random.choice(["relu", "tanh", "neg"]), x)
        other = self.partner(x)
        if self.chance(0.3):
            other = self.b.slice(other, self.random.randrange(4), slice(1))
        return self.b.elementwise(self.random.choice(["add", "mul", "max"]), x, other)

    def select(self, x):
        """Passes through other types. The mask is an input, so that no rounding can flip it."""
        mask = self.b.elementwise("less", self.new_input(x.shape), 0.0)
        if self.chance(0.5):
            return self.b.elementwise("where", mask, x, self.partner(x))
        return self.b.concat([x, self.b.cast(self.b.cast(mask, "int32"), "float32")], 1)

    def enlarge(self, x):
        if self.chance(0.5):
            shape = [max(size, 2) for size in x.shape]
            return self.b._at(None, "Expand").broadcast(x, shape)
        pads = [(0, 0), *(self.random.choice([(0, 0), (1, 0), (1, 1)]) for _ in range(3))]
        return self.b._at(None, "Pad").pad(x, pads, self.random.choice(["constant", "edge"]))

    def pool(self, x):
        kind, layout = self.random.choice(["max", "average"]), self.random.choice(["NCHW", "NHWC"])
        return self.b.pool(kind, x, (2, 2), padding="same", layout=layout)

    def matmul(self, x):
        depth = x.shape[-1]
        return self.b.matmul(x, self.weights((depth, self.random.choice([depth, 4])), depth**-0.5))

    def normalize(self, x):
        axis = self.random.randrange(4)
        return self.b.softmax(x, axis) if self.chance(0.5) else self.b.reduce("mean", x, [axis])

    def view(self, x):
        axes = self.random.sample(range(4), 4)
        if self.chance(0.4):
            return self.b.transpose(x, axes)
        if self.chance(0.5):
            merged = (1, x.shape[0], math.prod(x.shape[1:3]), x.shape[3])
            return self.b.reshape(x, self.random.choice([merged, [x.shape[i] for i in axes]]))
        half = x.shape[axes[0]] // 2
        parts = [slice(half, None), slice(half + 1), slice(None, None, 2), slice(None, None, -1)]
        return self.b.slice(x, axes[0], self.random.choice(parts))
