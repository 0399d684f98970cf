"""Encodes TMA descriptors. New sizes need dozens of them, so this calls the driver directly."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpurt.backends.cuda.driver import call, driver
from gpurt.backends.gpu.launch import TensorMap
from gpurt.errors import DeviceError
from gpurt.ir.dims import Dim, bound
from gpurt.ir.polynomials import evaluator
from gpurt.ir.types import round_up

MAP_BYTES = 128
_SLOTS = 16  # numbers for each map: its address, 5 sizes, 4 strides, and im2col's 6 corners
_ELEMENTS = {1: "UINT8", 2: "FLOAT16", 4: "TFLOAT32"}  # only the last converts: it rounds


class TensorMaps:
    """The descriptors of some tensors, whose roots lie at the given addresses."""

    def __init__(self, maps: Sequence[tuple[TensorMap, int]]) -> None:
        rows = [_numbers(x, address) for x, address in maps]
        keys = [
            (row, x.dtype, x.rows, x.row_bytes, x.window)
            for row, (x, _) in zip(rows, maps, strict=True)
        ]
        distinct = {key: x for key, (x, _) in zip(keys, maps, strict=True)}  # layers share memory
        places = {key: i * MAP_BYTES for i, key in enumerate(distinct)}
        self.offsets = [places[key] for key in keys]
        flat: list[Any] = [n for row, *_ in distinct for n in row]
        dims = {i: n for i, n in enumerate(flat) if isinstance(n, Dim)}
        self.size_class = next((dim.size_class for dim in dims.values()), None)
        self._evaluate = evaluator([dim.expression for dim in dims.values()]) if dims else None
        self._varying = np.array(list(dims), np.intp)
        self._numbers = np.array([0 if isinstance(n, Dim) else n for n in flat], np.int64)
        self._corners = np.zeros_like(self._numbers, np.int32)
        spare = np.zeros((len(distinct) + 1) * MAP_BYTES, np.uint8)
        self._encoded = spare[-spare.ctypes.data % MAP_BYTES :][: len(distinct) * MAP_BYTES]
        self._calls = [self._call(i, x) for i, x in enumerate(distinct.values())]

    def encoded(self) -> np.ndarray:
        """For the latest run's sizes."""
        if self.size_class and self._evaluate:
            self._numbers[self._varying] = self._evaluate(self.size_class.values)
        self._corners[:] = self._numbers
        for function, arguments in self._calls:
            if status := function(*arguments):
                raise DeviceError(
                    f"a TMA descriptor was refused with {driver.CUresult(status).name}"
                )
        return self._encoded

    def _call(self, index: int, x: TensorMap) -> tuple[Any, tuple[Any, ...]]:
        def slot(array: np.ndarray, position: int) -> ctypes.c_void_p:
            return ctypes.c_void_p(array.ctypes.data + (index * _SLOTS + position) * array.itemsize)

        window, channels = x.window, x.row_bytes // x.dtype.itemsize
        element = f"CU_TENSOR_MAP_DATA_TYPE_{_ELEMENTS[x.dtype.itemsize]}"
        tensor = (
            ctypes.c_void_p(self._encoded.ctypes.data + index * MAP_BYTES),
            int(getattr(driver.CUtensorMapDataType, element)),
            1 + len(_outer_axes(x)),
            ctypes.c_void_p.from_buffer(
                self._numbers.data, 8 * index * _SLOTS
            ),  # follows the array
            slot(self._numbers, 1),
            slot(self._numbers, 6),
        )
        modes = (
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{x.row_bytes}B"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        if window is None:
            box: tuple[Any, ...] = (_words(channels, x.rows, 1, 1), _words(1, 1, 1, 1))
            return _function(b"cuTensorMapEncodeTiled"), (*tensor, *box, *map(int, modes))
        corners = slot(self._corners, 10), slot(self._corners, 13)
        steps = (window.strides[axis - 1] for axis in _outer_axes(x)[:-1])
        box = (*corners, channels, x.rows, _words(1, *steps, 1))
        return _function(b"cuTensorMapEncodeIm2col"), (*tensor, *box, *map(int, modes))


def encode(x: TensorMap, root_address: int) -> bytes:
    return TensorMaps([(x, root_address)]).encoded().tobytes()


def _outer_axes(x: TensorMap) -> Sequence[int]:
    """Innermost first."""
    return (3, 2, 0) if x.window and not x.is_volume else range(x.rank - 2, -1, -1)


def _numbers(x: TensorMap, root_address: int) -> tuple[int, ...]:
    window, itemsize = x.window, x.dtype.itemsize
    outer = _outer_axes(x)
    sizes, strides, reach = [x.shape[-1]], [], x.shape[-1] * itemsize
    for size, stride in ((x.shape[axis], x.strides[axis]) for axis in outer):  # innermost first
        # A unit axis may have any stride, but the driver checks it all the same.
        strides.append(stride * itemsize if bound(size) > 1 else round_up(reach, 16))
        sizes.append(size)
        reach += (size - 1) * strides[-1]
    row = [
        root_address + x.descriptor.offset * itemsize,
        *[*sizes, 0, 0, 0][:5],
        *[*strides, 0, 0, 0][:4],
    ]
    if window:  # the box within which windows' corners lie, as offsets from the image's own corners
        row += [-window.pads[axis][0] for axis in (2, 1, 0)]
        row += [window.pads[axis][1] - (window.spans[axis] - 1) for axis in (2, 1, 0)]
    return (*row, *[0] * (_SLOTS - len(row)))


@functools.cache
def _function(name: bytes) -> Any:
    address, _ = call(driver.cuGetProcAddress, name, 12000, 0)
    return ctypes.PYFUNCTYPE(ctypes.c_int)(int(address))


def _words(*values: int) -> Any:
    return (ctypes.c_uint32 * len(values))(*values)
