"""Runs libraries that import onnxruntime, with real weights, on it and on its look-alike.

    python benchmarks/onnxruntime_clients.py [fastembed piper faster-whisper optimum]

Each library must be installed, with onnxruntime; Optimum is `optimum-onnx`. A library runs three
times: on onnxruntime, after `install()`, and after `install()` with the real package out of sight.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

TEXTS = ["The quick brown fox jumps over the lazy dog.", "Kernels are checked against numpy."]
LIMIT = 1e-3  # of the largest value; integers must be equal
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
Results = dict[str, np.ndarray]


def fastembed(folder: Path) -> Results:
    from fastembed import TextEmbedding
    from huggingface_hub import snapshot_download

    files = snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=["*.json", "*/model.onnx"])
    if not (folder / "model.onnx").exists():
        for file in (*Path(files).glob("*.json"), Path(files, "onnx/model.onnx")):
            (folder / file.name).symlink_to(file)
    model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=str(folder))
    return {"embeddings": np.stack(list(model.embed(TEXTS)))}


def piper(folder: Path) -> Results:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", VOICE + end) for end in ("", ".json"))
    )
    (chunk,) = voice.synthesize(TEXTS[0], SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return {"audio": chunk.audio_float_array}


def faster_whisper(folder: Path) -> Results:
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    # Two vowels between silences: a glottal buzz of falling pitch, through three formants.
    time = np.arange(16384) / 16000
    phase, silence = 2 * np.pi * (140 * time - 20 * time**2), np.zeros(40960)
    parts = [silence]
    for formants in ((700, 1200, 2600), (300, 2200, 3000)):
        gains = {
            k: sum(1 / (1 + ((120 * k - f) / 90) ** 2) for f in formants) for k in range(1, 30)
        }
        vowel = sum(gain / k * np.sin(k * phase) for k, gain in gains.items())
        parts += [vowel * np.sin(3 * np.pi * time) ** 2, silence]
    audio = np.concatenate(parts).astype(np.float32)
    spans = [(span["start"], span["end"]) for span in get_speech_timestamps(audio)]
    return {"probabilities": get_vad_model()(audio), "spans": np.array(spans)}


def optimum(folder: Path) -> Results:
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    name, results = "distilbert/distilgpt2", {}
    if not (folder / "model.onnx").exists():
        ORTModelForCausalLM.from_pretrained(name, export=True).save_pretrained(folder)
    prompt = AutoTokenizer.from_pretrained(name)(TEXTS[0], return_tensors="pt")
    for way, binds in (("run", False), ("bound", True)):
        model = ORTModelForCausalLM.from_pretrained(folder, use_io_binding=binds)
        made = model.generate(
            **prompt, max_new_tokens=12, return_dict_in_generate=True, output_logits=True
        )
        results |= {
            f"tokens, {way}": made.sequences.numpy(),
            f"logits, {way}": np.stack(made.logits),
        }
    return results


CLIENTS: dict[str, Callable[[Path], Results]] = {
    client.__name__.replace("_", "-"): client
    for client in (fastembed, piper, faster_whisper, optimum)
}


def results_of(client: str, folder: Path, runtime: str) -> Results:
    command, environment = [sys.executable], dict(os.environ)
    if runtime == "alone":
        real = Path(importlib.util.find_spec("onnxruntime").origin).parents[1]
        (others := folder / "packages").mkdir()
        for entry in real.iterdir():
            if not entry.name.startswith("onnxruntime"):
                (others / entry.name).symlink_to(entry)
        command.append("-S")
        environment["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[1]), str(others)])
    command += [__file__, client, "--child", runtime, str(folder)]
    subprocess.run(command, env=environment, check=True)
    return dict(np.load(folder / f"{runtime}.npz"))


def child(client: str, runtime: str, folder: str) -> None:
    assert (importlib.util.find_spec("onnxruntime") is None) == (runtime == "alone")
    if runtime != "onnxruntime":
        import gpurt

        gpurt.compat.onnxruntime.install()
    np.savez(Path(folder, runtime), **CLIENTS[client](Path(folder)))
    owner = sys.modules["onnxruntime"].InferenceSession.__module__
    assert owner.startswith("onnxruntime" if runtime == "onnxruntime" else "gpurt")


def check(client: str) -> bool:
    agrees = True
    with tempfile.TemporaryDirectory() as folder:
        expected = results_of(client, Path(folder), "onnxruntime")
        for runtime in ("beside", "alone"):
            for name, y in results_of(client, Path(folder), runtime).items():
                wanted, error = expected[name], np.inf
                if y.shape == wanted.shape and y.size:
                    error = np.abs(y - wanted).max() / np.abs(wanted).max()
                agrees &= (ok := error <= (LIMIT if y.dtype.kind == "f" else 0))
                verdict = "ok" if ok else "MISMATCH"
                print(f"{client}, {runtime}: {name} {y.shape}, error {error:.1e}: {verdict}")
    return agrees


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clients", nargs="*", default=list(CLIENTS))
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.clients) - CLIENTS.keys():
        parser.error(f"unknown clients: {', '.join(unknown)}")
    if options.child:
        child(*options.clients, *options.child)
    else:
        sys.exit(sum(not check(client) for client in options.clients))
