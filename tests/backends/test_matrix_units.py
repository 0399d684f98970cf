"""The kernels on matrix units: every tile, other subgroup sizes, and the specs' least limits."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from gpurt.backends.base import BackendOptions
from gpurt.backends.gpu.gemm import chooser, cooperative
from gpurt.backends.gpu.lanes import runs_alone
from gpurt.backends.gpu.nvidia.sm80 import gemm as mma
from gpurt.backends.gpu.nvidia.sm90.tiles import spread_out
from gpurt.backends.registry import open_backend
from gpurt.ir.types import FLOAT16
from gpurt.validation.cases.case import CASES
from gpurt.validation.cases.conv import conv_case
from gpurt.validation.cases.elementwise import with_epilogue
from gpurt.validation.check import arrange, check_case
from tests import absent_devices
from tests.support import is_gpu, require_backend

RAGGED = with_epilogue(
    conv_case("ragged", (2, 13, 9, 76), (200, 3, 3, 76), FLOAT16, padding="same")
)
MANY = with_epilogue(conv_case("many", (50, 30, 30, 40), (216, 1, 1, 40), FLOAT16))


def cases(pattern):
    found = [case for case in CASES if re.search(pattern, case.id)]
    assert found
    return pytest.mark.parametrize("case", found, ids=lambda case: case.id)


def opened(name, **capabilities):
    backend = open_backend(require_backend(name), BackendOptions())
    backend.target = replace(backend.target, device=replace(backend.target.device, **capabilities))
    return backend


def best_task(case, backend):
    node, _ = case.instantiate()
    return backend.best_task(node, *arrange(case, node, backend, "dense"))


def assert_right(case, backend, file):
    if file.startswith("matrix_units") and not cooperative.fragment_of(
        backend.target.device, case.inputs[0].dtype
    ):
        pytest.skip("the device has no matrices of that type")
    assert best_task(case, backend).kernel_files[0] == file
    assert [x.fault for x in check_case(case, backend, "dense", slice(1))] == [None]


@pytest.mark.parametrize(
    ("name", "tile"),
    [
        pytest.param(name, tile, id=f"{name}-{family.name(tile)}")
        for family, tiles, names in (
            (mma.MMA, mma.TILES, ["cuda"]),
            (cooperative.COOPERATIVE, cooperative.TILES, ["opencl", "vulkan"]),
        )
        for name in names
        for tile in tiles
    ],
)
def test_every_tile_is_right_and_keeps_its_sums_in_registers(name, tile, monkeypatch):
    if not is_gpu(name):
        pytest.skip("a CPU takes minutes to compile these")
    backend = opened(name)
    family = mma.MMA if backend.target.device.has_own_kernels and name == "cuda" else None
    family = family or cooperative.COOPERATIVE

    def only_this(own, gemm, device):
        return [tile] if own is family and tile in own.shapes(gemm, device) else []

    monkeypatch.setattr(chooser, "ranked", only_this)
    for case in (RAGGED, MANY):
        node = case.instantiate()[0]
        task, *_ = backend.tasks(node, *arrange(case, node, backend, "dense")) or [None]
        if not task or task.name != family.name(tile):
            pytest.skip("the tile does not fit this device")
        assert_right(case, backend, task.kernel_files[0])
        sums_bytes = 4 * tile.sub_m * tile.sub_n // 32
        assert (backend.launches(task)[0].spilled_bytes or 0) < max(sums_bytes, 256)


@cases("cores, (stem with epilogue|odd depths with epilogue with holes|batched|grouped 3-D)$")
def test_real_layers_of_other_kinds_run_on_cooperative_matrices(case):
    assert_right(case, opened("vulkan"), "matrix_units/product.c")


@cases("cores, (uint8|int8 stem|mixed 8-bit)")
def test_real_bytes_run_on_dot_products(case, kernel_backend):
    if kernel_backend == "opencl" and not opened("opencl").target.device.has_byte_dots:
        pytest.skip("only NVIDIA's OpenCL has them")
    without = {"cooperative_matrix": None, "has_own_kernels": False, "sm": 0}
    backend = opened(kernel_backend, **without, has_byte_dots=True)
    assert best_task(case, backend).launches[0].defines["BY_DOTS"]
    assert_right(case, backend, "matrix_units/product.c")


@cases("^attention-(padded|causal|masked).* fp16$")
def test_real_attention_runs_on_cooperative_matrices(case):
    assert_right(case, opened("vulkan"), "matrix_units/attention.c")


@pytest.mark.parametrize("lanes", [8, 16, 32, 64])
@pytest.mark.parametrize("shared_kib", [16, 32, 64])
@pytest.mark.parametrize("threads", [128, 1024])
def test_every_launch_fits_the_limits_that_a_gpu_reports(lanes, shared_kib, threads):
    backend = absent_devices.absent_backend("Vulkan GPU", BackendOptions())
    side = 8 if lanes == 8 else 16
    fragment = backend.target.device.cooperative_matrix._replace(m=side, n=side, lanes=lanes)
    limits = {"shared_bytes": shared_kib << 10, "max_workgroup_size": threads}
    device = replace(backend.target.device, cooperative_matrix=fragment, **limits)
    backend.target = replace(backend.target, device=device)
    for case in (RAGGED, MANY):
        node, _ = case.instantiate()
        tasks = backend.tasks(node, *arrange(case, node, backend, "dense"))
        launches = [x.launches[0] for x in tasks if x.name.startswith("cooperative")]
        assert launches or 4 * lanes > threads
        assert all(x.workgroup_size <= threads for x in launches)
        assert all(16 * x.defines["SHARED_CHUNKS"] <= shared_kib << 10 for x in launches)


_AT_ANOTHER_SIZE = """
import sys
from tests.backends import test_matrix_units as own
backend = own.opened("vulkan", shared_bytes=16 << 10, max_workgroup_size=128)
backend.device.capabilities = backend.target.device
print(backend.device._adapter.lanes)
for case in own.CASES:
    if own.re.search(sys.argv[1], case.id):
        (outcome,) = own.check_case(case, backend, "dense", slice(1))
        print(outcome.variant, outcome.fault, sep=": ")
