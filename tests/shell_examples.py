"""Runs the docs' shell lines in one process, because starting gpurt costs more than most do."""

import contextlib
import runpy
import shlex
import sys
from pathlib import Path

from gpurt.cli.main import main


def status_of(program, *arguments):
    if program == "gpurt":
        return main(arguments)
    assert program == "python", "an example may run gpurt or python"
    is_module = arguments[0] == "-m"
    sys.argv = list(arguments[is_module:])
    try:
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        return end.code
    return 0


if __name__ == "__main__":
    for line in filter(None, sys.argv[1].replace("\\\n", "").splitlines()):
        words = shlex.split(line, comments=True)
        with contextlib.ExitStack() as stack:
            if words[-2] == ">":
                *words, _, name = words
                file = stack.enter_context(Path(name).open("w", encoding="utf-8"))
                stack.enter_context(contextlib.redirect_stdout(file))
            if status_of(*words):
                sys.exit(f"this failed: {line}")
