"""Turns a WAV file into text with Whisper. Needs the `text` and `hub` extras."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import signal
from scipy.io import wavfile

import gpurt

RATE, WINDOW, HOP = 16_000, 400, 160  # samples
CLIP = 30 * RATE  # what Whisper hears at once
MOST_TOKENS = 224  # for a clip; half of Whisper's context
LANGUAGES = (  # any other would pass for text, and spoil the prompt
    "af am ar as az ba be bg bn bo br bs ca cs cy da de el en es et eu fa fi fo fr gl gu ha haw "
    "he hi hr ht hu hy id is it ja jw ka kk km kn ko la lb ln lo lt lv mg mi mk ml mn mr ms mt "
    "my ne nl nn no oc pa pl ps pt ro ru sa sd si sk sl sn so sq sr su sv sw ta te tg th tk tl "
    "tr tt uk ur uz vi yi yo yue zh"
)


def read_wav(path: Path) -> np.ndarray:
    """One channel at RATE, within -1 to 1."""
    try:
        rate, stored = wavfile.read(path)
    except ValueError as error:
        raise OSError(f"{path} is no WAV file of PCM or float samples: {error}") from None
    samples = stored.astype(np.float32)
    if stored.dtype.kind != "f":
        half = 2.0 ** (8 * stored.itemsize - 1)
        samples = samples / half - (stored.dtype.kind == "u")
    mono = samples if samples.ndim == 1 else samples.mean(axis=1)
    return signal.resample_poly(mono, RATE, rate) if mono.size else mono


def mel_filters(count: int) -> np.ndarray:
    """Triangles of equal area on Slaney's scale, which is logarithmic above 15 mels, or 1 kHz."""
    growth = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2 / 1000) / growth, count + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(growth * (mels - 15)))
    hertz = np.fft.rfftfreq(WINDOW, 1 / RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(hertz, x, [0, 2 / (x[2] - x[0]), 0]) for x in corners])


def log_mel(clip: np.ndarray, mels: int) -> np.ndarray:
    """Whisper's input, of 1 x mels x 3000."""
    padded = np.pad(np.pad(clip, (0, CLIP - len(clip))), WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[:-1:HOP]
    power = np.abs(np.fft.rfft(frames * signal.get_window("hann", WINDOW))) ** 2
    levels = np.log10(np.maximum(mel_filters(mels) @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4)[None].astype(np.float32)


def transcribe(wav: Path, model: str, language: str, mels: int) -> Iterator[str]:
    samples = read_wav(wav)
    prompt = f"<|startoftranscript|><|{language}|><|transcribe|><|notimestamps|>"
    with gpurt.Generator(model) as generator:
        for start in range(0, len(samples), CLIP):
            inputs = {"input_features": log_mel(samples[start : start + CLIP], mels)}
            yield from generator.text(prompt, max_new_tokens=MOST_TOKENS, inputs=inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", type=Path)
    parser.add_argument("--model", default="hf://Xenova/whisper-tiny", help="or a folder")
    parser.add_argument("--language", default="en", choices=LANGUAGES.split(), metavar="CODE")
    parser.add_argument("--mels", type=int, default=80, help="128 from large-v3 on")
    try:
        for position, piece in enumerate(transcribe(**vars(parser.parse_args()))):
            print(piece if position else piece.lstrip(), end="", flush=True)
        print()
    except (gpurt.Error, OSError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    main()
