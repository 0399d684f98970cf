"""What the families of kernels/portable/chunks.h share: their splits, and their model of time."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator

from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.chooser import Family, Rates
from gpurt.backends.gpu.gemm.chunks import CHUNK_BYTES
from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.ir.types import ceil_div, round_up

SPLITS = (1, 2, 4, 8, 16)


class MatrixFamily(Family):
    rates = Rates(
        multiply=1 / 3200,
        stage=1 / 64,
        store=1 / 16,
        second_launch={"cuda": 4000, "vulkan": 4000, "opencl": 6000},
    )

    @abstractmethod
    def shapes(self, gemm: Gemm, device: Capabilities) -> Iterable[Tile]:
        """The tiles that fit the device, before split-K."""

    @abstractmethod
    def shared_bytes(self, gemm: Gemm, tile: Tile, device: Capabilities) -> int: ...

    @abstractmethod
    def in_flight(self, tile: Tile, device: Capabilities) -> int:
        """How many K-tiles are copied asynchronously at a time."""

    def k_tiles(self, gemm: Gemm, tile: Tile) -> int:
        return ceil_div(gemm.window.taps * round_up(gemm.tap_bytes, CHUNK_BYTES), tile.k)

    def tiles(self, gemm: Gemm, device: Capabilities) -> Iterator[Tile]:
        for tile in self.shapes(gemm, device):
            for split in SPLITS:
                if split == 1 or self.k_tiles(gemm, tile) >= 2 * split:
                    yield tile._replace(split=split)

    def cost(self, gemm: Gemm, tile: Tile, device: Capabilities) -> float:
        return super().cost(gemm, tile, device) if device.is_gpu else tile.split

    def shortlist(self, tiles: list[Tile], device: Capabilities) -> list[Tile]:
        return tiles if device.is_gpu else tiles[:2]
