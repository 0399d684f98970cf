"""Runs a script or a module as Python would, with gpurt in the place of onnxruntime."""

import argparse
import runpy
import sys
from pathlib import Path

from gpurt.compat.onnxruntime import install


def main() -> None:
    parser = argparse.ArgumentParser("python -m gpurt.compat.onnxruntime", description=__doc__)
    parser.add_argument("-m", dest="is_module", action="store_true", help="it names a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the script, and its arguments")
    options = parser.parse_args()
    if not options.command:
        parser.error("name the script to run")
    sys.argv, script = options.command, Path(options.command[0])
    if not options.is_module and not script.is_file():
        parser.error(f"there is no file {sys.argv[0]!r}")
    own = [] if sys.flags.safe_path else [sys.path.pop(0)]
    install()
    if options.is_module:
        sys.path[:0] = own
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.path[:0] = [str(script.resolve().parent)] if own else []
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
