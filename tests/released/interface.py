"""Lists the public interface as facts, one a line. It must run under the release too."""

import contextlib
import enum
import importlib
import inspect
import io
import json
import re
import types

import numpy as np
import onnx
import typer

import gpurt
from gpurt.cli.app import app
from gpurt.cli.main import main
from gpurt.compat import onnxruntime
from tests.released.scenarios import feeds_of, network
from tests.support import onnx_model

_MODULES = ("gpurt", "gpurt.compat.onnxruntime", "gpurt.compat.litert", "gpurt.compat.onnx_backend")
_PROTOCOLS = ("__call__", "__enter__", "__exit__", "__bool__", "__getitem__", "__len__")


def names():
    for module in map(importlib.import_module, _MODULES):
        for name in module.__all__:
            yield from _described(f"{module.__name__}.{name}", getattr(module, name))


def _is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("gpurt")


def _described(path, value):
    yield f"{path} exists"
    if isinstance(value, enum.Enum):
        yield f"{path} is {value.value!r}"
    elif isinstance(value, type):
        yield from (f"{path} is a {x.__name__}" for x in value.__mro__[1:] if _is_error(x))
        if inspect.isfunction(value.__init__) and _is_ours(value.__init__):
            yield from _parameters(path, value)
        members = {name for x in value.__mro__ if _is_ours(x) for name in vars(x)}
        for name in sorted(members):
            if not name.startswith("_") or name in _PROTOCOLS:
                yield from _described(f"{path}.{name}", getattr(value, name))
    elif inspect.isroutine(value) and _is_ours(value):
        yield from _parameters(path, value)


def _is_error(kind):
    return issubclass(kind, Exception)


def _parameters(path, function):
    for position, x in enumerate(inspect.signature(function).parameters.values()):
        if x.name == "self":
            continue
        if x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD):
            yield f"{path} takes any {'keywords' if x.kind is x.VAR_KEYWORD else 'count'}"
            continue
        if x.kind is not x.KEYWORD_ONLY:
            yield f"{path} takes {x.name} at {position}"
        if x.default is x.empty:
            yield f"{path} requires {x.name}"
        else:
            yield f"{path} takes {x.name}={re.sub(' at 0x[0-9a-f]+', '', repr(x.default))}"


def attributes():
    """Of the objects that the functions return."""
    model = network()
    feeds, seen = feeds_of(model), []
    wrong = {"y": np.ones((1, 10), np.float32)}
    validation = gpurt.validate(model, feeds, expect=wrong, backends=["cpu"])
    profile, b = gpurt.profile(model, feeds, backends=["cpu"]), gpurt.GraphBuilder()
    session = gpurt.Session(model, ["cpu"])
    session.run(feeds, observer=types.SimpleNamespace(step_started=seen.append, step_ended=id))
    look_alike = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    found = {
        "device": gpurt.devices()[-1],
        "session": session,
        "session.inputs[0]": session.inputs[0],
        "validation": validation,
        "validation.steps[0]": validation.steps[0],
        "validation.outputs[0]": validation.outputs[0],
        "validation.outputs[0].fault": validation.outputs[0].fault,
        "profile": profile,
        "profile.steps[0]": profile.steps[0],
        "profile.devices['cpu']": profile.devices["cpu"],
        "onnxruntime's input": look_alike.get_inputs()[0],
        "onnxruntime's metadata": look_alike.get_modelmeta(),
        "onnxruntime's options": onnxruntime.SessionOptions(),
        "onnxruntime's run options": onnxruntime.RunOptions(),
    }
    for path, value in found.items():
        yield from (f"{path} has {name}" for name in dir(value) if not name.startswith("_"))
    # These have internal attributes beside the documented ones.
    for path, value, documented in (
        ("an observer's step", seen[0], ("name", "op", "backend")),
        ("an observer's backend", seen[0].backend, ("name",)),
        ("a builder's tensor", b.input("x", (1,)), ("dtype", "shape")),
    ):
        yield from (f"{path} has {name}" for name in documented if hasattr(value, name))
    yield from _keys("validation.to_dict()", validation.to_dict())
    yield from _keys("profile.to_dict()", profile.to_dict())


def flags():
    _printed("--help")  # registers the commands
    for name, command in typer.main.get_command(app).commands.items():
        for x in command.params:
            is_argument = x.param_type_name == "argument"
            for spelling in ["an argument"] if is_argument else [*x.opts, *x.secondary_opts]:
                path = f"gpurt {name}"
                yield f"{path} {'requires' if x.required else 'takes'} {spelling}"
                if not is_argument:
                    kind = "a switch" if x.is_flag else "repeatable" if x.multiple else "a value"
                    yield f"{path} {spelling} is {kind}, by default {x.default!r}"


def json_keys(folder):
    """And those of the files that the commands write."""
    model, labels, wrong = folder / "network.onnx", folder / "labels.txt", folder / "wrong.npz"
    onnx.save(network(), model)
    onnx.save(onnx_model("(float[4] x) => (float[4] y) { y = Exp(x) }"), folder / "small.onnx")
    labels.write_text("\n".join("abcdefghij"))
    np.savez(wrong, y=np.ones((1, 10), np.float32))
    exports = ["--csv", folder / "rows.csv", "--trace", folder / "trace.json"]
    for command, *arguments in (
        ["run", model, "--labels", labels],
        ["bench", model, "--runs", 1],
        ["inspect", model],
        ["tune", folder / "small.onnx"],
        ["validate", model, "--expect", wrong],
        ["profile", folder / "small.onnx", "--compare", "cpu", *exports],
        ["check", "scan"],
    ):
        printed = _printed(command, *arguments, "--backend", "cpu", "--json")
        yield from _keys(f"gpurt {command} --json", json.loads(printed))
    devices = json.loads(_printed("devices", "--json"))
    devices["unavailable"].clear()  # its keys depend on the machine
    yield from _keys("gpurt devices --json", devices)
    yield from _keys("--trace", json.loads((folder / "trace.json").read_text()))
    header = (folder / "rows.csv").read_text("utf-8-sig").splitlines()[0]
    yield from (f"--csv has {column}" for column in header.split(","))


def _printed(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(list(map(str, arguments)))
    return printed.getvalue()


def _keys(title, value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{title} has {path}.{key}"
            yield from _keys(title, item, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _keys(title, item, f"{path}[]")
    elif value is not None:
        kind = (
            "a bool"
            if isinstance(value, bool)
            else "text"
            if isinstance(value, str)
            else "a number"
        )
        yield f"{title} has {kind} in {path}"


def facts(folder):
    return {*names(), *attributes(), *flags(), *json_keys(folder)}
