"""Tells TFLite, Circle and zipped nnpackage files by their content."""

from gpurt.errors import ModelError
from gpurt.frontends.tflite import nnpackage
from gpurt.frontends.tflite.model import ModelFile


def _is_flatbuffer(content: bytes) -> bool:
    return content[4:8] in (b"TFL3", b"CIR0")


def is_tflite_family(content: bytes) -> bool:
    return _is_flatbuffer(content) or content.startswith(b"PK\3\4")


def open_model(content: bytes, name: str) -> ModelFile:
    from gpurt.frontends.tflite.reader import read_model

    if is_tflite_family(content) and not _is_flatbuffer(content):
        content = nnpackage.model_in_zip(content, name)
    if not _is_flatbuffer(content):
        raise ModelError(f"{name} holds no TFLite or Circle model; download or convert it again")
    return read_model(content, name)
