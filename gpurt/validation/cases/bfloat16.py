"""Cases for bfloat16's loads, stores and range. `check --precision bf16` narrows all the others."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpurt.ir.types import BFLOAT16, FLOAT16, FLOAT32, DType, float_limits
from gpurt.ops.attention import Attention
from gpurt.ops.elementwise import Call, Elementwise, Input
from gpurt.ops.matmul import MatMul
from gpurt.ops.norm import Norm
from gpurt.validation.cases.case import Case, Sample, cases, thorough_cases
from gpurt.validation.cases.elementwise import with_epilogue


def _cast(x: Sample, to: DType) -> Case:
    op = Elementwise((Input(x.dtype, 0), Call(to, "cast", (0,))))
    return Case(f"cast {x.dtype} to {to}", op, (x,))


@cases
def bfloat16() -> Iterator[Case]:
    # Ties, a carry into the exponent, and NaNs that rounding would make zeros.
    edges = [0x3F808000, 0x3F818000, 0x3F808001, 0xBFFF8000, 0x7F7F7FFF, 0x7FFFFFFF, 0xFFFFFFFF, 0]
    yield _cast(Sample.of(np.array(edges, np.uint32).view(FLOAT32)), BFLOAT16)
    yield _cast(Sample((3, 5), BFLOAT16), FLOAT16)
    # Nothing may pass through fp16, which holds neither of these.
    huge = Sample((2, 35, 40), BFLOAT16, low=-1e9, high=1e9)
    tiny = Sample((40, 72), BFLOAT16, constant=True, low=-1e-9, high=1e-9)
    yield with_epilogue(Case("weights bf16", MatMul(), (huge, tiny)))
    yield Case("layer bf16", Norm((2,), 1e-5), (huge,))
    q = Sample((2, 9, 130, 64), BFLOAT16, low=-1e6, high=1e6)
    k = Sample((2, 9, 70, 64), BFLOAT16, low=-1e-6, high=1e-6)
    v = Sample(k.shape, BFLOAT16, low=-1e9, high=1e9)
    yield Case("range bf16", Attention(0.125), (q, k, v), for_gpus=True)


@thorough_cases
def ties() -> Iterator[Case]:
    """A narrow float rounds to the nearest, and ties to even. Vulkan leaves that open for fp16."""
    for dtype, apis in ((BFLOAT16, ()), (FLOAT16, ("cuda", "opencl"))):
        steps = np.arange(64, dtype=FLOAT32) / 4 * np.float32(float_limits(dtype).eps)
        case = _cast(Sample.of(np.stack([1 + steps, steps - 2])), dtype)
        yield replace(case, name=f"ties of {dtype}", apis=apis, is_exact=True)
