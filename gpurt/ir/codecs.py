"""Codecs: permutations between a tensor's axes and a domain's."""

import string
from dataclasses import dataclass

from gpurt.errors import ModelError
from gpurt.ir.types import Domain

# "HW" stands for all spatial axes, so one name serves 1-D to 3-D.
_DOMAIN_AXES = {Domain.FEATURE: "NHWC", Domain.FILTER: "OHWI"}


@dataclass(frozen=True)
class Codec:
    """Reads a tensor whose axes are spelled `name` (NCHW, HWIO...) as a feature or a filter."""

    domain: Domain
    name: str

    def __post_init__(self) -> None:
        letters = _DOMAIN_AXES[self.domain]
        if sorted(self.name) != sorted(letters) or "HW" not in self.name:
            raise ModelError(
                f"{self.name!r} is no {self.domain.value} layout: "
                f"expected the letters {letters}, with HW together"
            )

    def encoding(self, rank: int) -> tuple[int, ...]:
        """For each axis of the domain, the tensor's axis that holds it."""
        if rank < 3:
            raise ModelError(f"a {self.domain.value} has at least 3 axes, got {rank}")
        spatial = string.ascii_lowercase[: rank - 2]
        tensor_axes = self.name.replace("HW", spatial)
        return tuple(map(tensor_axes.index, _DOMAIN_AXES[self.domain].replace("HW", spatial)))

    def decoding(self, rank: int) -> tuple[int, ...]:
        """For each axis of the tensor, the domain's axis that it holds."""
        return inverse_permutation(self.encoding(rank))


def inverse_permutation(axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


NCHW = Codec(Domain.FEATURE, "NCHW")
NHWC = Codec(Domain.FEATURE, "NHWC")
OIHW = Codec(Domain.FILTER, "OIHW")
OHWI = Codec(Domain.FILTER, "OHWI")
HWOI = Codec(Domain.FILTER, "HWOI")
HWIO = Codec(Domain.FILTER, "HWIO")
