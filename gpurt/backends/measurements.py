"""Measurements that are kept in the cache: a versioned JSON file of entries, by device and key."""

import hashlib
import json
import logging
import re
from collections.abc import Callable
from typing import Any

import filelock

from gpurt.backends.base import Backend
from gpurt.cache import cache_directory, write_atomically

log = logging.getLogger("gpurt")

Entries = dict[str, dict[str, Any]]
_LOCK_SECONDS = 10

# Words in variants' names, and those that stored tunings and the keys of timings have for them.
_STORED_WORDS = {
    "vec4": "quads",
    "cooperative": "matrix units",
    "ping-pong": "in turns",
    "multicast": "in pairs",
}


def device_key(backend: Backend, by_precision: bool = True) -> str:
    """All that a measurement depends on, apart from what was measured."""
    info, precision = backend.info, backend.options.precision if by_precision else None
    api = backend.name.partition(":")[0]
    return ", ".join(filter(None, (api, info.name, info.driver, precision)))


def digest(*facts: object) -> str:
    """The facts' reprs must be the same in every process, but for a function's address."""
    text = re.sub(" at 0x[0-9a-fA-F]+>", ">", repr(facts))
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def stored_name(variant: str) -> str:
    return " ".join(_STORED_WORDS.get(word, word) for word in variant.split(" "))


def current_name(stored: str) -> str:
    for word, old in _STORED_WORDS.items():
        stored = re.sub(rf"\b{old}\b", word, stored)
    return stored


class MeasurementFile:
    """A missing, damaged or foreign file counts as empty, so its entries are measured again."""

    def __init__(
        self, name: str, version: int, is_valid: Callable[[Any], bool], by_precision: bool = True
    ) -> None:
        self.path = cache_directory() / f"{name}-v{version}.json"
        self._version, self._is_valid, self._by_precision = version, is_valid, by_precision
        self._entries = self._read()
        self._unsaved: Entries = {}

    def of(self, backend: Backend) -> dict[str, Any]:
        return self._entries.get(device_key(backend, self._by_precision), {})

    def put(self, backend: Backend, key: str, value: Any) -> None:
        for entries in (self._entries, self._unsaved):
            entries.setdefault(device_key(backend, self._by_precision), {})[key] = value

    def save(self) -> None:
        """Keeps what other processes have saved meanwhile."""
        if not self._unsaved:
            return
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.path.with_suffix(".lock"), _LOCK_SECONDS):
                entries = self._read()
                for device, new in self._unsaved.items():
                    entries.setdefault(device, {}).update(new)
                content = json.dumps({"version": self._version, "devices": entries}, indent=1)
                write_atomically(self.path, content.encode())
        except OSError as error:
            log.warning("Measurements were not saved in %s: %s", self.path, error)
        self._unsaved = {}

    def _read(self) -> Entries:
        try:
            content = json.loads(self.path.read_bytes())
            entries: Entries = content["devices"]
            values = (value for device in entries.values() for value in device.values())
            if content["version"] == self._version and all(map(self._is_valid, values)):
                return entries
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass
        log.info("%s is damaged, and will be measured again", self.path)
        return {}
