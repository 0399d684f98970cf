"""Tells a model's format by its content, and hands it to its frontend."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Union, cast

from gpurt.errors import ModelError
from gpurt.frontends.hub import local_path
from gpurt.frontends.other_formats import HEAD_BYTES, refuse_other_formats
from gpurt.frontends.tflite import nnpackage
from gpurt.frontends.tflite.files import is_tflite_family, open_model
from gpurt.frontends.torch import is_module
from gpurt.ir.graph import Graph
from gpurt.ir.mapped_files import Content, content_of, file_of, unchanged, unmapped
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
        return _from_content(_open_path(path), path)
    if isinstance(model, bytes | bytearray | memoryview):
        refuse_other_formats(bytes(model[:HEAD_BYTES]), "the model")
        return _from_content(bytes(model), None)

    import onnx

    from gpurt.frontends.onnx.importer import import_model

    if isinstance(model, onnx.ModelProto):
        return import_model(model, None)
    if is_module(model):
        raise ModelError(
            f"a {type(model).__name__} is a PyTorch module; run it with "
            'torch.compile(module, backend="gpurt") or '
            "gpurt.compat.torch.compile(module, example_inputs)"
        )
    raise ModelError(
        f"a model is a path, bytes, an onnx.ModelProto or a gpurt.Graph, "
        f"got a {type(model).__name__}"
    )


def read_path(path: Path) -> bytes:
    """A file's content, or that of the model in an nnpackage's folder."""
    content = _open_path(path)
    with unchanged([file_of(content)]):
        return content[:]


def _open_path(path: Path) -> Content:
    try:
        if path.is_dir():
            return nnpackage.model_in_folder(path)
        with path.open("rb") as file:
            refuse_other_formats(file.peek(HEAD_BYTES)[:HEAD_BYTES], str(path))
            return content_of(file)
    except OSError as error:
        raise ModelError(
            f"cannot read the model {error.filename or path}: {error.strerror}; check the path"
        ) from None


def _from_content(content: Content, path: Path | None) -> Program:
    with unchanged([file_of(content)]):
        program = _imported(content, path)
    defaults = {name: unmapped(x) for name, x in program.defaults.items()}  # runs read these
    return replace(program, defaults=defaults)


def _imported(content: Content, path: Path | None) -> Program:
    name = str(path or "the model")
    if is_tflite_family(head := content[:HEAD_BYTES]):
        from gpurt.frontends.tflite.importer import import_subgraph

        # The flatbuffer's reader only indexes and slices, which a mapped file does as bytes do.
        whole = content[:] if head.startswith(b"PK") else cast(bytes, content)
        return import_subgraph(open_model(whole, name)).program

    from gpurt.frontends.onnx.importer import import_model, parse_model
    from gpurt.frontends.onnx.storage import Storage

    with Storage(path and path.parent, content) as storage:
        return import_model(parse_model(content, name), storage)
