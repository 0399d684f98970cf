"""The fast portable GEMM: the tiles that only a GPU would get, and how they are chosen."""

from dataclasses import replace

import pytest

from gpurt.backends.base import BackendOptions
from gpurt.backends.gpu.device import CooperativeMatrix
from gpurt.backends.gpu.gemm import chooser, vec4
from gpurt.backends.registry import open_backend
from gpurt.ir.types import BFLOAT16, FLOAT16, FLOAT32
from gpurt.validation.cases.conv import conv_case
from gpurt.validation.check import arrange, check_case
from tests.support import require_backend

RAGGED = conv_case("ragged", (1, 13, 11, 20), (132, 3, 3, 20), padding="same")


@pytest.mark.parametrize("tile", vec4.TILES, ids=vec4.VEC4.name)
def test_every_gpu_tile_is_right(tile, monkeypatch):
    monkeypatch.setattr(chooser, "ranked", lambda *problem: [tile])
    backend = open_backend(require_backend("opencl"), BackendOptions())
    ((name, fault),) = check_case(RAGGED, backend, "dense", slice(1))
    assert name.startswith(vec4.VEC4.name(tile))
    assert fault is None


def best_variant(batch, dtype=FLOAT32, **device):
    """For a late layer of ResNet-50, on a GPU of 132 compute units."""
    backend = open_backend(require_backend("opencl"), BackendOptions())
    gpu = {
        "is_gpu": True,
        "compute_units": 132,
        "shared_bytes": 48 << 10,
        "cooperative_matrix": None,
    }
    capabilities = replace(backend.target.device, **gpu | device)
    backend.target = replace(backend.target, device=capabilities)
    case = conv_case("late", (batch, 7, 7, 512), (512, 3, 3, 512), dtype, padding="same")
    node, _ = case.instantiate()
    return backend.best_task(node, *arrange(case, node, backend, "dense"))


def test_a_small_batch_is_split_until_it_fills_the_device():
    assert best_variant(1).launches[0].workgroups >= 128
    assert not best_variant(1, compute_units=2).scratch


def test_a_device_with_little_shared_memory_gets_a_tile_that_fits():
    name = best_variant(1, shared_bytes=20 << 10).name
    (tile,) = (tile for tile in vec4.TILES if name.startswith(vec4.VEC4.name(tile)))
    assert vec4.shared_bytes(tile) <= 20 << 10


@pytest.mark.parametrize(
    ("dtype", "units", "folder"),
    [
        (FLOAT16, CooperativeMatrix(16, 16, 16, 64), "matrix_units"),
        (FLOAT16, None, "portable"),
        (BFLOAT16, CooperativeMatrix(16, 16, 16, 64, (FLOAT16, BFLOAT16)), "matrix_units"),
        (BFLOAT16, CooperativeMatrix(16, 16, 16, 64), "portable"),
        (FLOAT32, CooperativeMatrix(16, 16, 16, 64), "portable"),
    ],
)
def test_cooperative_matrices_take_only_their_types_and_only_where_they_exist(dtype, units, folder):
    assert best_variant(1, dtype, cooperative_matrix=units).kernel_files[0] == f"{folder}/product.c"
