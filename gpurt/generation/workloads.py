"""A generator's step at a chosen context length, for `validate` and `profile`."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from gpurt.errors import InputError
from gpurt.frontends.torch import is_module, require_exporter
from gpurt.generation.decoder import IDS, MASK, Decoder, recognise
from gpurt.generation.engine import Engine
from gpurt.generation.files import Files
from gpurt.generation.requests import arranged
from gpurt.generation.sampling import Sampling, check_count
from gpurt.runtime.session import Session

Phase = Literal["prompt", "token"]

_TOKENS = 100  # fewer than any vocabulary has


def opened(
    source: Any,
    context: int | None,
    phase: Phase | None,
    inputs: Any,
    options: dict[str, Any],
    seed: int = 0,
) -> tuple[Session, Mapping[str, Any] | None]:
    """A tool's session and inputs. With a `context` they are a step's, which gives the last logits.

    That is a prompt of `context` tokens, or else the token after it: then the prompt has been run.
    `inputs` may have the prompt's `input_ids`, or an encoder's inputs. The others are generated.
    """
    if is_module(source):
        if context is not None or phase is not None:
            raise InputError("a context and a phase are for a Generator's source, not for a module")
        require_exporter()
        from gpurt.frontends.torch.loading import program_and_feeds

        source, inputs = program_and_feeds(source, inputs, options.get("max_shapes"))
    if context is None and phase is None:
        return Session(source, **options), inputs
    if context is None:
        raise InputError("a phase is a decoder's, and needs the length of its context too")
    check_count("context", context, 1)
    if phase not in (None, "prompt", "token"):
        raise InputError(f"phase must be 'prompt' or 'token', got {phase!r}")
    decoder = recognise(Files(source))
    limit, is_token = decoder.config.context, phase != "prompt"
    if limit and context + is_token > limit:
        wanted = f"{context:,} tokens{' and one more' * is_token}"
        raise InputError(f"the model's context holds {limit:,}, and not {wanted}")
    random, given = np.random.default_rng(seed), dict(inputs or {})
    ids = random.integers(0, decoder.vocabulary or _TOKENS, context)
    if decoder.encoder:
        given = _encoder_inputs(decoder, context, random) | given
    elif np.size(ids := given.pop(IDS, ids)) != context:
        raise InputError(f"{IDS} has {np.size(ids)} tokens, and the context is {context}")
    ((_, request),) = arranged(decoder, [ids], given, Sampling(), 1)
    engine = Engine(decoder, options, returns_logits=True)
    return engine.session, engine.prepare(request, is_token)


def _encoder_inputs(
    decoder: Decoder, context: int, random: np.random.Generator
) -> dict[str, np.ndarray]:
    """Text is as long as the context. Features have the sizes of the model or its configs."""
    assert decoder.encoder is not None
    made = {}
    for x in decoder.encoder.inputs:
        sizes = decoder.config.sizes
        shape = [n if isinstance(n, int) else sizes.get(str(n), context) for n in x.shape or ()]
        draw = random.standard_normal if x.name != IDS else lambda n: random.integers(0, _TOKENS, n)
        if x.name not in (MASK, *decoder.encoder.defaults):
            made[x.name] = draw((1, *shape[1:])).astype(x.dtype)
    return made