"""


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_other_subgroup_sizes_at_the_least_limits(bits):
    """Lavapipe's subgroups are as wide as its vectors."""
    if "llvmpipe" not in opened("vulkan").info.name:
        pytest.skip("only lavapipe's subgroups can be set")
    pattern = "^(norm-layer|attention-padded) fp16|cores, odd depths with epilogue$|^softmax-rows$"
    done = subprocess.run(
        [sys.executable, "-c", _AT_ANOTHER_SIZE, pattern],
        env=os.environ | {"LP_NATIVE_VECTOR_WIDTH": str(bits)},
        capture_output=True,
        text=True,
        check=True,
    )
    lanes, *outcomes = done.stdout.splitlines()
    assert int(lanes) == bits // 32
    assert len(outcomes) >= 3
    assert [x for x in outcomes if not x.endswith(": None")] == []


@pytest.mark.parametrize(("grid", "fitting"), [(96, 1), (132, 1), (200, 2), (300, 3)])
def test_a_long_kernel_leaves_no_room_for_more_than_its_share(grid, fitting):
    device = absent_devices.GPUS["H100"]
    asked = spread_out(grid, 30, device)
    assert device.unit_shared_bytes // (asked + 1024) == fitting
    assert spread_out(grid, 1, device) == 0


def test_launches_on_branches_do_not_run_alone():
    diamond_then_a_leaf = [[], [0], [0], [1, 2], [3], [4], [4]]
    assert runs_alone(diamond_then_a_leaf) == [True, False, False, True, True, False, False]
    assert runs_alone([[], [], [0, 1]]) == [False, False, True]
