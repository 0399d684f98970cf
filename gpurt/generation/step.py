"""One step of generation as a single program: the encoder, the decoder and the sampler.

It makes the mask and the positions from the cache's length, and adds the token that it chose to
its state. A step that is given no tokens takes that one, so the host has nothing to pass on.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from gpurt.generation import sampling
from gpurt.generation.decoder import (
    BATCH,
    ENCODED,
    ENCODER_MASK,
    IDS,
    MASK,
    PAST,
    POSITIONS,
    Decoder,
)
from gpurt.generation.last_position import last_position
from gpurt.ir.graph import Operand, Source, ValueInfo
from gpurt.ir.ranges import Range
from gpurt.ir.types import FLOAT32, INT64
from gpurt.ops.builder import Builder
from gpurt.ops.checks import require
from gpurt.ops.program import Computation, Program, Statement
from gpurt.ops.ranges import positions

CHOSEN = "chosen"  # the state that has the latest choice at its last position
PADDING = "padding"  # for each item, the first of its padded positions and their count
TOKENS = "tokens"  # the size of a chunk
SAMPLER = Source("sampler", "Sampler")
_LOGITS = "logits"


def encoder_input(name: str) -> str:
    """The step's name for it. With no rows there, the encoder does not run."""
    return f"encoder {name}"


def step_program(decoder: Decoder, returns_logits: bool) -> tuple[Program, dict[str, str]]:
    """And its `state`."""
    held = [*decoder.caches, *decoder.encoded, ValueInfo(CHOSEN, INT64, (BATCH, PAST))]
    state = {x.name: f"next {x.name}" for x in held}
    encoder = decoder.encoder
    given = [
        *(
            replace(x, name=encoder_input(x.name), shape=x.shape and (BATCH, *x.shape[1:]))
            for x in (encoder.inputs if encoder else ())
            if encoder and x.name not in encoder.defaults
        ),
        ValueInfo(PADDING, INT64, (BATCH, 2)),
    ]
    draws = [replace(sampling.INPUTS[0], shape=(BATCH, 4)), *sampling.INPUTS[1:]]
    ids = ValueInfo(IDS, INT64, (BATCH, TOKENS))  # last, since the state takes its batch
    names = tuple(x.name for x in (*given, ids, *held))
    bodies = tuple(filter(None, dict.fromkeys((encoder, decoder.first, decoder.later))))
    *renewed, chosen = state.values()
    statements: list[Statement] = [
        Computation(
            Source("decoder", "Decoder"),
            names,
            (_LOGITS, *renewed),
            functools.partial(_decode, decoder, names),
            bodies,
        ),
        Computation(SAMPLER, (_LOGITS, IDS, CHOSEN, *(x.name for x in draws)), (chosen,), _choose),
    ]
    outputs = [replace(x, name=state[x.name], shape=None) for x in held]
    outputs += [ValueInfo(_LOGITS, FLOAT32, (BATCH, decoder.vocabulary))] * returns_logits
    return Program([*given, *draws, ids, *held], outputs, {}, statements), state


def _decode(
    decoder: Decoder, names: Sequence[str], b: Builder, operands: Sequence[Operand | None]
) -> list[Operand]:
    given = dict(zip(names, cast(Sequence[Operand], operands), strict=True))
    ids, (batch, past) = given[IDS], given[CHOSEN].shape
    if not ids.shape[1]:
        ids = b.slice(given[CHOSEN], {1: Range(past - 1, past)})
    standard = _standard_inputs(b, ids, past, given[PADDING])
    values = given | {name: standard[role] for name, role in decoder.roles.items()}
    if encoder := decoder.encoder:
        sources = {x.name: y for x in encoder.inputs if (y := given.get(encoder_input(x.name)))}
        if all(x.shape[0] for x in sources.values()):
            values[ENCODED] = encoded = _inlined(b, encoder, sources)[encoder.outputs[0].name]
            values[ENCODER_MASK] = sources.get(MASK) or b.full(encoded.shape[:2], 1, INT64)
    outputs = _inlined(b, decoder.later if past else decoder.first, values)
    # After the first step, a merged graph gives placeholders for the encoder's keys and values.
    renewed = decoder.caches if past else (*decoder.caches, *decoder.encoded)
    values |= {x.name: outputs[name] for x in renewed if (name := decoder.presents.get(x.name))}
    held = [b.cast(values[x.name], x.dtype) for x in (*decoder.caches, *decoder.encoded)]
    logits = outputs[decoder.logits.name]
    require(logits.rank == 3, f"expected logits of batch x tokens x vocabulary, got {logits!r}")
    last = b.cast(last_position(b, logits, held), FLOAT32)
    return [b.reshape(last, (batch, last.shape[2])), *held]


def _standard_inputs(b: Builder, ids: Operand, past: int, padding: Operand) -> dict[str, Operand]:
    batch, tokens = ids.shape
    places = positions(b, total := past + tokens, dtype=INT64)
    new = b.slice(places, {0: Range(past, total)})
    mask, numbers = b.full((batch, total), 1, INT64), b.broadcast(new, (batch, tokens))
    if padding.shape[0]:
        first, count = (b.slice(padding, {1: range(i, i + 1)}) for i in range(2))
        end = b.call("add", first, count)
        mask = b.call("bit_or", b.call("less", places, first), b.call("less_equal", end, places))
        numbers = b.call("sub", new, b.clip(b.call("sub", new, first), 0, count))
    return {
        IDS: ids,
        MASK: mask,
        POSITIONS: numbers,
        "cache_position": new,
        "use_cache_branch": b.constant([bool(past)]),
        "num_logits_to_keep": b.constant(1),
    }


def _inlined(b: Builder, program: Program, values: Mapping[str, Operand]) -> dict[str, Operand]:
    """Its nodes keep their own sources, as if it were run by itself."""
    own = b.sources
    made = {
        x.name: b.cast(values[x.name], x.dtype)
        if x.name in values
        else b.constant(program.defaults[x.name])
        for x in program.inputs
    }
    for statement in program.statements:
        assert isinstance(statement, Computation)
        statement.add_to(b, made, program.constants)
    b.sources = own
    return {y.name: made.get(y.name) or program.constants[y.name] for y in program.outputs}


def _choose(b: Builder, operands: Sequence[Operand | None]) -> list[Operand]:
    logits, ids, chosen, *draws = cast(Sequence[Operand], operands)
    token = sampling.sample(b, logits, *draws)
    # One entry for each position, so that it shares the caches' length, and their size class.
    return [b.concat([chosen, b.broadcast(token, (ids.shape[0], ids.shape[1] or 1))], 1)]
