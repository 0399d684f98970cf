"""wgmma, TMA and clusters: Hopper."""

from gpurt.discovery import import_modules_of

import_modules_of(__name__)
