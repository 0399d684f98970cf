"""Cases for a decoder's cache."""

from collections.abc import Iterator

import numpy as np

from gpurt.ir.types import FLOAT16, FLOAT32, DType
from gpurt.ops.kv_cache import KvAppend
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases


def _inputs(
    dtype: DType, past: int, starts: list[int], pairs: int = 0, tokens: int = 3
) -> tuple[Sample, ...]:
    batch = len(starts)
    old, new, q = (Sample((batch, *x, 12), dtype) for x in ((2, past), (2, tokens), (4, tokens)))
    rotary = (q, *[Sample((batch, tokens, pairs), dtype)] * 2) if pairs else ()
    return (old, old, new, new, Sample.of(np.array(starts)), *rotary)


@cases
def kv_appends() -> Iterator[Case]:
    yield Case("ragged", KvAppend(9), _inputs(FLOAT32, 5, [5, 2, -1, 7, 2**40]))
    yield Case("rotary fp16", KvAppend(8), _inputs(FLOAT16, 5, [5, 0], pairs=6))
    yield Case("rotary in vectors", KvAppend(8), _inputs(FLOAT16, 5, [5, 1], pairs=4))
    yield Case("no new tokens", KvAppend(5), _inputs(FLOAT32, 5, [5, 2], tokens=0))
    yield Case("first, partly rotated", KvAppend(3, True), _inputs(FLOAT32, 0, [0], pairs=4))


@thorough_cases
def more_kv_appends() -> Iterator[Case]:
    starts = [5, 2, 0, -1, -3, -4, 7, 9, 10, -(2**40)]
    yield Case("interleaved", KvAppend(9, True), _inputs(FLOAT32, 5, starts, pairs=5))
    yield Case("partly rotated", KvAppend(9), _inputs(FLOAT32, 5, starts, pairs=5))
    yield Case("in place", KvAppend(9), _inputs(FLOAT32, 6, starts, pairs=5), in_place=2)
