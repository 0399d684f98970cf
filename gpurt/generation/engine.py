"""Feeds prompts to the step's session, and keeps the device a few tokens ahead of the host."""

import itertools
import threading
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt.backends.base import Mailbox
from gpurt.errors import InputError, ModelError
from gpurt.generation.decoder import BATCH, IDS, PAST, Decoder
from gpurt.generation.sampling import NO_TOKEN, Draws, Sampling, check_count
from gpurt.generation.step import CHOSEN, PADDING, SAMPLER, TOKENS, encoder_input, step_program
from gpurt.ir.types import INT64, round_up
from gpurt.runtime.session import Session
from gpurt.runtime.size_classes import cached, class_of, classes_up_to

CHUNK = 2048  # the most tokens in a step, which bounds a prompt's memory
_AHEAD = 2  # steps that a GPU has been given beyond the one that the host waits for
_ROOM = 2048  # new tokens that the caches are sized for at the start; then they grow
_FEW_STEPS = 16  # single tokens that cost about as much as a whole prompt


@dataclass(frozen=True)
class Request:
    prompts: np.ndarray  # [batch, tokens]
    padding: np.ndarray  # [batch, 2], or with no rows if there is none
    sources: dict[str, np.ndarray]  # the encoder's inputs
    draws: Draws

    def shares_context(self, other: "Request") -> bool:
        """Whether the same tokens give both the same caches."""
        arrays = [(x, other.sources[name]) for name, x in self.sources.items()]
        pairs = [(self.padding, other.padding), *arrays]
        return len(self.prompts) == len(other.prompts) and all(np.array_equal(*x) for x in pairs)


