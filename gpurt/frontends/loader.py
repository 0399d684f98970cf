"""Tells a model's format by its content, and hands it to its frontend."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Union

from gpurt.errors import ModelError
from gpurt.frontends.hub import local_path
from gpurt.frontends.other_formats import HEAD_BYTES, refuse_other_formats
from gpurt.frontends.tflite import nnpackage
from gpurt.frontends.tflite.files import is_tflite_family, open_model
from gpurt.ir.graph import Graph
from gpurt.ir.verifier import verify
from gpurt.ops.program import Program, program_of

if TYPE_CHECKING:
    import onnx

Model = Union[str, os.PathLike[str], bytes, "onnx.ModelProto", Graph, Program]


def load_program(model: Model) -> Program:
    if isinstance(model, Program):
        return model
    if isinstance(model, Graph):
        verify(model)
        return program_of(model)
    if isinstance(model, str | os.PathLike):
        path = local_path(model)
        return _from_content(read_path(path), path)
    if isinstance(model, bytes | bytearray | memoryview):
        refuse_other_formats(bytes(model[:HEAD_BYTES]), "the model")
        return _from_content(bytes(model), None)

    import onnx

    from gpurt.frontends.onnx.importer import import_model

    if isinstance(model, onnx.ModelProto):
        return import_model(model, None)
    raise ModelError(
        f"a model is a path, bytes, an onnx.ModelProto or a gpurt.Graph, "
        f"got a {type(model).__name__}"
    )


def read_path(path: Path) -> bytes:
    """A file's content, or that of the model in an nnpackage's folder."""
    try:
        if path.is_dir():
            return nnpackage.model_in_folder(path)
        with path.open("rb") as file:
            refuse_other_formats(file.peek(HEAD_BYTES)[:HEAD_BYTES], str(path))
            return file.read()
    except OSError as error:
        raise ModelError(
            f"cannot read the model {error.filename or path}: {error.strerror}; check the path"
        ) from None


def _from_content(content: bytes, path: Path | None) -> Program:
    name = str(path or "the model")
    if is_tflite_family(content):
        from gpurt.frontends.tflite.importer import import_subgraph

        return import_subgraph(open_model(content, name)).program

    from gpurt.frontends.onnx.importer import import_model, parse_model

    return import_model(parse_model(content, name), path and path.parent)
