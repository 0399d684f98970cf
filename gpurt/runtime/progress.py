"""Progress bars for long work, shown only on a terminal."""

import sys
import threading
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.progress import Progress

_lock = threading.Lock()
_display: "Progress | None" = None  # a terminal can have only one, so all bars share it


def show_progress(
    items: Iterable[Any], total: int, label: str = "Compiling kernels"
) -> Iterable[Any]:
    if total < 2 or sys.stderr is None or not sys.stderr.isatty():
        return items
    return _tracked(items, total, label)


def _tracked(items: Iterable[Any], total: int, label: str) -> Iterator[Any]:
    from rich.console import Console
    from rich.progress import Progress

    global _display
    with _lock:
        display = _display = _display or Progress(
            console=Console(stderr=True, markup=False, emoji=False, highlight=False),
            transient=True,
            redirect_stdout=False,
        )
        bar = display.add_task(label, total=total)
        display.start()
    try:
        for item in items:
            yield item
            display.advance(bar)
    finally:
        with _lock:
            display.remove_task(bar)
            if not display.tasks:
                _display = None
                display.stop()
