"""Short-time Fourier transforms, against numpy's FFT."""

import numpy as np
import pytest

import gpurt
from tests.support import assert_close, normal, onnx_model, plans_of


def stft_session(backend, window, one_sided=1):
    graph = f"(float[b, n, c] x) => (float[] y) {{ y = STFT <onesided = {one_sided}> (x, hop, w) }}"
    return gpurt.Session(onnx_model(graph, hop=np.int64(160), w=window), [backend])


def spectra(signal, window, transform):
    frames = np.lib.stride_tricks.sliding_window_view(signal, window.size, 1)[:, ::160]
    y = transform(frames * window)
    return {"y": np.stack([y.real, y.imag], -1).astype(np.float32)}


@pytest.mark.parametrize(("length", "transform"), [(400, np.fft.rfft), (45, np.fft.fft)])
def test_a_real_signal_needs_no_other_backend(backend, length, transform):
    window, x = normal(length, seed=1), normal(2, 1000, 1)
    outputs = stft_session(backend, window, int(transform is np.fft.rfft)).run({"x": x})
    assert_close(outputs, spectra(x[..., 0], window, transform), 1e-6)
    assert not outputs["y"][:, :, :: length // 2 if length == 400 else length, 1].any()


def test_a_complex_signal():
    window, x = normal(45, seed=1), normal(2, 1000, 2)
    outputs = stft_session("cpu", window, 0).run({"x": x})
    assert_close(outputs, spectra(x @ [1, 1j], window, np.fft.fft), 1e-6)


def test_plans_share_the_matrix():
    session = stft_session("cpu", normal(400))
    first, second = (plans_of(session, {"x": normal(1, n, 1)})[0].steps[-1] for n in (900, 1200))
    assert first.node.inputs[1] is second.node.inputs[1]
