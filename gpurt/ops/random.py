"""Random numbers, as a hash of each element's position and of a key that changes with every run.

The hash is an elementwise expression, so every backend draws the same bits and needs no kernel.
"""

import math
import secrets

import numpy as np

from gpurt.errors import UnsupportedError
from gpurt.ir.graph import Operand
from gpurt.ir.types import FLOAT32, UINT32, Shape, format_shape
from gpurt.ops.builder import Builder
from gpurt.ops.ranges import positions

_MULTIPLIERS = (0x7FEB352D, 0x846CA68B)  # Chris Wellons's, found by a search for the least bias
_UNIFORM_BITS = 23  # with the half that is added, all that a float32 holds


class Keys:
    """The keys of one session's runs: the process's seed, and how many runs came before."""

    seed = secrets.randbits(32)

    def __init__(self) -> None:
        self._seed, self._count = Keys.seed, 0

    def next(self) -> np.ndarray:
        self._count += 1
        return np.array([self._seed % 2**32, self._count % 2**32], UINT32)


def uniform(b: Builder, shape: Shape, seed: int | None = None) -> Operand:
    """float32 between 0 and 1, which are both left out. A `seed` replaces the process's."""
    (values,) = _uniforms(b, shape, seed, count=1)
    return values


def normal(b: Builder, shape: Shape, seed: int | None = None) -> Operand:
    """float32 of mean 0 and variance 1, by the Box-Muller transform."""
    first, second = _uniforms(b, shape, seed, count=2)
    radius = b.call("sqrt", b.call("mul", b.call("log", first), -2))
    return b.call("mul", radius, b.call("cos", b.call("mul", second, 2 * math.pi)))


def _uniforms(b: Builder, shape: Shape, seed: int | None, count: int) -> list[Operand]:
    if math.prod(shape) > 2**32:
        raise UnsupportedError(f"{format_shape(shape)} is too many random numbers for one node")
    key, draw = b.random_key()
    own_seed, run = (b.reshape(b.slice(key, {0: range(i, i + 1)}), ()) for i in range(2))
    if seed is None:
        start = b.call("bit_xor", _mixed(b, own_seed), _mixed(b, b.constant(draw, UINT32)))
    else:
        start = b.constant(seed, UINT32)
    stream = _mixed(b, b.call("add", _mixed(b, start), run))
    # Hashed before it meets the stream, or two streams would be shifts of each other.
    places = b.reshape(positions(b, math.prod(shape), dtype=UINT32), shape)
    bits, results = _mixed(b, places), []
    for _ in range(count):
        bits = _mixed(b, b.call("add", bits, stream))
        steps = b.cast(b.call("shift_right", bits, 32 - _UNIFORM_BITS), FLOAT32)
        results.append(b.call("mul", b.call("add", steps, 0.5), 2.0**-_UNIFORM_BITS))
    return results


def _mixed(b: Builder, x: Operand) -> Operand:
    """A permutation of 32 bits in which every bit depends on all the others."""
    for shift, multiplier in zip((16, 15), _MULTIPLIERS, strict=True):
        x = b.call("mul", b.call("bit_xor", x, b.call("shift_right", x, shift)), multiplier)
    return b.call("bit_xor", x, b.call("shift_right", x, 16))
