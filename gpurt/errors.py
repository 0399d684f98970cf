"""Every error that gpurt raises on purpose, and how a message shows a file's text."""

import re

# Control characters, line breaks, overrides of the writing direction, and lone surrogates.
_STEERING = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """With control characters spelled out, so that none can steer a terminal."""
    return _STEERING.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.expandtabs().split("\n")))


class Error(Exception):
    """Base of gpurt's errors. The message says what is wrong and what to do about it."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())


class ModelError(Error):
    """The model is missing, damaged or contradicts itself."""


class UnsupportedError(Error):
    """The model is valid, but gpurt or the chosen backends cannot run it."""


class InputError(Error):
    """An input or an option does not fit the model."""


class DeviceError(Error):
    """A device is missing, out of memory, or failed to compile or run a kernel."""
