"""Determinants and Fourier transforms."""

from typing import Any

import numpy as np

from gpurt.backends.cpu.reference import reference
from gpurt.ops.numerics import Determinant, Fourier


@reference(Determinant)
def determinant(op: Determinant, x: np.ndarray) -> Any:
    return np.linalg.det(x)


@reference(Fourier)
def fourier(op: Fourier, x: np.ndarray) -> Any:
    signal = x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]
    if op.inverse and op.one_sided:
        return np.fft.irfft(signal, op.length, op.axis)[..., None]
    y = (np.fft.ifft if op.inverse else np.fft.fft)(signal, op.length, op.axis)
    if op.one_sided:
        y = y.take(np.arange(op.length // 2 + 1), op.axis)
    return np.stack([y.real, y.imag], -1)
