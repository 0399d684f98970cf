"""The numpy reference, in modules named like those of ops/. It shares nothing with the kernels."""

from gpurt.discovery import import_modules_of

import_modules_of(__name__)
