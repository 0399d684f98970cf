"""The only module that imports `vulkan`. It takes that package's constants and structures, and
calls the loader directly, because some of the package's wrappers are slow or drop results.
"""

import functools
from typing import Any

import vulkan

from gpurt.backends.gpu import forks
from gpurt.errors import DeviceError

vk: Any = vulkan  # VK_* constants, and Vk* structures that fill in their own type and counts
ffi: Any = vulkan.ffi
NULL = ffi.NULL


def call(function: str, *arguments: Any) -> Any:
    """Structures are passed by address. Returns the status, unless it is an error."""
    entry, pointers = _entry(function)
    passed = list(arguments)
    for position, structure in pointers:
        if isinstance(x := passed[position], ffi.CData) and ffi.typeof(x) is structure:
            passed[position] = ffi.addressof(x)
    result = entry(*passed)
    if result is not None and result < 0:
        raise DeviceError(f"{function} failed with {ffi.string(ffi.cast('VkResult', result))}")
    return result


@functools.cache
def _entry(function: str) -> tuple[Any, list[tuple[int, Any]]]:
    """The function, and which parameters point to structures. Handles point to types named *_T."""
    entry = getattr(vulkan.lib, function)
    items = [(i, x.item) for i, x in enumerate(ffi.typeof(entry).args) if x.kind == "pointer"]
    return entry, [(i, x) for i, x in items if x.kind == "struct" and not x.cname.endswith("_T")]


def query(function: str, *arguments: Any) -> Any:
    """Calls a function that answers through its last parameter."""
    answer = ffi.new(ffi.typeof(getattr(vulkan.lib, function)).args[-1])
    call(function, *arguments, answer)
    return answer[0]


def listed(function: str, *arguments: Any) -> list[Any]:
    """Calls a function whose last parameters are a count and an array."""
    count = ffi.new("uint32_t*")
    call(function, *arguments, count, NULL)
    kind = ffi.typeof(getattr(vulkan.lib, function)).args[-1].item.cname
    items = ffi.new(f"{kind}[]", count[0])
    call(function, *arguments, count, items)
    return [ffi.new(f"{kind}*", item)[0] for item in items]  # copies, which outlive the array


def chained(*structures: Any) -> Any:
    """The first structure, with the others as its pNext chain. Keep them all alive."""
    for structure, following in zip(structures, [*structures[1:], None], strict=True):
        structure.pNext = NULL if following is None else ffi.addressof(following)
    return structures[0]


def text(characters: Any) -> str:
    return str(ffi.string(characters), errors="replace")


def extension_function(instance: Any, name: str) -> Any:
    """The loader does not export these. It is false if its extension is not enabled."""
    return ffi.cast(f"PFN_{name}", vulkan.lib.vkGetInstanceProcAddr(instance, name.encode()))


def matrix_shapes(instance: Any, physical: Any) -> list[Any]:
    """The device's cooperative matrices."""
    function = extension_function(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")
    count = ffi.new("uint32_t*")
    function(physical, count, NULL)
    blank = vk.VkCooperativeMatrixPropertiesKHR()
    shapes = ffi.new("VkCooperativeMatrixPropertiesKHR[]", [blank] * count[0])
    function(physical, count, shapes)
    return [ffi.new("VkCooperativeMatrixPropertiesKHR*", shape)[0] for shape in shapes]


class Owner:
    """Destroys the objects that it has made, the newest first, when it is collected."""

    def __init__(self, device: Any) -> None:
        self.device = device
        self._made: list[tuple[str, Any]] = []
        forks.finalize(self, _destroy, device, self._made).atexit = False

    def create(self, kind: str, **fields: Any) -> Any:
        info = getattr(vk, f"Vk{kind}CreateInfo")(**fields)
        return self.adopt(query(f"vkCreate{kind}", self.device, info, NULL), f"vkDestroy{kind}")

    def adopt(self, handle: Any, destroyer: str) -> Any:
        self._made.append((destroyer, handle))
        return handle


def _destroy(device: Any, made: list[tuple[str, Any]]) -> None:
    for destroyer, handle in reversed(made):
        call(destroyer, device, handle, NULL)
