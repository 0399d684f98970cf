"""What the families of kernels/portable/chunks.h share."""

from abc import abstractmethod

from gpurt.backends.gpu.device import RESERVED_SHARED_BYTES, Capabilities
from gpurt.backends.gpu.gemm.chooser import RatedFamily
from gpurt.backends.gpu.gemm.chunks import CHUNK_BYTES
from gpurt.backends.gpu.gemm.matrix_costs import MatrixRates, nanoseconds
from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.ir.types import ceil_div, round_up

_H100_UNITS = 132
# A workstation's compute unit has about a fifth of an H100's matrix units with fp32 sums, and a
# third of its share of the memory's bandwidth.
_WORKSTATION_MULTIPLY, _WORKSTATION_ALONE, _WORKSTATION_MEMORY = 8.0, 4.0, 2.8


class MatrixFamily(RatedFamily):
    h100: MatrixRates

    @abstractmethod
    def shared_bytes(self, gemm: Gemm, tile: Tile, device: Capabilities) -> int: ...

    def in_flight(self, tile: Tile) -> int:
        """How many K-tiles are copied asynchronously at a time."""
        return 0

    def k_tiles(self, gemm: Gemm, tile: Tile) -> int:
        return ceil_div(gemm.window.taps * round_up(gemm.tap_bytes, CHUNK_BYTES), tile.k)

    def resident(self, gemm: Gemm, tile: Tile, device: Capabilities) -> int:
        room = device.unit_shared_bytes // (
            self.shared_bytes(gemm, tile, device) + RESERVED_SHARED_BYTES
        )
        return max(min(tile.resident, room), 1)

    def guessed_rates(self, device: Capabilities) -> MatrixRates:
        rates, slower = self.h100, _H100_UNITS / device.compute_units
        if not device.has_fast_matrices:
            rates = rates._replace(multiply=_WORKSTATION_MULTIPLY, alone=_WORKSTATION_ALONE)
            slower *= _WORKSTATION_MEMORY
        return rates._replace(memory=slower * rates.memory, partial=slower * rates.partial)

    def microseconds(
        self, gemm: Gemm, tile: Tile, device: Capabilities, rates: MatrixRates
    ) -> float:
        resident, units = self.resident(gemm, tile, device), device.compute_units
        return nanoseconds(gemm, tile, units, resident, self.in_flight(tile), rates) / 1e3
