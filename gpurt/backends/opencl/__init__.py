"""OpenCL, through pyopencl."""

import os

# gpurt has its own cache. pyopencl's is a database, which fails in a read-only or full home.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
# PoCL 7 otherwise repeats a load from shared memory after later barriers, instead of keeping it.
os.environ.setdefault("POCL_PREGION_VALUE_REMAT", "0")
