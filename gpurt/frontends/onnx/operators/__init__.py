"""How each ONNX operator becomes gpurt's ops, in modules by family."""

from gpurt.discovery import import_modules_of

import_modules_of(__name__)
