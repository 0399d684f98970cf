"""Finds the modules of a package, so that adding an op means adding files and editing no list."""

import importlib
import pkgutil


def import_modules_of(package: str) -> None:
    """Import every module of `package`, for the registrations that they make."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        importlib.import_module(f"{package}.{module.name}")
