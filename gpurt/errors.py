"""Every error that gpurt raises on purpose."""


class Error(Exception):
    """Base of gpurt's errors. The message says what is wrong and what to do about it."""


class ModelError(Error):
    """The model is missing, damaged or contradicts itself."""


class UnsupportedError(Error):
    """The model is valid, but gpurt or the chosen backends cannot run it."""


class InputError(Error):
    """An input or an option does not fit the model."""


class DeviceError(Error):
    """A device is missing, out of memory, or failed to compile or run a kernel."""
