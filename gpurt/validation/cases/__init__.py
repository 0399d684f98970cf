"""One case list for each op, in modules named like those of ops/."""

from gpurt.discovery import import_modules_of

import_modules_of(__name__)
