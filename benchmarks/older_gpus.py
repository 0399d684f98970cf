"""Makes the CUDA device run an older GPU's plans and kernels, for benchmarks and tests."""

from gpurt.backends import registry
from gpurt.backends.base import BackendOptions

# The shared memory that one workgroup may have, in KiB.
OLDER_GPUS = {"sm_75": 64, "sm_80": 163, "sm_86": 99, "sm_89": 99}


def imitate(name: str) -> None:
    """For every session that is opened from now on. The device's name says so."""
    device = registry.open_backend("cuda", BackendOptions()).device
    device.imitate(int(name.removeprefix("sm_")), OLDER_GPUS[name] << 10)
