"""Results go to stdout, and remarks to stderr, so that --json stays clean."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpurt.errors import InputError, printable, printable_lines

if TYPE_CHECKING:
    import numpy as np


def note(message: str) -> None:
    print(f"gpurt: {printable_lines(message)}", file=sys.stderr)


def non_finite(outputs: "dict[str, np.ndarray]") -> list[str]:
    import numpy as np

    from gpurt.ir.types import is_float

    floats = (name for name, y in outputs.items() if is_float(y.dtype))
    return [name for name in floats if not np.isfinite(outputs[name]).all()]


def tell_of_non_finite(outputs: Iterable[str], precision: str | None) -> None:
    if names := ", ".join(map(repr, outputs)):
        cure = ", and the --keep-fp32 flags that cure an overflow" * (precision == "fp16")
        note(
            f"there is NaN or infinity in {names}. "
            f"`gpurt validate`, with the same model and options, looks for the cause{cure}"
        )


def save(path: Path, content: bytes) -> None:
    """Writes the whole file or, on an error or Ctrl-C, leaves what was there."""
    from gpurt.cache import write_atomically

    try:
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def print_json(result: dict[str, Any]) -> None:
    """NaN and infinity, which JSON lacks, become null."""
    print(json.dumps(_finite(result), indent=2))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A cell is plain text, or a list of such lines. In a pipe, no row is wrapped."""
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(title, overflow="fold") for title in header), box=None, pad_edge=False)
    for row in rows:
        cells = (cell if isinstance(cell, list) else [cell] for cell in row)
        table.add_row(*("\n".join(printable(str(line)) for line in cell) for cell in cells))
    width = None if sys.stdout.isatty() else 1000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
