"""Lowerings for NVIDIA's tensor cores, by the architecture that brought each instruction."""

from gpurt.discovery import import_modules_of

import_modules_of(__name__)
