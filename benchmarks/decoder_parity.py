"""Whether a generator gives onnxruntime's greedy tokens.

    optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smollm2
    python -m benchmarks.decoder_parity smollm2 "Name three colours." --backends cuda vulkan
    python -m benchmarks.decoder_parity whisper "" --input input_features=mel.npy

onnxruntime follows the generator's tokens on the CPU, so a near tie does not end the comparison.
Where they differ, the gap is how far below its best logit onnxruntime puts the generator's choice.
"""

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import gpurt

_TYPES = {"tensor(float)": "f4", "tensor(float16)": "f2"}


class Peer:
    """The loop that Optimum runs, which shares no code with gpurt's."""

    def __init__(self, folder: Path) -> None:
        def session(*names: str) -> Any:
            options = onnxruntime.SessionOptions()
            options.log_severity_level, options.intra_op_num_threads = 3, 1
            path = next((x for name in names if (x := folder / f"{name}.onnx").exists()), None)
            return path and onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])

        config = folder / "genai_config.json"  # whose graphs may leave the head's size open
        self.genai = json.loads(config.read_text())["model"]["decoder"] if config.exists() else {}
        self.encoder = session("encoder_model")
        self.first = session("model", "decoder_model_merged", "decoder_model")
        is_merged = any(x.name == "use_cache_branch" for x in self.first.get_inputs())
        self.later = (not is_merged and session("decoder_with_past_model")) or self.first

    def logits(
        self, prompt: Sequence[int], tokens: Sequence[int], sources: Mapping[str, np.ndarray] = {}
    ) -> Iterator[np.ndarray]:
        """Those from which each of `tokens` is chosen. `sources` feed the encoder."""
        held: dict[str, np.ndarray] = {}
        for x in self.first.get_inputs():
            if x.name.startswith("past"):
                shape = (1, x.shape[1], 0, self.genai.get("head_size", x.shape[3]))
                held[x.name] = np.zeros(shape, _TYPES[x.type])
        if self.encoder:
            held["encoder_hidden_states"] = encoded = _run(self.encoder, sources)[0][1]
            held["encoder_attention_mask"] = np.ones(encoded.shape[:2], np.int64)
        ids, past = list(prompt), 0
        for token in tokens:
            places = np.arange(past, len(ids))
            feeds = {
                "input_ids": np.array([ids[past:]]),
                "attention_mask": np.ones((1, len(ids)), np.int64),
                "position_ids": places[None],
                "cache_position": places,
                "use_cache_branch": np.array([past > 0]),
            }
            (_, logits), *presents = _run(self.later if past else self.first, feeds | held)
            yield logits[0, -1].astype(np.float32)
            for name, y in presents:
                if not (past and "encoder" in name):
                    held[name.replace("present", "past_key_values")] = y
            past = len(ids) if presents else 0
            ids.append(token)

    def gaps(
        self, prompt: Sequence[int], tokens: Sequence[int], sources: Mapping[str, np.ndarray] = {}
    ) -> list[float]:
        """For each token. It is 0 where onnxruntime chooses the same."""
        pairs = zip(self.logits(prompt, tokens, sources), tokens, strict=True)
        return [float(logits.max() - logits[token]) for logits, token in pairs]


def _run(session: Any, feeds: Mapping[str, np.ndarray]) -> list[tuple[str, np.ndarray]]:
    outputs = session.run(None, {x.name: feeds[x.name] for x in session.get_inputs()})
    return [(y.name, value) for y, value in zip(session.get_outputs(), outputs, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("prompts", nargs="+", help="text, or token ids as a JSON list")
    parser.add_argument("--backends", nargs="+", default=["cuda"])
    parser.add_argument("--precision")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--input", nargs="+", default=[], metavar="NAME=FILE")
    options = parser.parse_args()
    inputs = {name: np.load(file) for name, _, file in (x.partition("=") for x in options.input)}
    peer, config = Peer(options.folder), options.folder / "config.json"

    def compare(ids: list[int], **own: Any) -> Iterator[int]:
        tokens, sources = list(generator.tokens(ids, **own)), inputs
        if peer.encoder and not inputs:
            sources = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, len(ids)), "i8")}
            ids = [json.loads(config.read_text())["decoder_start_token_id"]]
        gaps = peer.gaps(ids, tokens, sources)
        print(
            f"{options.folder.name} on {backend}: {gaps.count(0)} of {len(gaps)} tokens agree, "
            f"{len(set(tokens))} are distinct, and the widest gap is {max(gaps, default=0):.4f}",
            flush=True,
        )
        return iter(tokens)

    settings = {"max_new_tokens": options.tokens, "inputs": inputs or None}
    for backend in options.backends:
        generator = gpurt.Generator(options.folder, backends=[backend], precision=options.precision)
        with generator:
            for prompt in options.prompts:
                if prompt.startswith("["):
                    compare(json.loads(prompt), **settings)
                else:
                    print(f"  {''.join(generator._text(prompt, True, settings, compare))!r}")


if __name__ == "__main__":
    main()
