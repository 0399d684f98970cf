"""Tells a model's format by its content, and hands it to its frontend."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Union

from gpurt.errors import ModelError
from gpurt.frontends.other_formats import HEAD_BYTES, refuse_other_formats
from gpurt.ir.graph import Graph
from gpurt.ir.verifier import verify
from gpurt.ops.program import Program, program_of

if TYPE_CHECKING:
    import onnx

Model = Union[str, os.PathLike[str], bytes, "onnx.ModelProto", Graph]


def load_program(model: Model) -> Program:
    if isinstance(model, Graph):
        verify(model)
        return program_of(model)
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        try:
            with path.open("rb") as file:
                refuse_other_formats(file.peek(HEAD_BYTES)[:HEAD_BYTES], str(path))
                content = file.read()
        except OSError as error:
            raise ModelError(
                f"cannot read the model {path}: {error.strerror}; check the path"
            ) from None
        return _from_content(content, path)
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


def _from_content(content: bytes, path: Path | None) -> Program:
    from gpurt.frontends.onnx.importer import import_model, parse_model

    return import_model(parse_model(content, str(path or "the model")), path and path.parent)
