"""What an export's configs say of its decoder."""

from dataclasses import dataclass
from typing import Any

from gpurt.errors import ModelError
from gpurt.generation.files import Files

_CONTEXT = ("context_length", "max_target_positions", "max_position_embeddings", "n_positions")
_GENERATIVE = ("CausalLM", "LMHead", "ConditionalGeneration", "EncoderDecoder", "Seq2Seq")


@dataclass(frozen=True)
class Config:
    """A size is None if no config gives it."""

    context: int | None
    encoder_context: int | None
    vocabulary: int | None
    start_token: int | None  # of a decoder that follows an encoder
    end_tokens: frozenset[int]
    other_architecture: str | None  # that the config names, if it generates nothing
    sizes: dict[str, int]  # the numbers of preprocessor_config.json, which name features' axes
    genai: dict[str, Any]  # the "decoder" of genai_config.json
    genai_encoder: dict[str, Any]


def read_config(files: Files) -> Config:
    genai, model = _section(files.json("genai_config.json"), "model"), files.json("config.json")
    nested = (_section(model, key) for key in ("text_config", "decoder"))
    configs = [genai, files.json("generation_config.json"), model, *nested]

    def numbers(*keys: str) -> list[int]:
        key, value = next(
            ((key, x[key]) for key in keys for x in configs if x.get(key) is not None), ("", [])
        )
        values = value if isinstance(value, list) else [value]
        if not all(type(n) is int for n in values):
            raise ModelError(f"the config of {files.source} gives {key} as {value!r}")
        return values

    def number(*keys: str) -> int | None:
        return next(iter(numbers(*keys)), None)

    features = files.json("preprocessor_config.json") if model.get("is_encoder_decoder") else {}
    features["encoder_sequence_length"] = features.get("nb_max_frames")  # Optimum's name for it
    named = [str(name) for name in model.get("architectures") or ()]
    generates = not named or any(part in name for name in named for part in _GENERATIVE)
    # T5's positions are relative, and its n_positions only says what it was trained on.
    is_relative = "relative_attention_num_buckets" in model
    return Config(
        context=None if is_relative else number(*_CONTEXT, "max_seq_len"),
        encoder_context=None if is_relative else number("max_position_embeddings"),
        vocabulary=number("decoder_vocab_size", "vocab_size"),
        start_token=number("decoder_start_token_id", "bos_token_id"),
        end_tokens=frozenset(numbers("eos_token_id")),
        other_architecture=None if generates else named[0],
        sizes={key: n for key, n in features.items() if type(n) is int},
        genai=_section(genai, "decoder"),
        genai_encoder=_section(genai, "encoder"),
    )


def _section(config: dict[str, Any], key: str) -> dict[str, Any]:
    return section if isinstance(section := config.get(key), dict) else {}
