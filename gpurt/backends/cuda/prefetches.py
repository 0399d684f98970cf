"""Has each kernel bring the next GEMM's weights into L2: see Upcoming in kernels/prelude/cuda.h."""

import struct
from collections.abc import Sequence

from gpurt.backends.gpu.device import Command
from gpurt.backends.gpu.gemm.chooser import GemmVariant
from gpurt.ir.types import ceil_div, round_up
from gpurt.tensor.tensor import ConstantTensor, Tensor

_LAYOUT = struct.Struct("QII")
NOTHING = _LAYOUT.pack(0, 0, 0)
FEWEST_BYTES, MOST_BYTES = 64 << 10, 8 << 20
_PARTS, _LARGEST_PART = 64, 1 << 16


def upcoming(commands: Sequence[Command], lanes: Sequence[int]) -> list[bytes]:
    """Each command's argument."""
    arguments, latest = [NOTHING] * len(commands), dict[int, int]()
    for position, (command, lane) in enumerate(zip(commands, lanes, strict=True)):
        w = command.launch.arguments.get("w") if isinstance(command.task, GemmVariant) else None
        is_constant = isinstance(w, Tensor) and isinstance(w.root, ConstantTensor)
        if (
            lane in latest
            and isinstance(w, Tensor)
            and is_constant
            and w.root.nbytes >= FEWEST_BYTES
        ):
            nbytes = min(w.root.nbytes, MOST_BYTES) // 16 * 16
            parts = min(commands[latest[lane]].grid, _PARTS)
            part = min(round_up(ceil_div(nbytes, parts), 128), _LARGEST_PART * 2)
            arguments[latest[lane]] = _LAYOUT.pack(w.root.buffer.ptr + w.root.start, nbytes, part)
        latest[lane] = position
    return arguments
