"""onnxruntime's exceptions. Each is one of gpurt's too, so that either may be caught."""

# ruff: noqa: N818

import contextlib
from collections.abc import Iterator

from gpurt.errors import DeviceError, Error, InputError, ModelError, UnsupportedError
from gpurt.frontends.other_formats import FormatError


class Fail(ModelError):
    """A node cannot take what a run gives it."""


class InvalidArgument(InputError):
    """An input, an output's name or an option is wrong."""


class NoSuchFile(ModelError):
    """The model's file is missing."""


class InvalidProtobuf(ModelError):
    """The file is no ONNX model."""


class InvalidGraph(ModelError):
    """The model contradicts itself."""


class NotImplemented(UnsupportedError):
    """The model is valid, and gpurt cannot run it."""


class EPFail(DeviceError):
    """The device is missing or has failed."""


class MissingInput(InvalidArgument, ValueError):
    """onnxruntime raises ValueError for it."""


@contextlib.contextmanager
def as_onnxruntime_raises(is_loading: bool = False) -> Iterator[None]:
    try:
        yield
    except Error as error:
        if type(error).__module__ == __name__:
            raise
        raise _class_for(error, is_loading)(*error.args).with_traceback(
            error.__traceback__
        ) from error.__cause__


def _class_for(error: Error, is_loading: bool) -> type[Error]:
    if isinstance(error, ModelError) and isinstance(error.__context__, FileNotFoundError):
        return NoSuchFile
    classes: dict[type[Error], type[Error]] = {
        FormatError: InvalidProtobuf,
        ModelError: InvalidGraph if is_loading else Fail,
        InputError: InvalidArgument,
        UnsupportedError: NotImplemented,
        DeviceError: EPFail,
    }
    return next((theirs for own, theirs in classes.items() if isinstance(error, own)), Fail)