class Engine:
    def __init__(
        self, decoder: Decoder, options: dict[str, Any], returns_logits: bool = False
    ) -> None:
        if options.get("state") is not None:
            raise InputError("a generator finds its own state, so it takes no `state`")
        program, state = step_program(decoder, returns_logits)
        kept = options.get("keep_fp32") or ()
        if options.get("precision") and isinstance(kept, Collection) and type(kept) is not str:
            options = options | {"keep_fp32": [*kept, SAMPLER.op_type]}
        largest, options = options.get("max_shapes"), options | {"state": state, "max_shapes": None}
        self.decoder, self.session = decoder, Session(program, **options)
        context = decoder.config.context
        # These give a prompt fewer classes, and prove that a token's position is within its table.
        self._maxima = {TOKENS: min(CHUNK, context or CHUNK), cached(PAST): (context or 1) - 1}
        self.session._open_runner().segments.maxima = self._maxima
        self._state, self._lock = self.session._state, threading.RLock()
        self._backend = self._state.slots[CHOSEN].backend
        self._growing = [x.name for x in decoder.caches if x.name in self._state.axes] + [CHOSEN]
        infos = {x.name: x for x in program.inputs}
        # Empty along every open axis, so that none is a size of a token's plan.
        self._no_sources = {
            x.name: np.empty([n if isinstance(n, int) else 0 for n in x.shape or (0,)], x.dtype)
            for own in (decoder.encoder.inputs if decoder.encoder else ())
            if (x := infos.get(encoder_input(own.name)))
        }
        self._takes_chunks = decoder.takes_chunks
        # Elsewhere the host would only compete with the kernels, for tokens that nobody may want.
        self.ahead = _AHEAD if self._backend.info.is_gpu and decoder.caches else 0
        # A flag of a bad index costs a wait, and none can rise within the model's known limits.
        self._watches_faults = None in (decoder.config.context, decoder.vocabulary)
        self._mailboxes: dict[int, list[Mailbox]] = {}  # by batch
        self._request: Request | None = None  # whose tokens the caches hold
        self._chosen: list[np.ndarray] = []  # for it, as far as the host has read them
        if largest is not None:
            self._compile_up_to(largest)

    def steps(self, request: Request, count: int) -> Iterator[list[int]]:
        """Each step's tokens, one for each item. Other requests may come between two steps."""
        chosen: list[np.ndarray] = []
        pending, sent = deque[Mailbox](), 0
        batch = len(request.prompts)
        feeds = self._feeds(request, np.empty((batch, 0), INT64), encodes=False)
        while len(chosen) < count:
            with self._lock:
                try:
                    if self._chosen is not chosen or not self.decoder.caches:
                        self._start(request, chosen, count)
                        mailboxes = itertools.cycle(self._mailboxes_for(batch))
                        pending, sent = deque([self._asked(next(mailboxes))]), len(chosen) + 1
                        is_warm = False  # whether the latest run had the shapes of `feeds`
                    while sent < count and len(pending) <= self.ahead:
                        feeds |= request.draws.feeds(sent)
                        if not (is_warm and self.session._open_runner().repeat(feeds)):
                            self.session.run(feeds)
                        is_warm = True
                        pending.append(self._asked(next(mailboxes)))
                        sent += 1
                    chosen.append(pending.popleft().take().view(INT64))
                    if self._watches_faults or len(chosen) == count:
                        self._backend.request_faults()
                        self._backend.raise_faults()
                except BaseException:
                    self.forget()  # nobody knows how far the caches came
                    raise
            tokens: list[int] = chosen[-1].tolist()
            if NO_TOKEN in tokens:
                raise ModelError(
                    f"the logits of new token {len(chosen)} are NaN or infinite; if the model "
                    "overflows fp16, run it in fp32, or let `gpurt validate --context N` find where"
                )
            yield tokens

    def prepare(self, request: Request, is_token: bool) -> dict[str, np.ndarray]:
        """The inputs of one step, for a tool: all of the prompt, or the token that follows it."""
        if not (is_token and self.decoder.caches):
            tokens = np.column_stack([request.prompts, request.prompts[:, : int(is_token)]])
            return self._feeds(request, tokens, encodes=True) | request.draws.feeds(0)
        self._start(request, [], 2)
        return self._feeds(request, request.prompts[:, :0], encodes=False) | request.draws.feeds(1)

    def forget(self) -> None:
        with self._lock:
            self._request, self._chosen = None, []

    def close(self) -> None:
        with self._lock:
            self.forget()
            self.session.close()

    def _start(self, request: Request, chosen: list[np.ndarray], count: int) -> None:
        """Runs the prompt and the tokens so far, as far as the caches do not hold them."""
        self.session._open_runner()
        tokens = np.column_stack([request.prompts, *chosen])
        (batch, length), earlier = tokens.shape, self._request
        is_alike = earlier is not None and request.shares_context(earlier)
        done = self._reusable(tokens) if is_alike else 0
        encodes = not (is_alike and (done or not self.decoder.caches))
        self._request, self._chosen = request, chosen
        if encodes:
            self.session.reset()
        self._state.truncate(self._growing, done)
        room = round_up(length + min(count - len(chosen), _ROOM), 256)
        self._state.make_room(self._growing, batch, room)
        draws = request.draws.feeds(len(chosen))
        for start, end in self._chunks(request, done, length):
            self.session.run(
                self._feeds(request, tokens[:, start:end], encodes and not start) | draws
            )
        last = length + min(count - len(chosen), _ROOM) - 2
        if self.decoder.caches and last > class_of(cached(PAST), length, self._maxima)[1]:
            # Now, so that no token waits for it.
            self._compile(self._feeds(request, tokens[:, :0], False) | draws, last)

    def _compile(self, feeds: Mapping[str, np.ndarray], past: int) -> None:
        """The plan for these inputs after so many positions."""
        state, batch = self._state, len(feeds[IDS])
        shapes = {name: x.shape for name, x in feeds.items()}
        shapes |= {name: state.shape_at(slot, batch, past) for name, slot in state.slots.items()}
        shapes |= {
            x.name: held for x in self.decoder.encoded if (held := state.slots[x.name].shape)
        }
        self.session._open_runner().first_segment(self.session._program, shapes)

    def _compile_up_to(self, largest: Any) -> None:
        """`max_shapes`: the greedy plans of every prompt and token up to there."""
        shape = largest.get(IDS) if isinstance(largest, Mapping) and len(largest) == 1 else None
        if not (isinstance(shape, Sequence) and len(shape) == 2 and self._takes_chunks):
            raise InputError(
                f"a generator takes max_shapes as {{{IDS!r}: (batch, tokens)}}, "
                "and only for a model that is one graph"
            )
        for size in shape:
            check_count("a size in max_shapes", size, 1)
        self._maxima[BATCH] = shape[0]
        classes = classes_up_to(self._maxima[TOKENS])
        chunks = [min(high, shape[1]) for low, high in classes if low <= shape[1]]
        for batch in {1, *(high for _, high in classes_up_to(shape[0]))}:
            for padded, count in itertools.product({0, batch * (batch > 1)}, (0, 1, *chunks)):
                tokens, padding = (np.zeros(x, INT64) for x in ((batch, count), (padded, 2)))
                request = Request(tokens, padding, {}, Draws(Sampling(), []))
                for past in (0, 1, 2) if count == 1 else (0, 2) if count else (1, 2):
                    self._compile(
                        self._feeds(request, tokens, False) | request.draws.feeds(0), past
                    )

    def _reusable(self, tokens: np.ndarray) -> int:
        """How many of them the caches hold. The last one is run in any case, for its logits."""
        assert self._request is not None
        slots, axes = self._state.slots, self._state.axes
        lengths = {shape[axes[name]] for name in self._growing if (shape := slots[name].shape)}
        if not self.decoder.can_rewind or len(lengths) != 1 or len(self._request.padding):
            return 0
        held = np.column_stack([self._request.prompts, *self._chosen])
        most = min(*lengths, held.shape[1], tokens.shape[1] - 1)
        differing = np.flatnonzero((held[:, :most] != tokens[:, :most]).any(axis=0))
        done = int(differing[0]) if differing.size else most
        # A cache of one token has a plan of its own, which costs more than that token does.
        is_worth_it = done > 1 and (self._takes_chunks or tokens.shape[1] - done <= _FEW_STEPS)
        return done if is_worth_it else 0

    def _chunks(self, request: Request, done: int, length: int) -> Iterator[tuple[int, int]]:
        starts = list(range(done, length, CHUNK if self._takes_chunks else 1))
        if not self.decoder.caches or not (done or self._takes_chunks):
            starts = [0]
        elif len(request.padding):  # all of it lies in the first chunk
            starts = [0, *range(int(request.padding.sum(axis=1).max()), length, CHUNK)]
        return itertools.pairwise([*starts, length])

    def _mailboxes_for(self, batch: int) -> list[Mailbox]:
        mailboxes = self._mailboxes.setdefault(batch, [])
        while len(mailboxes) <= self.ahead:
            mailboxes.append(self._backend.mailbox(batch * INT64.itemsize))
        return mailboxes

    def _asked(self, mailbox: Mailbox) -> Mailbox:
        """For the latest step's tokens. Positions are outermost, so those lie together."""
        slot = self._state.slots[CHOSEN]
        assert slot.shape is not None
        mailbox.request(slot.buffer, slot.start + slot.nbytes(slot.shape) - mailbox.nbytes)
        return mailbox

    def _feeds(self, request: Request, ids: np.ndarray, encodes: bool) -> dict[str, np.ndarray]:
        sources = (
            {encoder_input(name): x for name, x in request.sources.items()}
            if encodes
            else self._no_sources
        )
        return {**sources, PADDING: request.padding, IDS: ids}
