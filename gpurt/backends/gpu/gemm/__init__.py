"""Conv and MatMul as GEMMs: the problem, the tile and the chooser, and the kernels of every API."""

from gpurt.discovery import import_modules_of

import_modules_of(__name__)
