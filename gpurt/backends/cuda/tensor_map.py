"""Encodes the descriptors through which Hopper's TMA reads a tensor."""

import ctypes

from gpurt.backends.cuda.driver import call, driver
from gpurt.backends.gpu.launch import TensorMap
from gpurt.ir.types import round_up

_BYTES = 128


def encode(x: TensorMap, address: int) -> bytes:
    rows, row_bytes, window = x.rows, x.row_bytes, x.window
    itemsize, types = x.dtype.itemsize, driver.CUtensorMapDataType
    element = {
        1: types.CU_TENSOR_MAP_DATA_TYPE_UINT8,
        2: types.CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        4: types.CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,  # rounds on the way
    }[itemsize]
    outer = range(x.rank - 2, -1, -1) if window is None else (3, 2, 0)
    sizes, strides, reach = [x.shape[-1]], [], x.shape[-1] * itemsize
    for size, stride in ((x.shape[axis], x.strides[axis]) for axis in outer):  # innermost first
        # A unit axis may have any stride, but the driver checks it all the same.
        strides.append(stride * itemsize if size > 1 else round_up(reach, 16))
        sizes.append(size)
        reach += (size - 1) * strides[-1]
    tensor = (
        element,
        len(sizes),
        address,
        [driver.cuuint64_t(size) for size in sizes],
        [driver.cuuint64_t(stride) for stride in strides],
    )
    modes = (
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{row_bytes}B"),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    depth = row_bytes // itemsize
    if window is None:
        box, steps = _words(depth, rows, *[1] * (x.rank - 2)), _words(*[1] * x.rank)
        encoded = call(driver.cuTensorMapEncodeTiled, *tensor, box, steps, *modes)
        return ctypes.string_at(encoded.getPtr(), _BYTES)
    # The box within which windows' corners lie, as offsets from the image's own corners.
    lower = [-window.pads[axis][0] for axis in (2, 1)]
    upper = [window.pads[axis][1] - (window.spans[axis] - 1) for axis in (2, 1)]
    steps = _words(1, window.strides[2], window.strides[1], 1)
    encoded = call(
        driver.cuTensorMapEncodeIm2col, *tensor, lower, upper, depth, rows, steps, *modes
    )
    return ctypes.string_at(encoded.getPtr(), _BYTES)


def _words(*values: int) -> list[object]:
    return [driver.cuuint32_t(value) for value in values]
