"""Writes one source for all the launches that differ only in where their tensors lie."""

from collections.abc import Hashable

from gpurt.backends.gpu.codegen.dialect import BufferParameter, Dialect, Source
from gpurt.backends.gpu.codegen.kernel_files import KernelFiles
from gpurt.backends.gpu.codegen.source import make_source
from gpurt.backends.gpu.launch import Argument, Launch, Result, TensorMap
from gpurt.ir.dims import Dim
from gpurt.tensor.tensor import Tensor

_MOST_KEPT = 256  # a model's layers repeat within a plan, but seldom across plans


class SourceCache:
    def __init__(self, files: KernelFiles, dialect: Dialect) -> None:
        self._files, self._dialect = files, dialect
        # Buffers by name and whether they are written, since tensors would keep memory alive.
        self._known: dict[Hashable, tuple[Source, list[tuple[str, bool]]]] = {}

    def source(self, launch: Launch, bake_sizes: bool) -> Source:
        arguments = ((name, _seen_by_kernel(x)) for name, x in launch.arguments.items())
        grid = launch.workgroups if isinstance(launch.workgroups, Dim) else None
        key = (launch.outline, bake_sizes, grid, *arguments)
        known = self._known.get(key)
        if known is None:
            if len(self._known) == _MOST_KEPT:
                self._known.clear()
            made = make_source(launch, self._files, self._dialect, bake_sizes)
            buffers = [(buffer.name, buffer.writable) for buffer in made.buffers]
            own = len(buffers) - bool(made.sizes)
            self._known[key] = (made._replace(buffers=made.buffers[own:]), buffers[:own])
            return made
        (source, buffers), tensors = known, launch.named_tensors()
        bound = [BufferParameter(name, tensors[name], writable) for name, writable in buffers]
        return source._replace(buffers=bound + source.buffers)


def _seen_by_kernel(argument: Argument) -> Hashable:
    if isinstance(argument, Result):
        return (argument.epilogue, argument.accumulated, *map(_seen_by_kernel, argument.tensors))
    if isinstance(argument, Tensor):
        varies = isinstance(argument, TensorMap) and argument.varies
        return (type(argument), type(argument.root), varies, argument.descriptor)
    return repr(argument) if isinstance(argument, float) else argument  # -0.0 is not 0.0
