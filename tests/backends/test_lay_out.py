"""Weights that the device lays out are the very ones that the host would have made."""

import numpy as np
import pytest

from gpurt.backends.base import BackendOptions
from gpurt.backends.gpu.gemm import lay_out
from gpurt.backends.gpu.gemm.operands import columns_as_filters, in_whole_chunks, with_k_last
from gpurt.backends.gpu.lowering import packed
from gpurt.backends.gpu.nvidia.packings import as_image
from gpurt.backends.registry import open_backend
from gpurt.ir.types import FLOAT16
from gpurt.tensor.tensor import ConstantTensor
from tests.support import normal, require_backend

PACKINGS = {
    "cooperative": lambda w: with_k_last(w).root,
    "mma": lambda w: in_whole_chunks(packed(w, columns_as_filters)),
    "wgmma": lambda w: as_image(packed(w, columns_as_filters), 128, 1, 8),
    "wgmma into fp32": lambda w: as_image(packed(w, columns_as_filters), 128, 1, 4),
}


@pytest.mark.parametrize(
    ("packing", "order"), [*((name, "C") for name in PACKINGS), ("wgmma", "F")]
)
def test_the_device_makes_the_hosts_packing(packing, order, monkeypatch):
    monkeypatch.setattr(lay_out, "FEWEST_ON_DEVICE", 1)
    backend = open_backend(require_backend("opencl"), BackendOptions())
    w = ConstantTensor(backend.name, FLOAT16, np.asarray(normal(136, 45), order=order))
    made = PACKINGS[packing](w)
    backend._make_on_device([made])
    assert made.buffer is not None
    np.testing.assert_array_equal(backend.read(made), made.value.astype(FLOAT16))
