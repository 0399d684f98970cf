"""Finds the keys of `keep_fp32` that cure an fp16 overflow or a drift, by trying them."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from gpurt.compiler.plan import Step
from gpurt.ir.dims import bound
from gpurt.ir.graph import Source
from gpurt.runtime.session import Session
from gpurt.validation.stepper import OverflowFoundError, Stepper
from gpurt.validation.tolerance import relative_error

log = logging.getLogger("gpurt")

_MOST_SMALLER_SETS = 32  # that are tried once no single key can be dropped
_MOST_THINNED = 8  # more keys than this mean that the drift is spread, and each trial compiles


def find_cure(session: Session, feeds: Mapping[str, np.ndarray], stepper: Stepper) -> list[str]:
    """The keys to add to the session's own, or none if no keys help. `stepper` saw the overflow."""
    log.warning("fp16 overflows, so validate now looks for the nodes to keep in fp32")
    gemms = _gemm_flops(stepper)
    suspects: dict[Source, None] = {}
    while stepper.overflowed:  # an overflow can hide a later one, as in a loop
        known = len(suspects)
        suspects |= dict.fromkeys(s for step in stepper.beyond_fp16 for s in step.node.sources)
        if len(suspects) == known:
            return []
        stepper = _trial(session, feeds, (source.name for source in suspects), Stepper())

    @functools.cache
    def cures(keys: frozenset[str]) -> bool:
        return (
            bool(keys) and not _trial(session, feeds, keys, Stepper(until_overflow=True)).overflowed
        )

    # A GEMM in fp32 costs far more than storing a tensor so, and is the first to be let go.
    by_cost = sorted(suspects, key=lambda source: -gemms.get(source, 0))
    sources = session._program.sources()
    gemm_types = {source.op_type for source in gemms}
    keys = [s.name if s.op_type in gemm_types else s.op_type for s in by_cost]
    keys = _fewest(list(dict.fromkeys(keys)), cures)

    # A GEMM's op type stands for its nodes only if it spares no others.
    for op_type in sorted(gemm_types):
        names = {source.name for source in sources if source.op_type == op_type}
        if len(names) > 1 and names <= set(keys):
            keys = [op_type, *(key for key in keys if key not in names)]
    # Any other op type gives way to its one suspect.
    for position, key in enumerate(keys):
        own = [source.name for source in suspects if source.op_type == key]
        if len(own) == 1 and cures(frozenset([*keys[:position], *own, *keys[position + 1 :]])):
            keys[position] = own[0]
    return keys if cures(frozenset(keys)) else [source.name for source in suspects]


def by_loss(stepper: Stepper) -> list[Step]:
    """Those first in which the drift grows most, each followed by the steps that feed it."""
    results = stepper.results
    writers = {y.root: step for step in results for y in step.outputs}

    def feeders(step: Step) -> list[Step]:
        return [writers[x.root] for x in step.inputs if x.root in writers]

    def growth(step: Step) -> float:
        before = max((results[other].drift for other in feeders(step)), default=0.0)
        return min(results[step].drift, 1) - min(before, 1)

    ranked = sorted(results, key=growth, reverse=True)
    return list(dict.fromkeys(other for step in ranked for other in (step, *feeders(step))))


def cure_drift(
    session: Session,
    feeds: Mapping[str, np.ndarray],
    stepper: Stepper,
    ideals: Mapping[str, np.ndarray],
    limit: float,
) -> list[str]:
    """The nodes that bring every output within `limit` of its ideal, or none if no nodes do."""
    log.warning("The outputs drift, so validate now looks for the nodes to keep in fp32")

    @functools.cache
    def cures(keys: frozenset[str]) -> bool:
        with _with_keys(session, keys) as other:
            outputs = other.run(feeds)
        alike = all(y.shape == ideals[name].shape for name, y in outputs.items())
        return alike and all(
            relative_error(y, ideals[name]) <= limit for name, y in outputs.items()
        )

    known = {source.name for source in session._program.sources()}
    names = (name for step in by_loss(stepper) for name in step.source_names)
    suspects = [name for name in dict.fromkeys(names) if name in known]
    if not cures(frozenset(suspects)):
        return []
    count = 1
    while not cures(frozenset(suspects[:count])):
        count *= 2
    keys = suspects[:count]
    return _fewest(keys, cures) if len(keys) <= _MOST_THINNED else keys


def _gemm_flops(stepper: Stepper) -> dict[Source, int]:
    nodes = (step.node for step in stepper.results)
    return {node.sources[0]: bound(node.flops) for node in nodes if node.op.head.matrix_inputs}


def _fewest(keys: list[str], cures: Callable[[frozenset[str]], bool]) -> list[str]:
    """`keys` cure together, and the dearest comes first."""
    kept = keys
    groups = [keys]
    while groups:  # by halves, as a deep network has many suspects and few culprits
        group = groups.pop()
        if cures(frozenset(rest := [key for key in kept if key not in group])):
            kept = rest
        elif half := len(group) // 2:
            groups += [group[half:], group[:half]]
    smaller = (some for n in range(1, len(kept)) for some in itertools.combinations(keys[::-1], n))
    tried = itertools.islice(smaller, _MOST_SMALLER_SETS)
    return next((list(some) for some in tried if cures(frozenset(some))), kept)


def _trial(
    session: Session, feeds: Mapping[str, np.ndarray], keys: Iterable[str], stepper: Stepper
) -> Stepper:
    with _with_keys(session, keys) as other, contextlib.suppress(OverflowFoundError):
        other._run(feeds, stepper)
    return stepper


def _with_keys(session: Session, keys: Iterable[str]) -> Session:
    arguments = session._arguments
    kept = [*(arguments["keep_fp32"] or ()), *keys]
    changed: dict[str, Any] = {"model": session._program, "keep_fp32": kept, "tune": False}
    changed["max_shapes"] = None
    other = Session(**arguments | changed)
    # The same size classes, without compiling them all.
    other._open_runner().segments.maxima = session._open_runner().segments.maxima
    return other
