"""What `import onnxruntime` finds after `gpurt.compat.onnxruntime.install()`."""

import pkgutil
import sys
from pathlib import Path

from gpurt.compat.onnxruntime import *  # noqa: F403
from gpurt.compat.onnxruntime import __version__ as __version__
from gpurt.compat.onnxruntime import capi

# The tools, such as onnxruntime.quantization, come from the real package if there is one.
_own = Path(__file__).parent
__path__ = [*pkgutil.extend_path([str(_own)], __name__), str(_own.with_name("without_tools"))]

sys.modules[f"{__name__}.capi"] = capi
sys.modules.update({f"{__name__}.capi.{name}": getattr(capi, name) for name in capi.__all__})
