"""The GEMM with constant weights on wgmma, fed by TMA: kernels/cuda/wgmma_product.cu."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from gpurt.backends.gpu.device import Capabilities
from gpurt.backends.gpu.gemm.chooser import Family, variants
from gpurt.backends.gpu.gemm.operands import Operands, operands_of
from gpurt.backends.gpu.gemm.problem import Gemm
from gpurt.backends.gpu.gemm.tile import Tile
from gpurt.backends.gpu.geometry import run_and_vector, window_defines, window_pads
from gpurt.backends.gpu.launch import Launch, Result, TensorMap, Variant, has_depth
from gpurt.backends.gpu.lowering import LoweringContext, lowering
from gpurt.backends.gpu.nvidia.packings import as_image
from gpurt.backends.gpu.nvidia.sm90 import costs, tiles
from gpurt.backends.gpu.nvidia.sm90.bands import banded_operands_of
from gpurt.backends.gpu.nvidia.tensor_cores import element_of, has_wgmma, wgmma_defines
from gpurt.ir.dims import Dim, at_bound, bound
from gpurt.ir.types import ceil_div
from gpurt.ops.conv import Conv
from gpurt.ops.matmul import MatMul
from gpurt.ops.views import coalesce

# What a tensor map can express.
_LARGEST_STRIDE = 8
_LARGEST_REACH, _LARGEST_REACH_IN_VOLUMES = 127, 15


class _Wgmma(Family):
    splits_in_cluster = True

    def name(self, tile: Tile) -> str:
        split = f" split {tile.split}" if tile.split > 1 else ""
        teams = " ping-pong" if tile.teams > 1 else ""
        pair = " multicast" if tile.pair > 1 else ""
        sliding = f" sliding {tile.k}" if tile.taps > 1 else ""
        return f"wgmma {tile.parts}x{tile.sub_m}x{tile.n}{split}{teams}{pair}{sliding}"

    def cost(self, gemm: Gemm, tile: Tile, device: Capabilities) -> float:
        return costs.microseconds(gemm, tile, device)

    def tiles(self, gemm: Gemm, device: Capabilities) -> Iterable[Tile]:
        return tiles.all_tiles(gemm, device)


WGMMA = _Wgmma()


def wgmma_operands(op: Conv | MatMul, context: LoweringContext) -> Operands | None:
    if not has_wgmma(context.device):
        return None
    element = element_of(op, context.node, context.target)
    given = banded_operands_of(op, context) or operands_of(op, context, element)
    fits = given and given.gemm.batches == 1 and given.w.value is not None and _mappable(given)
    return given if fits else None


@lowering(Conv, priority=30)
@lowering(MatMul, priority=30)
def wgmma_gemm(op: Conv | MatMul, context: LoweringContext) -> Iterator[Variant]:
    if operands := wgmma_operands(op, context):
        launch = partial(_launch, operands, context.device)
        yield from variants(WGMMA, operands.gemm, operands.y, context, launch)


def _mappable(operands: Operands) -> bool:
    x, window = operands.x, operands.gemm.window
    if any(stride <= 0 for _, stride in coalesce(x.shape, x.strides)):
        return False
    reach = max(*window.spans, *(bound(pad) for pair in window.pads for pad in pair))
    is_volume = has_depth(x.shape, window)
    largest = _LARGEST_REACH_IN_VOLUMES if is_volume else _LARGEST_REACH
    fits = max(window.strides) <= _LARGEST_STRIDE and reach <= largest
    # Bands find their way back to single conv groups only in images.
    return not (is_volume and operands.gemm.band_n) and (operands.gemm.is_matrix or fits)


def _launch(operands: Operands, device: Capabilities, tile: Tile, y: Result) -> Launch:
    gemm, x, window = operands.gemm, operands.x, operands.gemm.window
    run, vector = run_and_vector(y, gemm.n)
    rows = tile.m + tiles.halo(gemm, tile)
    if gemm.is_matrix:
        x_map = TensorMap(x.reshaped((gemm.m, x.shape[-1])), rows, tile.k, None)
    else:
        loaded = replace(window, size=(*window.size[:2], window.size[2] // tile.taps))
        x_map = TensorMap(x, rows, tile.k, loaded)
    grid, microseconds = (
        tiles.workgroups(gemm, tile, device),
        WGMMA.cost(at_bound(gemm), tile, device),
    )
    members, registers = tile.split * tile.pair, tiles.consumer_registers(tile)
    is_plain = tile.taps == tile.split == 1 and not isinstance(gemm.m, Dim)
    return Launch(
        "cuda/wgmma_product.cu",
        grid,
        128 * tile.teams * tile.parts + (128 if registers else 32),
        {
            "x": x_map,
            "w": as_image(operands.w, tile.k, tile.taps, run),
            "y": y,
            "residual": next(iter(y.residuals), None),
            "image": x if gemm.band_n else None,
            "filters": operands.filters,
            **operands.zero_points,
            "M": gemm.m,
            "N": gemm.n,
            "k_tiles": tiles.k_tiles(gemm, tile),
            "k_tiles_per_tap": ceil_div(gemm.tap_bytes, tile.k),
            "out_d": operands.extent[0],
            "out_h": operands.extent[1],
            "out_w": operands.extent[2],
            **window_pads(window),
        },
        {
            "WARPGROUPS": tile.parts,
            "TEAMS": tile.teams,
            "M_BLOCKS": tile.sub_m // 64,
            "TILE_N": tile.n,
            "RESIDENT_WORKGROUPS": tile.resident,
            "SPLIT": tile.split,
            "PAIR": tile.pair,
            "M_FIRST": tiles.goes_along_m(gemm),
            "K_TILE_BYTES": tile.k,
            "TILE_TAPS": tile.taps,
            "STEPS": tiles.mma_steps(gemm, tile),
            "STAGES": tile.stages,
            "PERSISTENT": tile.persistent,
            "CONSUMER_REGISTERS": registers,
            "AHEAD": tiles.vectors_ahead(tile),
            **({"CLUSTER": members} if members > 1 else {}),
            **wgmma_defines(operands.element),
            **window_defines(window),
            "HAS_W_ZERO": operands.zero_points["w_zero"] != 0,
            "IM2COL": not gemm.is_matrix,
            "IN_VOLUME": x_map.is_volume,
            "BAND_N": gemm.band_n or 1,
            "BAND_CHANNELS": gemm.channels if gemm.band_n else 0,
            "RUN": run,
            "WHOLE_M": is_plain and gemm.m % (tile.m * tile.pair) == 0,
            "WHOLE_N": tile.split == 1 and gemm.n % tile.n == 0,
        },
        vector,
        tiles.shared_bytes(gemm, tile),
        tiles.spread_out(grid, microseconds, device),
    )
