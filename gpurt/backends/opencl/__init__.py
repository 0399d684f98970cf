"""OpenCL, through pyopencl."""

import os

# gpurt has its own cache. pyopencl's is a database, which fails in a read-only or full home.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
