"""Fits a launch to a device, or a compiled kernel, that allows only smaller workgroups."""

from dataclasses import replace

from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.backends.gpu.launch import Launch
from gpurt.errors import UnsupportedError

_SMALLEST = 64  # the GEMM kernels need so many threads to stage a tile
# In these a workgroup keeps its tile. The define says how many of its rows a thread takes.
_ROWS_PER_THREAD = {
    "portable/attention.c": "ROWS",
    "portable/conv.c": "THREAD_M",
    "portable/matmul.c": "THREAD_M",
    "portable/product.c": "THREAD_M",
}


def within(limit: int, launch: Launch, files: KernelFiles) -> Launch:
    """A launch that does the same work in workgroups of at most `limit` threads."""
    fitted = launch
    while fitted.workgroup_size > limit:
        halved = _halved(fitted, files.kernel(launch.file).identifiers)
        if halved is None:
            raise UnsupportedError(
                f"{launch.file} needs workgroups of {fitted.workgroup_size} threads, and the "
                f"device allows it {limit}; use another backend"
            )
        fitted = halved
    return fitted


def _halved(launch: Launch, identifiers: frozenset[str]) -> Launch | None:
    size, defines = launch.workgroup_size // 2, launch.defines
    if size < _SMALLEST or launch.workgroup_size % 2:
        return None

    def scaled(**factors: float) -> Launch:
        changed = {x: int(int(defines[x]) * by) for x, by in factors.items() if x in defines}
        return replace(launch, workgroup_size=size, defines=defines | changed)

    if launch.file == "portable/permute.c":
        return scaled()
    if rows := _ROWS_PER_THREAD.get(launch.file):
        return scaled(K_PARTS=0.5) if defines.get("K_PARTS", 1) != 1 else scaled(**{rows: 2})
    if defines.get("TEAM") == launch.workgroup_size:
        return scaled(TEAM=0.5, HELD=2)
    ignores_workgroups = "GLOBAL_ID" in identifiers and not identifiers & {"GROUP_ID", "LID", "WG"}
    if "TEAM" in defines or ignores_workgroups:
        return replace(launch, workgroups=2 * launch.workgroups, workgroup_size=size)
    return None
