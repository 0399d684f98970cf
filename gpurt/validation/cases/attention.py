"""Cases for attention."""

from collections.abc import Iterator

import numpy as np

from gpurt.backends.base import Precision
from gpurt.ir.types import BFLOAT16, BOOL, FLOAT16, FLOAT32, DType, Shape
from gpurt.ops.attention import Attention
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases


def _qkv(
    q: Shape, keys: int, dtype: DType, key_heads: int = 0, value_size: int = 0
) -> tuple[Sample, ...]:
    k = (q[0], key_heads or q[1], keys, q[3])
    return Sample(q, dtype), Sample(k, dtype), Sample((*k[:3], value_size or q[3]), dtype)


def _padding(lengths: list[int], keys: int, penalty: float) -> Sample:
    hidden = np.arange(keys) >= np.reshape(lengths, (-1, 1, 1, 1))
    return Sample.of(np.where(hidden, penalty, 0).astype(FLOAT32))


def _kept(lengths: list[int], keys: int) -> Sample:
    return Sample.of(np.arange(keys) < np.reshape(lengths, (-1, 1, 1, 1)))


_LOWEST = float(np.finfo(FLOAT32).min)


@cases
def attentions() -> Iterator[Case]:
    # With the lowest float, a query that sees no key takes the mean of all values.
    inputs = (*_qkv((3, 2, 19, 32), 70, FLOAT16), _padding([70, 3, 0], 70, _LOWEST))
    yield Case("padded fp16", Attention(0.2), inputs)
    op = Attention(0.3, causal_offset=-2, softcap=3, zero_rows="masked")
    inputs = (*_qkv((2, 4, 67, 40), 45, FLOAT32, 2, 24), Sample((4, 67, 45)))
    yield Case("causal grouped capped", op, inputs)
    inputs = (*_qkv((2, 2, 9, 8), 37, FLOAT32), Sample((9, 37)), _kept([0, 30], 37))
    yield Case("filled", Attention(0.3, fill=-3), inputs)
    inputs = (*_qkv((2, 8, 1, 64), 1100, FLOAT16, 2), _padding([0, 777], 1100, -np.inf))
    yield Case("decoding fp16", Attention(0.125, zero_rows="masked"), inputs)
    inputs = (*_qkv((2, 3, 1, 20), 301, FLOAT32), Sample((301,)), _kept([0, 130], 301))
    yield Case("decoding capped", Attention(0.3, causal_offset=250, softcap=3, fill=-3), inputs)
    yield Case("decoding unmasked", Attention(0.3), _qkv((1, 2, 1, 16), 37, FLOAT32))


@cases
def attentions_on_tensor_cores() -> Iterator[Case]:
    kinds: list[tuple[str, DType, Precision]] = [
        ("fp16", FLOAT16, None),
        ("tf32", FLOAT32, "tf32"),
        ("bf16", BFLOAT16, None),
    ]
    for kind, dtype, precision in kinds:
        hidden = _padding([0, 150], 300, -np.inf)
        listed = {
            "ragged": (Attention(0.125), _qkv((2, 5, 197, 64), 197, dtype)),
            "one query": (
                Attention(0.1, zero_rows="undefined"),
                (*_qkv((2, 4, 1, 128), 300, dtype, key_heads=1), hidden),
            ),
            "masked": (
                Attention(0.1, zero_rows="undefined"),
                (*_qkv((2, 9, 70, 128), 300, dtype, key_heads=3), hidden),
            ),
            "filled": (
                Attention(0.125, fill=_LOWEST),
                (*_qkv((2, 9, 130, 64), 150, dtype), Sample((130, 150), BOOL)),
            ),
            "filled and masked": (
                Attention(0.125, fill=-3),
                (*_qkv((2, 9, 70, 32), 141, dtype), Sample((70, 141)), _kept([0, 99], 141)),
            ),
            "causal capped": (
                Attention(0.2, causal_offset=-3, softcap=3, zero_rows="masked"),
                (*_qkv((1, 12, 150, 40), 140, dtype, value_size=24), Sample((150, 140), dtype)),
            ),
            # More than a device runs at once, so that a group takes several.
            "many heads": (Attention(0.3), _qkv((7, 40, 70, 16), 130, dtype, key_heads=8)),
            "wide causal": (Attention(0.1, causal_offset=0), _qkv((2, 4, 300, 80), 300, dtype)),
            "causal": (Attention(0.2, causal_offset=64), _qkv((1, 9, 256, 32), 320, dtype)),
        }
        for name, (op, inputs) in listed.items():
            yield Case(f"{name} {kind}", op, inputs, precision, for_gpus=True)


@cases
def decoding_on_tensor_cores() -> Iterator[Case]:
    filled = (*_qkv((2, 6, 1, 80), 301, FLOAT16, 2), Sample((6, 1, 301)), _kept([0, 130], 301))
    listed = {
        "long": (Attention(0.125), _qkv((1, 7, 1, 64), 4201, FLOAT16, 1)),
        "capped": (Attention(0.3, causal_offset=250, softcap=3, fill=-3), filled),
        "many wide heads": (Attention(0.06), _qkv((5, 16, 1, 256), 3, FLOAT16)),
    }
    for name, (op, inputs) in listed.items():
        yield Case(f"decoding {name} fp16", op, inputs, for_gpus=True)


@thorough_cases
def more_attentions() -> Iterator[Case]:
    masks = (Sample((2, 3, 70, 64)), Sample((2, 3, 70, 64), BOOL))
    inputs = (*_qkv((2, 3, 70, 33), 64, FLOAT32, value_size=65), *masks)
    yield Case("wide", Attention(0.2, zero_rows="undefined", fill=-np.inf), inputs)
    yield Case("causal", Attention(0.3, causal_offset=1), _qkv((1, 2, 129, 32), 130, FLOAT32))
    yield Case(
        "no key in sight", Attention(0.3, causal_offset=-70), _qkv((1, 2, 75, 32), 9, FLOAT32)
    )
    yield Case("many splits", Attention(0.3), _qkv((1, 1, 1, 64), 230, FLOAT32), as_on_gpu=True)
    yield Case("no keys", Attention(0.3), _qkv((1, 2, 3, 8), 0, FLOAT32))
    for heads, size, keys in ((4, 8, 1500), (2, 132, 70), (1, 4, 1)):
        masks = (Sample((1, heads, 1, keys)), Sample((1, heads, 1, keys), BOOL))
        inputs = (*_qkv((1, heads, 1, size), keys, FLOAT32, key_heads=1), *masks)
        op = Attention(0.2, zero_rows="undefined", fill=-np.inf)
        yield Case(f"decoding {heads} heads of {size}", op, inputs)
