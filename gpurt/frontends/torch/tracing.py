"""torch.export, with gpurt's errors, and the shapes for which its result holds."""

import contextlib
import logging
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from gpurt.errors import Error, InputError, UnsupportedError

Axes = Collection[int]


def refuse_training(classes: Sequence[type]) -> None:
    """`classes` are those of the modules that are in training mode."""
    if classes:
        raise InputError(
            f"a {classes[0].__name__} is in training mode, and gpurt runs inference only; "
            "call .eval() on the model"
        )


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    """Keeps back the exporter's remarks on its own workings, and names the cause if it fails."""
    levels = {x: x.level for x in map(logging.getLogger, ("torch.onnx", "onnxscript", "onnx_ir"))}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.inference_mode(False), torch.no_grad():
            yield
    except (Error, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        summary = str(cause).strip().partition("\n")[0]
        raise UnsupportedError(
            f"PyTorch cannot export this model: {type(cause).__name__}: {summary}"
        ) from error
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def traced(
    module: torch.nn.Module, inputs: Sequence[Any], open_axes: Sequence[Axes]
) -> ExportedProgram:
    """`module` takes one tuple, of tensors and of integers. Those and `open_axes` may vary."""
    dynamic = tuple(
        dict.fromkeys(axes, Dim.AUTO) if isinstance(x, torch.Tensor) else Dim.AUTO
        for x, axes in zip(inputs, open_axes, strict=True)
    )
    # The tracer would take one tensor that is given twice for one input.
    own = tuple(
        x.detach().clone(memory_format=torch.contiguous_format)
        if isinstance(x, torch.Tensor)
        else x
        for x in inputs
    )
    return torch.export.export(
        module, (own,), dynamic_shapes=(dynamic,) if own else None, strict=False
    )


def sizes_of(inputs: Iterable[Any]) -> list[Any]:
    return [n for x in inputs for n in (x.shape if isinstance(x, torch.Tensor) else [x])]


class Guards:
    """What a trace has assumed of its inputs' sizes, as when Python code branches on one."""

    def __init__(self, program: ExportedProgram, count: int) -> None:
        """For the last `count` of its inputs."""
        placeholders = program.graph.find_nodes(op="placeholder")
        sizes = sizes_of(x.meta["val"] for x in placeholders[len(placeholders) - count :])
        symbols = [n for n in sizes if isinstance(n, torch.SymInt)]
        self._fixed = [None if isinstance(n, torch.SymInt) else n for n in sizes]
        self._shapes = symbols[0].node.shape_env if symbols else None
        self._code = self._shapes and self._shapes.produce_guards_expression(
            symbols, guards=self._shapes.get_pruned_guards(symbols), ignore_static=False
        )

    def admit(self, inputs: Sequence[Any]) -> bool:
        pairs = list(zip(self._fixed, sizes_of(inputs), strict=True))
        if any(fixed not in (None, n) for fixed, n in pairs):
            return False
        values = [n for fixed, n in pairs if fixed is None]
        return not (self._shapes and self._code) or bool(
            self._shapes.evaluate_guards_expression(self._code, values)
        )
