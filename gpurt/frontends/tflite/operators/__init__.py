"""The operators, by family. Each module registers its own."""

from gpurt.discovery import import_modules_of

import_modules_of(__name__)
