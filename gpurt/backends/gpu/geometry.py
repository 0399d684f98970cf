"""Shapes and sizes that many lowerings need."""

from collections.abc import Sequence
from dataclasses import replace

from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.launch import Result
from gpurt.ir.dims import bound, gcd, same
from gpurt.ir.types import ceil_div
from gpurt.ops.window import Window
from gpurt.tensor.tensor import Tensor, TensorView

WORKGROUP_SIZE = 256
THREADS_PER_UNIT = 1024  # about what a compute unit needs in flight to hide memory latency


def workgroups_for(threads: int, workgroup_size: int = WORKGROUP_SIZE) -> int:
    return ceil_div(threads, workgroup_size)


def power_of_two_at_least(value: int) -> int:
    return 1 << max(bound(value) - 1, 0).bit_length()


def threads_to_fill(device: Capabilities) -> int:
    return device.compute_units * THREADS_PER_UNIT


def widest_vector(*tensors: Tensor) -> int:
    """The most elements, up to 16 bytes, that all can move at once along their last axes."""
    limit = min(8, 16 // min(tensor.dtype.itemsize for tensor in tensors))
    fitting = (w for w in (8, 4, 2) if all(t.descriptor.holds_vectors(w) for t in tensors))
    return next((width for width in fitting if width <= limit), 1)


def run_and_vector(y: Result, n: int) -> tuple[int, int]:
    """How many neighbouring columns a thread holds, and how many of them one store moves."""
    run = 4 if y.tensor.dtype.itemsize >= 4 else 8
    return run, gcd(widest_vector(y.tensor), n, run)


def merge_axes(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Tensors of one shape, in the first one's memory order, with the fewest axes (at least 1)."""
    first = tensors[0].descriptor
    sizes: list[int] = []
    strides: list[list[int]] = []  # for each merged axis, of each tensor
    for axis in first.order:
        size, steps = first.shape[axis], [tensor.strides[axis] for tensor in tensors]
        if same(size, 1):
            continue
        if sizes and all(map(same, strides[-1], (size * step for step in steps))):
            sizes[-1], strides[-1] = sizes[-1] * size, steps
        else:
            sizes.append(size)
            strides.append(steps)
    shape = tuple(sizes) or (1,)
    columns = zip(*(strides or [[1] * len(tensors)]), strict=True)
    return [
        TensorView(
            t.root, replace(t.descriptor, shape=shape, strides=own, padding=None, zero_padded=False)
        )
        for t, own in zip(tensors, columns, strict=True)
    ]


def as_volume(tensor: Tensor) -> Tensor:
    """A feature or a filter of 1 to 3 spatial axes, with exactly three."""
    return tensor.reshaped((tensor.shape[0], *(1,) * (5 - tensor.rank), *tensor.shape[1:]))


def volume_window(window: Window) -> Window:
    """The window over tensors that went through `as_volume`."""
    missing = 3 - len(window.size)
    return Window(
        (1,) * missing + window.size,
        (1,) * missing + window.strides,
        (1,) * missing + window.dilations,
        ((0, 0),) * missing + window.pads,
        (0,) * missing + window.overhang,
    )


def window_defines(window: Window) -> dict[str, int | str]:
    """KERNEL_, STRIDE_ and DILATION_ for the axes D, H and W."""
    window = volume_window(window)
    kinds = {"KERNEL": window.size, "STRIDE": window.strides, "DILATION": window.dilations}
    return {
        f"{prefix}_{axis}": value
        for prefix, values in kinds.items()
        for axis, value in zip("DHW", values, strict=True)
    }


def window_pads(window: Window, side: int = 0, prefix: str = "pad") -> dict[str, int]:
    """pad_d, pad_h and pad_w. They are arguments, because SAME padding follows the image's size."""
    pads = [pair[side] for pair in volume_window(window).pads]
    return {f"{prefix}_{axis}": pad for axis, pad in zip("dhw", pads, strict=True)}
