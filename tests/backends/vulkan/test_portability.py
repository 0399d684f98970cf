"""What Vulkan leaves to the driver: rounding, and whether it is listed at all."""

import shutil

import numpy as np
import pytest

import gpurt
from gpurt.backends.gpu.codegen import kernel_files
from gpurt.backends.probes import devices_of
from gpurt.backends.vulkan.dialect import VulkanDialect
from tests.support import onnx_model, require_backend


@pytest.fixture
def least_device(monkeypatch):
    """One that divides roughly, and has no rounding mode for fp16."""
    device = devices_of(require_backend("vulkan"))[0]
    workgroups_per_row = device._adapter.limits.maxComputeWorkGroupCount[0]
    monkeypatch.setattr(device, "dialect", VulkanDialect(workgroups_per_row, True, False))


def test_division_is_exact_without_a_fused_multiply_add(least_device):
    random = np.random.default_rng(0)
    edges = np.float32(
        [0, 1, 3, 2 - 2**-23, 1 + 2**-23, 1.2e-38, 2e38, 3.4028235e38, np.inf, np.nan]
    )
    spread = random.integers(0, 2**32, (2, 200_000), np.uint32).view(np.float32)
    a, b = np.hstack([spread, np.reshape(np.meshgrid(edges, [*edges, *-edges]), (2, -1))])
    model = onnx_model("(float[n] a, float[n] b) => (float[n] y) { y = Div(a, b) }")
    y = gpurt.Session(model, ["vulkan"]).run({"a": a, "b": b})["y"]
    with np.errstate(all="ignore"):
        values = np.abs([a, b, a / b])
        normal = ~((values > 0) & (values < np.finfo(np.float32).tiny)).any(0)
        np.testing.assert_array_equal(y[normal], (a / b)[normal])


def test_a_rough_square_root_is_mended(least_device, tmp_path, monkeypatch):
    kernels = shutil.copytree(kernel_files.BUILT_IN, tmp_path / "kernels")
    header = kernels / "prelude/division.h"
    header.write_text(header.read_text().replace("root = sqrt(", "root = 1.0000005f * sqrt("))
    monkeypatch.setattr(kernel_files, "BUILT_IN", kernels)
    spread = np.random.default_rng(0).integers(2**23, 0x7F800000, 400_000, np.uint32)
    edges = np.float32([0, -0.0, 1, 2, 4 - 2**-22, 2 - 2**-23, 3.4028235e38, -1, np.inf, np.nan])
    x = np.hstack([spread.view(np.float32), edges])
    model = onnx_model("(float[n] x) => (float[n] y) { y = Sqrt(x) }")
    y = gpurt.Session(model, ["vulkan"]).run({"x": x})["y"]
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(y, np.sqrt(x))


@pytest.mark.parametrize("size", [30_000, 29_999], ids=["vectors", "scalars"])
@pytest.mark.parametrize("by_arithmetic", [False, True])
def test_fp16_stores_round_to_nearest_even(size, by_arithmetic, request):
    if by_arithmetic:
        request.getfixturevalue("least_device")
    below = np.arange(0x7BFF - size, 0x7BFF, dtype=np.uint16)
    ties = (below.view(np.float16).astype(np.float32) + (below + 1).view(np.float16)) / 2
    model = onnx_model(f"(float[{size}] x) => (float16[{size}] y) {{ y = Cast<to = 10>(x) }}")
    session = gpurt.Session(model, [require_backend("vulkan")])
    for x in (ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)):
        np.testing.assert_array_equal(session.run({"x": x})["y"], x.astype(np.float16))


def test_portability_drivers_are_asked_for_and_opened_as_they_demand(monkeypatch):
    require_backend("vulkan")
    from gpurt.backends.vulkan import adapter
    from gpurt.backends.vulkan.driver import text

    asked, query = {}, adapter.query

    def noting(function, *arguments):
        if function.startswith("vkCreate"):
            info = arguments[-2]
            names = info.ppEnabledExtensionNames[0 : info.enabledExtensionCount]
            asked[function] = (info.flags, list(map(text, names)))
        return None if function == "vkCreateDevice" else query(function, *arguments)

    monkeypatch.setattr(adapter, "query", noting)
    first, *_ = adapter.find_adapters()
    first._extensions, first.lanes = {"VK_KHR_portability_subset"}, 0
    first.open(None)
    assert asked == {
        "vkCreateInstance": (1, ["VK_EXT_debug_utils", "VK_KHR_portability_enumeration"]),
        "vkCreateDevice": (0, ["VK_KHR_portability_subset"]),
    }
