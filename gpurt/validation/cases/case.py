"""A case: one op on inputs of given types."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from gpurt.backends.base import Precision
from gpurt.ir.graph import Node, Op, Operand, Source, constant_operand
from gpurt.ir.types import FLOAT32, Domain, DType, Shape, is_float
from gpurt.tensor.descriptor import Layout
from gpurt.validation.arrangements import ARRANGEMENTS


@dataclass(frozen=True, eq=False)
class Sample:
    """An input: uniform random values from `low` to `high`, unless `values` are given."""

    shape: Shape
    dtype: DType = FLOAT32
    domain: Domain = Domain.TENSOR
    constant: bool = False
    low: float = -2
    high: float = 2
    values: np.ndarray | None = None

    @classmethod
    def of(cls, values: np.ndarray, constant: bool = False) -> "Sample":
        return cls(values.shape, values.dtype, constant=constant, values=values)

    def draw(self, random: np.random.Generator) -> np.ndarray:
        if self.values is not None:
            return self.values
        if is_float(self.dtype):
            return np.asarray(random.uniform(self.low, self.high, self.shape), self.dtype)
        if self.dtype.kind == "b":
            return np.asarray(random.random(self.shape) < 0.5)
        low = max(int(self.low), np.iinfo(self.dtype).min)
        return np.asarray(
            random.integers(low, int(self.high), self.shape, self.dtype, endpoint=True)
        )


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    op: Op
    inputs: tuple[Sample, ...]
    precision: Precision = None
    apis: tuple[str, ...] = ()  # if it aims at the fast kernels of only some APIs
    for_gpus: bool = False  # it aims at matrix units, and would take a CPU device too long
    output_layout: Layout | None = None  # in place of the dense arrangement's
    in_place: int = 0  # how many of the first inputs lie at the start of their outputs
    is_long: bool = False  # then it runs once: dense, and on its own values
    is_exact: bool = False  # it must round just as numpy does
    as_on_gpu: bool = False  # a CPU device gets a GPU's tiles for it, which are slow to compile

    @property
    def id(self) -> str:
        return f"{self.op.name}-{self.name}"

    @property
    def arrangements(self) -> list[str]:
        return ["dense"] if self.is_long or self.as_on_gpu else list(ARRANGEMENTS)

    def suits(self, backend: str, is_gpu: bool) -> bool:
        of_api = not self.apis or backend.partition(":")[0] in self.apis
        return of_api and (is_gpu or not self.for_gpus)

    def instantiate(self) -> tuple[Node, list[np.ndarray]]:
        """The node, and the same values for its inputs every time."""
        random = np.random.default_rng(zlib.crc32(self.id.encode()))
        values = [sample.draw(random) for sample in self.inputs]
        inputs = tuple(
            constant_operand(f"input{i}", value, sample.domain)
            if sample.constant
            else Operand(f"input{i}", sample.dtype, sample.shape, sample.domain)
            for i, (sample, value) in enumerate(zip(self.inputs, values, strict=True))
        )
        types = self.op.infer(*(x.type for x in inputs))
        outputs = tuple(Operand(f"output{i}", *type_) for i, type_ in enumerate(types))
        return Node(self.op, inputs, outputs, (Source(self.name, self.op.name),)), values


CASES: list[Case] = []
THOROUGH_CASES: list[Case] = []


def cases(listing: Callable[[], Iterable[Case]]) -> Callable[[], Iterable[Case]]:
    """Adds what the decorated function yields to CASES."""
    CASES.extend(listing())
    return listing


def thorough_cases(listing: Callable[[], Iterable[Case]]) -> Callable[[], Iterable[Case]]:
    """For those that `check --quick` and the tests leave out."""
    THOROUGH_CASES.extend(listing())
    return listing
