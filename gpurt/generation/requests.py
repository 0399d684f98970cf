"""Checks prompts and an encoder's inputs, and arranges them into batches that can run together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpurt.errors import InputError, ModelError
from gpurt.generation.decoder import IDS, MASK, Decoder
from gpurt.generation.engine import Request
from gpurt.generation.sampling import Draws, Sampling
from gpurt.ir.types import INT64
from gpurt.ops.program import on_host
from gpurt.runtime.feeds import checked_feeds


def token_array(ids: Any, vocabulary: int | None, what: str = "a prompt") -> np.ndarray:
    """A flat copy. A batch of one, as tokenizers give it, will do too."""
    if isinstance(ids, str | bytes):
        raise InputError(f"{what} is a list of token ids; Generator.text takes text")
    try:
        array = np.array(list(ids) if isinstance(ids, Iterator | set | frozenset) else ids)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} is a list of token ids: {error}") from None
    array = array[0] if array.ndim == 2 and len(array) == 1 else array
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(f"{what} is a list of token ids, got {array.dtype} of shape {array.shape}")
    outside = array[(array < 0) | (array >= (vocabulary or 2**31))]
    if outside.size:
        known = f", which has the ids 0 to {vocabulary - 1}" if vocabulary else ""
        raise InputError(f"the token {outside[0]} is outside the model's vocabulary{known}")
    return array.astype(INT64)


def prompts_the_encoder(decoder: Decoder, inputs: Mapping[str, Any] | None) -> bool:
    """As for T5, unless `inputs` has the encoder's tokens."""
    takes_text = decoder.encoder is not None and any(x.name == IDS for x in decoder.encoder.inputs)
    return takes_text and not (isinstance(inputs, Mapping) and IDS in inputs)


def arranged(
    decoder: Decoder,
    prompts: Sequence[Any],
    inputs: Mapping[str, Any] | None,
    sampling: Sampling,
    count: int,
) -> list[tuple[list[int], Request]]:
    """Each request, with the positions of its items among `prompts`."""
    rows = [token_array(ids, decoder.vocabulary) for ids in prompts]
    sources = _sources(decoder, rows, inputs)
    if prompts_the_encoder(decoder, inputs):
        rows = [row[:0] for row in rows]
    if decoder.encoder:
        rows = [row if row.size else np.array([_start_token(decoder)], INT64) for row in rows]
    for row in rows:
        _check_length(row, decoder.config.context, "context")

    context, longest = decoder.config.context, max(map(len, rows))
    # Padding takes up some of the context, so it might end a short prompt's item early.
    pads = len(rows) > 1 and decoder.takes_padding and not (context and longest + count > context)
    groups: dict[int, list[int]] = {}
    for item, row in enumerate(rows):
        key = (0 if pads else len(row)) if decoder.takes_batches else item
        groups.setdefault(key, []).append(item)
    requests = []
    for items in groups.values():
        own = {name: x[items] for name, x in sources.items()}
        tokens, padding = _padded(decoder, [rows[item] for item in items])
        requests.append((items, Request(tokens, padding, own, Draws(sampling, items))))
    return requests


def _start_token(decoder: Decoder) -> int:
    if decoder.config.start_token is None:
        raise ModelError("no config gives decoder_start_token_id; put config.json beside the model")
    return decoder.config.start_token


def _check_length(row: np.ndarray, limit: int | None, what: str) -> None:
    if not row.size:
        raise InputError("the prompt is empty, and the model needs at least one token")
    if limit and len(row) > limit:
        raise InputError(
            f"the prompt has {len(row):,} tokens, and the model's {what} holds only {limit:,}"
        )


def _sources(
    decoder: Decoder, rows: list[np.ndarray], inputs: Mapping[str, Any] | None
) -> dict[str, np.ndarray]:
    """The encoder's inputs, with a row for each prompt."""
    encoder = decoder.encoder
    if inputs is not None and not isinstance(inputs, Mapping):
        raise InputError(f"inputs must be a dict of name to array, got a {type(inputs).__name__}")
    if encoder is None:
        if inputs:
            raise InputError("`inputs` feed an encoder, and this model has none")
        return {}
    given, infos = dict(inputs or {}), {x.name: x for x in encoder.inputs}
    if prompts_the_encoder(decoder, inputs):
        given[IDS] = np.zeros((len(rows), max(map(len, rows))), infos[IDS].dtype)
        for padded, row in zip(given[IDS], rows, strict=True):
            _check_length(row, decoder.config.encoder_context, "encoder")
            padded[: len(row)] = row
        if MASK in infos:
            mask = np.arange(given[IDS].shape[1]) < np.array([[len(row)] for row in rows])
            given.setdefault(MASK, mask.astype(infos[MASK].dtype))
        elif len(set(map(len, rows))) > 1:
            raise InputError("the encoder takes no mask, so a batch's prompts must be equally long")
    elif IDS in given and MASK in infos:
        given.setdefault(MASK, np.ones(np.shape(given[IDS]), infos[MASK].dtype))
    opened = [replace(x, shape=x.shape and (None, *x.shape[1:])) for x in encoder.inputs]
    try:
        feeds = checked_feeds(replace(encoder, inputs=opened), given)
    except InputError as error:
        raise InputError(f"`inputs` must feed the model's encoder: {error}") from None
    sources = {name: on_host(x) for name, x in feeds.items() if name not in encoder.defaults}
    for name, x in sources.items():
        if x.shape[:1] != (len(rows),) or not x.size:
            raise InputError(f"the input {name!r} is {x.shape}, for {len(rows)} prompt(s)")
    return sources


def _padded(decoder: Decoder, rows: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """All prompts end together, and the padding ends with the first chunk.

    It comes first in that chunk, or last if the model only counts its mask.
    """
    lacking = max(map(len, rows)) - np.array(list(map(len, rows)), INT64)
    if not lacking.any():
        return np.stack(rows), np.empty((0, 2), INT64)
    starts = lacking.max() - lacking if decoder.counts_its_mask else 0 * lacking
    parts = zip(rows, starts, lacking, strict=True)
    tokens = np.stack([np.insert(row, start, row[:1].repeat(n)) for row, start, n in parts])
    return tokens, np.column_stack([starts, lacking])
