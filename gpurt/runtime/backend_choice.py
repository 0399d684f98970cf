"""Checks a session's `backends`, `placement` and `layout`, and opens the backends they name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpurt.backends import registry
from gpurt.backends.base import Backend, BackendOptions
from gpurt.errors import InputError
from gpurt.ir.codecs import NCHW, NHWC, Codec
from gpurt.ops.program import Computation, ControlFlow, Program
from gpurt.runtime.feeds import suggestion

_LAYOUTS = {"NCHW": NCHW, "NHWC": NHWC}


class BackendChoice(NamedTuple):
    """Each device has one name here: the first that the user gave it."""

    backends: dict[str, Backend]
    preference: list[str]
    placement: dict[str, str]


def choose_backends(
    program: Program,
    options: BackendOptions,
    backends: Sequence[str] | None,
    placement: Mapping[str, str] | None,
    layout: Mapping[str, str] | None,
) -> BackendChoice:
    if backends is not None and not _is_list_of_names(backends):
        raise InputError(f"backends must be a list of names, such as ['cuda'], got {backends!r}")
    placement = _names_by_name("placement", placement, {"Softmax": "cpu"})
    _check_placement_keys(program, placement)
    placement = _inherited(program, placement, None) | placement
    listed = list(backends or registry.default_backends())
    names: dict[str, str] = {}
    for name in [*listed, *placement.values()]:
        names.setdefault(_device_of(name), name)
    layouts = _layouts_by_device(_names_by_name("layout", layout, {"opencl": "NCHW"}), names)
    return BackendChoice(
        {
            name: registry.open_backend(name, replace(options, feature_layout=layouts.get(device)))
            for device, name in names.items()
        },
        list(dict.fromkeys(names[_device_of(name)] for name in listed)),
        {key: names[_device_of(name)] for key, name in placement.items()},
    )


def _device_of(name: str) -> str:
    """`cuda` and `cuda:0` are one device."""
    api, _, number = name.partition(":")
    return f"{api}:{number.lstrip('0')}"


def _is_list_of_names(value: object) -> bool:
    if not isinstance(value, Sequence) or isinstance(value, str):
        return False
    return len(value) > 0 and all(isinstance(name, str) for name in value)


def _names_by_name(option: str, value: object, example: dict[str, str]) -> dict[str, str]:
    if value is None:
        return {}
    if isinstance(value, Mapping) and all(isinstance(x, str) for x in [*value, *value.values()]):
        return dict(value)
    raise InputError(f"{option} must be a dict of names, such as {example}, got {value!r}")


def _check_placement_keys(program: Program, placement: Mapping[str, str]) -> None:
    sources = program.sources() if placement else []
    op_types = sorted({source.op_type for source in sources})
    known = dict.fromkeys([*op_types, *(source.name for source in sources)])
    for key in placement:
        if key not in known:
            alike = [name for name in known if name.lower() == key.lower()]
            hint = suggestion(alike[0], alike) if alike else suggestion(key, known)
            raise InputError(
                f"the placement key {key!r} is no op type or node of the model{hint}; "
                f"its op types are {', '.join(op_types)}, "
                "and `gpurt inspect --json` lists its nodes"
            )


def _inherited(program: Program, placement: Mapping[str, str], outer: str | None) -> dict[str, str]:
    """By name, for the nodes inside a placed loop, whose bodies are compiled on their own."""
    found: dict[str, str] = {}
    for statement in program.statements if placement else ():
        own = next((placement[key] for key in statement.source if key in placement), None)
        if outer and not own:
            found[statement.source.name] = outer
        if isinstance(statement, ControlFlow) or (outer and isinstance(statement, Computation)):
            for body in statement.bodies:
                found |= _inherited(body, placement, own or outer)
    return found


def _layouts_by_device(layout: Mapping[str, str], names: Mapping[str, str]) -> dict[str, Codec]:
    layouts: dict[str, Codec] = {}
    for name, wanted in layout.items():
        if _device_of(name) not in names:
            raise InputError(
                f"a layout is given for {name!r}{suggestion(name, names.values())}, "
                f"but the backends in use are {', '.join(names.values())}"
            )
        if wanted not in _LAYOUTS:
            raise InputError(f"the layout of {name} must be NCHW or NHWC, got {wanted!r}")
        if layouts.setdefault(_device_of(name), _LAYOUTS[wanted]).name != wanted:
            raise InputError(f"two layouts are given for {names[_device_of(name)]}; keep one")
    return layouts
