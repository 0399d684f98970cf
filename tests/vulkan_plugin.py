"""Puts the tests under the Khronos validation layer, and thins them out on software Vulkan."""

import os
import re
import zlib

import pytest

from gpurt.backends import registry

# Compiling for lavapipe is slow. These always run there, and one in ten of the other tests.
_ESSENTIAL = re.compile(r"test_case\[.*-dense\]|/vulkan/|test_real_|test_bad_indices|test_mixed_")
_ONE_IN = 10


def pytest_configure():
    os.environ.setdefault("VK_LOADER_LAYERS_ENABLE", "*validation")  # if it is installed
    os.environ.setdefault("VK_KHRONOS_VALIDATION_VALIDATE_SYNC", "true")
    os.environ.setdefault("VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC", "true")


def _is_optional(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return (
        any(isinstance(value, str) and value == "vulkan" for value in parameters)
        and not _ESSENTIAL.search(item.nodeid)
        and zlib.crc32(item.nodeid.encode()) % _ONE_IN != 0
    )


def pytest_collection_modifyitems(items):
    optional = [item for item in items if _is_optional(item)]
    if os.environ.get("GPURT_TEST_ALL_VULKAN") or not optional:
        return
    if any(info.backend == "vulkan:0" and not info.is_gpu for info in registry.devices()):
        for item in optional:
            item.add_marker(
                pytest.mark.skip("software Vulkan runs it with GPURT_TEST_ALL_VULKAN=1")
            )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """The layer prints its findings, and any finding fails the test."""
    report = yield
    if report.passed and re.search(r"^Validation (Error|Warning)", report.capstdout, re.MULTILINE):
        report.outcome, report.longrepr = "failed", "the Vulkan validation layer found a fault"
    return report
