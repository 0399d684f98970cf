"""The entry point: runs a command, and turns any refusal into one message."""

import io
import logging
import sys
from collections.abc import Sequence

import typer

from gpurt.cli.app import app
from gpurt.cli.output import note
from gpurt.discovery import import_modules_of
from gpurt.errors import Error

REFUSED = 2
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status."""
    import_modules_of("gpurt.cli.commands")
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("gpurt: %(message)s"))
    logging.getLogger("gpurt").addHandler(handler)
    try:
        return int(app(arguments or ["--help"], "gpurt", standalone_mode=False) or 0)
    except (typer.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "gpurt"
        note(f"error: {error.format_message()} (see `{command} --help`)")
    except (Error, OSError) as error:
        note(f"error: {error}")
    except MemoryError as error:
        note(f"error: the host is out of memory; try smaller inputs. {error}")
    finally:
        logging.getLogger("gpurt").removeHandler(handler)
    return REFUSED
