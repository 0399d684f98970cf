"""Recognises the files that people mistake for a model, and says what to do about each."""

import re

from gpurt.errors import ModelError

HEAD_BYTES = 256

_EXPORT = "export the model with torch.onnx.export, or `optimum-cli export onnx` for transformers"
_DOWNLOAD = "download or export it again"
_SIGNATURES = {
    rb"\Z": f"is empty; {_DOWNLOAD}",
    rb"version https://git-lfs": "is a Git LFS pointer; fetch the model itself with `git lfs pull`",
    rb"PK\x03\x04.*(\.pkl|/data/|/\.format_version)": f"is a PyTorch file; {_EXPORT}",
    rb"\x80[\x02-\x05]": f"is a PyTorch or other pickle file; {_EXPORT}",
    rb".{4}\0{4}\{\s*\"": f"is a safetensors file, which has weights but no graph; {_EXPORT}",
    rb"GGUF": f"is a GGUF file, which has weights but no graph; {_EXPORT}",
    rb"\x89HDF": "is a Keras file; convert it with tf.lite.TFLiteConverter",
    rb".{4}ORTM": "is in onnxruntime's own format; use the .onnx file that it was made from",
    rb"\x93NUMPY": "is a numpy array; pass it as an input",
    rb"\x1f\x8b\x08": "is compressed with gzip; unpack it",
    rb"(?i)\s*<(!doctype|html)": "is a web page; download the raw file",
}


class FormatError(ModelError):
    """The file is in no format that gpurt reads."""


def refuse_other_formats(head: bytes, name: str) -> None:
    """`head` is the file's first HEAD_BYTES, so that a huge file is refused without being read."""
    # A flatbuffer starts with an offset, which may look like anything, and then says what it is.
    if head[4:8] in (b"TFL3", b"CIR0"):
        return
    for signature, advice in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            raise FormatError(f"{name} {advice}")
