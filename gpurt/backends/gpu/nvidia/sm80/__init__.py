"""mma.sync and cp.async: every NVIDIA GPU from Ampere on."""

from gpurt.discovery import import_modules_of

import_modules_of(__name__)
