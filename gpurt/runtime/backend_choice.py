"""Checks a session's `backends`, `placement` and `layout`, and opens the backends they name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpurt.backends import registry
from gpurt.backends.base import Backend, BackendOptions
from gpurt.errors import InputError
from gpurt.ir.codecs import NCHW, NHWC, Codec
from gpurt.ops.custom import backends_of_kernels
from gpurt.ops.program import Program
from gpurt.runtime.feeds import suggestion
from gpurt.runtime.node_keys import check_keys, inherited_keys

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
    check_keys("placement", program, placement)
    placement = {
        name: placement[key] for name, key in inherited_keys(program, placement)
    } | placement
    listed = list(backends or _defaults(program))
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


def _defaults(program: Program) -> list[str]:
    """A user's kernel in another API's language brings that API, or numpy would stand in for it."""
    listed = registry.default_backends()
    for name in backends_of_kernels(program.sources()):
        api = name.partition(":")[0]
        if all(x.partition(":")[0] != api for x in listed) and not registry.absence(api):
            listed = [*listed[:-1], name, listed[-1]]
    return listed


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
