"""Makes the name `onnxruntime` mean the look-alike."""

import importlib
import logging
import sys
from pathlib import Path

log = logging.getLogger("gpurt")

_FOLDER = Path(__file__).with_name("_redirect")


def install() -> None:
    """Later imports of onnxruntime get the look-alike, whether or not the real one is installed.

    It works through `sys.path`, so the workers of multiprocessing get the look-alike too.
    """
    sys.path[:] = [str(_FOLDER), *(entry for entry in sys.path if entry != str(_FOLDER))]
    imported = sys.modules.get("onnxruntime")
    if imported and not Path(imported.__file__ or "").is_relative_to(_FOLDER):
        log.warning(
            "onnxruntime is imported already, and the modules that have it keep running on it; "
            "call install() before importing them"
        )
        for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
            del sys.modules[name]
    importlib.import_module("onnxruntime")
