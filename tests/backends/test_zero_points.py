"""The tables with which CUDA's tensor-core kernels allow for the zero point at an image's edges."""

from types import SimpleNamespace

import numpy as np
import pytest

from gpurt.backends.cpu.reference import compute
from gpurt.backends.gpu.gemm.zero_points import zero_point_arguments
from gpurt.backends.gpu.launch import Result
from gpurt.ir.dims import SizeClass, current
from gpurt.ir.polynomials import symbol
from gpurt.ops.conv import Conv
from gpurt.ops.window import Window


@pytest.mark.parametrize(
    "window",
    [
        {"padding": "same", "strides": (2, 3)},
        {"padding": [(5, 4), (0, 7)], "dilations": (2, 3)},
    ],
)
def test_one_table_of_starts_serves_every_size_of_a_class(window):
    sizes = SizeClass({"h": (2, 8), "w": (3, 9)}, {"h": 5, "w": 6})
    extent = tuple(sizes.dim(symbol(name)) for name in "hw")
    filters = np.random.default_rng(0).integers(-128, 128, (8, 3, 4, 2), np.int8)
    op = Conv(Window.over(extent, (3, 4), **window), zero_points=(7, -3))
    context = SimpleNamespace(
        inputs=(SimpleNamespace(shape=(1, *extent, 2)), SimpleNamespace(value=filters)),
        result=Result(None),
        table=lambda value: value,
        table_of=lambda dtype, shape, make, *given: lambda: make(*current(given)),
    )
    tables, _ = zero_point_arguments(op, context)
    assert (sizes.guards, sizes.pins) == ({}, {})
    sizes.seal()
    for height in range(2, 9):
        for width in range(3, 10):
            sizes.values = {"h": height, "w": width}
            (sums,) = compute(op, np.zeros((1, height, width, 2), np.int8), filters)
            np.testing.assert_array_equal(tables["starts"][tables["edges"]()], sums.reshape(-1, 8))
