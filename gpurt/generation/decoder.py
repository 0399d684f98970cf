"""Recognises an export: which of its files to run, and what each input and output means."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from gpurt.errors import ModelError, UnsupportedError
from gpurt.frontends.loader import load_program
from gpurt.generation.config import Config, read_config
from gpurt.generation.files import Files
from gpurt.ir.graph import ValueInfo
from gpurt.ir.types import format_shape
from gpurt.ops.control_flow import can_inline
from gpurt.ops.program import Program

IDS, MASK, POSITIONS = "input_ids", "attention_mask", "position_ids"
ENCODED, ENCODER_MASK = "encoder_hidden_states", "encoder_attention_mask"
BATCH, PAST = "batch", "past"  # the names of sizes

_MERGED = "use_cache_branch"
_ROLES = (IDS, MASK, POSITIONS, "cache_position", "num_logits_to_keep", _MERGED)
_FILES = (
    "model.onnx",
    "decoder_model_merged.onnx",
    "decoder_model.onnx",
    "decoder_with_past_model.onnx",
)
_VARIANT = re.compile(r"decoder_(?P<kind>model_merged|with_past_model|model)(?P<rest>.*\.onnx)")


@dataclass(frozen=True)
class Decoder:
    first: Program  # takes the start of a prompt
    later: Program  # takes all that follows; most exports have one graph for both
    encoder: Program | None
    config: Config
    roles: dict[str, str]  # the standard name of each input that a step makes, by its own name
    logits: ValueInfo
    caches: list[ValueInfo]  # inputs that each step renews
    encoded: list[ValueInfo]  # inputs that follow from the encoder alone
    presents: dict[str, str]  # the output that feeds such an input

    @property
    def vocabulary(self) -> int | None:
        size = (self.logits.shape or (None,))[-1]
        return size if isinstance(size, int) else self.config.vocabulary

    @property
    def takes_chunks(self) -> bool:
        """A graph that was traced for one token after the prompt has no causal mask."""
        return self.first is self.later and _MERGED not in self.roles and self._is_open(1)

    @property
    def takes_batches(self) -> bool:
        return self._is_open(0)

    @property
    def can_rewind(self) -> bool:
        """A recurrent state cannot forget its latest tokens."""
        return bool(self.caches) and all(PAST in (x.shape or ()) for x in self.caches)

    @property
    def counts_its_mask(self) -> bool:
        """GroupQueryAttention takes only each item's length from the mask."""
        return any(x.op_type == "GroupQueryAttention" for x in self.later.sources())

    @property
    def takes_padding(self) -> bool:
        roles = self.roles.values()
        return MASK in roles and self.can_rewind and (POSITIONS in roles or self.counts_its_mask)

    def _is_open(self, axis: int) -> bool:
        ids = next(x for x in self.later.inputs if self.roles.get(x.name) == IDS)
        return ids.shape is None or not isinstance(ids.shape[axis], int)


def recognise(files: Files) -> Decoder:
    config = read_config(files)
    paths = _decoder_files(files, config)
    loaded = {path: load_program(path) for path in dict.fromkeys(paths)}
    first, later = (loaded[path] for path in paths)

    def refuse(why: str) -> NoReturn:
        raise ModelError(
            f"{paths[0]} is no decoder: {why}; export a language model with Optimum or "
            "onnxruntime-genai, or run this one with gpurt.Session"
        )

    inputs = {x.name: x for x in (*first.inputs, *later.inputs)}
    renamed = {role: f"decoder_{role}" for role in (IDS, MASK) if f"decoder_{role}" in inputs}
    named = renamed | config.genai.get("inputs", {})
    roles = {name: role for role in _ROLES if (name := named.get(role, role)) in inputs}
    ids = next((x for x in first.inputs if roles.get(x.name) == IDS), None)
    if ids is None or ids.dtype.kind != "i" or len(ids.shape or "bs") != 2:
        refuse(f"it takes no {IDS} of batch x tokens, but {', '.join(map(repr, inputs))}")
    wanted = config.genai.get("outputs", {}).get("logits", "logits")
    logits = next((y for y in first.outputs if y.name == wanted), None)
    if logits is None or len(logits.shape or "bsv") != 3:
        refuse("it gives no logits of batch x tokens x vocabulary")

    presents = _presents(first, later, config)
    from_encoder = {name for name in inputs if name not in roles and "encoder" in name}
    caches = [_cache(inputs[name], config) for name in presents if name not in from_encoder]
    if not caches and config.other_architecture:
        refuse(f"its config calls it a {config.other_architecture}")
    known = {*roles, *presents, ENCODED, ENCODER_MASK, *first.defaults, *later.defaults}
    if unknown := ", ".join(repr(name) for name in inputs if name not in known):
        if not caches:
            refuse(f"it has no cache, and takes {unknown}")
        raise UnsupportedError(f"{paths[0]} takes {unknown}, which a generator cannot supply")
    if not caches and ids.shape and isinstance(ids.shape[1], int):
        raise UnsupportedError(f"{paths[0]} has no cache, and takes exactly {ids.shape[1]} tokens")
    encoder = load_program(_encoder_file(files, config, paths[0])) if from_encoder else None
    if not all(map(can_inline, filter(None, (first, later, encoder)))):
        raise UnsupportedError(f"{files.source} has a loop, and a generator runs none")
    encoded = [_encoded(x) for x in later.inputs if x.name in from_encoder]
    return Decoder(first, later, encoder, config, roles, logits, caches, encoded, presents)


