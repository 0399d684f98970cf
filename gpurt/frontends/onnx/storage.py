"""Where a tensor's data lies: in the tensor, in the model's own file, or in a file beside it."""

import contextlib
import copy
import math
from pathlib import Path

import numpy as np
from onnx import TensorProto, external_data_helper, numpy_helper

from gpurt.frontends.hub import cached_blob
from gpurt.frontends.onnx.inline_data import OWN_FILE, SMALLEST_IN_PLACE
from gpurt.ir import mapped_files
from gpurt.ir.mapped_files import Content, MappedFile
from gpurt.ir.types import DType

_MOST_MAPPED = 64  # each holds file descriptors, and a model may have a file for each tensor


class Storage(contextlib.ExitStack):
    """The files that it maps must not change until it is left."""

    def __init__(self, folder: Path | None, own: Content = b"") -> None:
        super().__init__()
        self.folder, self._own = folder, own
        self._mapped: dict[str, MappedFile] = {}

    def read(self, tensor: TensorProto, plain: DType | None) -> np.ndarray:
        """With the `plain` type in which its elements are stored, it may be a view of a file."""
        if (location := location_of(tensor)) is None:
            return numpy_helper.to_array(tensor)
        place, count = external_data_helper.ExternalDataInfo(tensor), math.prod(tensor.dims)
        start, nbytes = place.offset or 0, 0 if plain is None else count * plain.itemsize
        if nbytes >= SMALLEST_IN_PLACE and nbytes == place.length:
            content = self._own if location == OWN_FILE else self._map(location)
            if content is not None and 0 <= start <= len(content) - nbytes:
                return np.frombuffer(content, plain, count, start).reshape(tensor.dims)
        if location != OWN_FILE:
            return self._through_onnx(tensor, location)
        data = self._own[start : start + (place.length or 0)]
        whole = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
        return numpy_helper.to_array(whole)

    def _map(self, location: str) -> MappedFile | None:
        if location not in self._mapped and len(self._mapped) < _MOST_MAPPED:
            first_byte = TensorProto(dims=[1], data_type=TensorProto.UINT8, raw_data=b"\0")
            external_data_helper.set_external_data(first_byte, location, 0, 1)
            first_byte.ClearField("raw_data")
            self._through_onnx(first_byte, location)  # which refuses a path that leaves the folder
            assert self.folder is not None
            path = self.folder / location
            if path.stat().st_size >= mapped_files.SMALLEST_MAPPED:
                with contextlib.suppress(OSError), path.open("rb") as file:
                    self._mapped[location] = MappedFile(file)
                    self.enter_context(mapped_files.unchanged([self._mapped[location]]))
        return self._mapped.get(location)

    def _through_onnx(self, tensor: TensorProto, location: str) -> np.ndarray:
        """onnx follows no link to external data, so one of the hub's cache is resolved for it."""
        folder, tensor = self.folder, copy.deepcopy(tensor)
        if folder and (blob := cached_blob(folder, location)):
            folder = blob.parent
            for entry in tensor.external_data:
                entry.value = blob.name if entry.key == "location" else entry.value
        return numpy_helper.to_array(tensor, str(folder))


def location_of(tensor: TensorProto) -> str | None:
    """None if the tensor holds its data itself."""
    if not external_data_helper.uses_external_data(tensor):
        return None
    return str({entry.key: entry.value for entry in tensor.external_data}.get("location", ""))
