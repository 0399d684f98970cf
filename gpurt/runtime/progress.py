"""A progress bar for compiling, shown only on a terminal."""

import sys
from collections.abc import Iterable
from typing import Any


def show_progress(
    builds: Iterable[Any], total: int, label: str = "Compiling kernels"
) -> Iterable[Any]:
    if total < 2 or sys.stderr is None or not sys.stderr.isatty():
        return builds
    from rich.console import Console
    from rich.progress import track

    return track(builds, label, total, console=Console(stderr=True), transient=True)
