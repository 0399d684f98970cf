"""The look-alikes have every public name of the real packages, but those that the manual lists."""

import dataclasses
import fnmatch
import inspect
import re
from pathlib import Path

import onnxruntime

from gpurt.compat import litert
from gpurt.compat import onnxruntime as ort
from tests.tflite_support import litert as real_litert

PAGE = (Path(__file__).parents[2] / "docs/guide/moving.md").read_text("utf-8")
LEFT_OUT = re.findall(r"`(.*?)`", re.findall(r"## What is left out(.*?)\n## ", PAGE, re.S)[0])


def members(owner):
    names = {x for x in dir(owner) if not inspect.ismodule(getattr(owner, x, None))}
    if dataclasses.is_dataclass(owner):
        names |= {field.name for field in dataclasses.fields(owner)}
    if hasattr(owner, "__members__"):
        names = set(owner.__members__)
    return {name for name in names if not name.startswith("_")}


def names_of(module, classes):
    own = (f"{name}.{x}" for name in classes for x in members(getattr(module, name)))
    return members(module).union(own)


def test_the_manual_lists_what_is_missing_and_nothing_else():
    present, missing = set(), set()
    for ours, theirs in ((ort, onnxruntime), (litert, real_litert)):
        classes = [name for name in ours.__all__ if inspect.isclass(getattr(ours, name))]
        present |= (own := names_of(ours, classes))
        missing |= names_of(theirs, classes) - own
    assert missing == {name for x in LEFT_OUT for name in fnmatch.filter(missing, x)}
    assert [name for x in LEFT_OUT for name in fnmatch.filter(present, x)] == []


def test_capi_has_all_the_exceptions():
    ours, theirs = (vars(api.capi.onnxruntime_pybind11_state) for api in (ort, onnxruntime))
    errors = {name for name, x in theirs.items() if inspect.isclass(x) and issubclass(x, Exception)}
    assert "InvalidArgument" in errors
    assert errors - ours.keys() == set()


def test_the_interpreter_takes_litert_s_arguments_in_their_order():
    ours, theirs = (
        list(inspect.signature(x.Interpreter).parameters) for x in (litert, real_litert)
    )
    assert ours[: len(theirs)] == theirs