def _decoder_files(files: Files, config: Config) -> tuple[Path, Path]:
    """For the start of a prompt, and for what follows."""
    named = files.chosen or config.genai.get("filename")
    names = [str(named)] if named else _FILES
    path = files.find(*names)
    if path is None:
        raise ModelError(
            f"{files.source} has no {' or '.join(names)}; name the decoder's ONNX file, or export "
            "one with `optimum-cli export onnx`"
        )
    variant = _VARIANT.fullmatch(path.name)
    if variant is None or variant["kind"] == "model_merged":
        return path, path
    pair = (files.find(f"decoder_{kind}{variant['rest']}") for kind in ("model", "with_past_model"))
    first, later = (found or path for found in pair)
    return first, later


def _encoder_file(files: Files, config: Config, decoder: Path) -> Path:
    variant = _VARIANT.fullmatch(decoder.name)
    alike = f"encoder_model{variant['rest'] if variant else '.onnx'}"
    path = files.find(str(config.genai_encoder.get("filename", alike)), "encoder_model.onnx")
    if path is None:
        raise ModelError(f"{decoder} follows an encoder, and there is no {alike} beside it")
    return path


def _presents(first: Program, later: Program, config: Config) -> dict[str, str]:
    inputs, outputs = config.genai.get("inputs", {}), config.genai.get("outputs", {})
    patterns = [
        (re.escape(pattern).replace("%d", r"(\d+)"), present.replace("%d", r"\1"))
        for key, pattern in inputs.items()
        if key.startswith("past") and (present := outputs.get(key.replace("past", "present")))
    ]
    patterns.append(("past(?:_key_values)?(.+)", r"present\1"))
    given = {y.name for y in (*first.outputs, *later.outputs)}
    matches = (
        (x.name, re.fullmatch(past, x.name), y) for past, y in patterns for x in later.inputs
    )
    return {
        name: y for name, found, form in matches if found and (y := found.expand(form)) in given
    }


def _cache(x: ValueInfo, config: Config) -> ValueInfo:
    """With its sizes named as a step names them."""
    shape = list(x.shape or ())
    if len(shape) == 4 and not isinstance(shape[2], int):  # genai may leave the head's size open
        for axis, key in ((1, "num_key_value_heads"), (3, "head_size")):
            shape[axis] = shape[axis] if type(shape[axis]) is int else config.genai.get(key)
    opened = sum(not isinstance(size, int) for size in shape[1:])
    is_recurrent = not x.name.endswith(("key", "value"))
    if not shape or opened > 1 or not (opened or is_recurrent):
        raise UnsupportedError(
            f"the cache {x.name!r} must be open in its length alone, apart from the batch, "
            f"and is {format_shape(x.shape or ())}"
        )
    return replace(x, shape=(BATCH, *(n if isinstance(n, int) else PAST for n in shape[1:])))


def _encoded(x: ValueInfo) -> ValueInfo:
    shape = [BATCH, *(x.shape or (None, None, None))[1:]]
    shape[2 if len(shape) == 4 else 1] = "encoded"
    return replace(x, shape=tuple(shape))
