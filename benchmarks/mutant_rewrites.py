"""Tries one mutant of a rewrite, on generated models."""

import contextlib
import importlib
import itertools
import logging
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gpurt
from benchmarks.mutations import Mutant
from gpurt.compiler.rewrites import simplify

REWRITES = Path(simplify.__file__).parent
_HANG_SECONDS = 20  # of CPU time, for one model
_MODELS = 60
_PATTERNS = {  # on which a file's rules fire, or nearly do
    "compose_views.py": ("projections", "attention"),
    "find_attention.py": ("attention",),
    "find_norms.py": ("norm",),
    "find_softmax.py": ("softmax",),
    "finish_phases.py": ("upsampling",),
    "fold_batch_norm.py": ("batch_norm",),
    "fold_pad.py": ("padding",),
    "group_norm.py": ("group_norm",),
    "pointwise_convs.py": ("averaging", "summed_convs"),
    "projections.py": ("projections",),
}


def _models_for(file: str) -> list[tuple[Any, dict[str, np.ndarray]]]:
    from tests.compiler.test_fuse_linear import MLP, NORMS, WIDTH, model_of
    from tests.differential.models import generate, pattern_of

    if file == "fuse_linear.py":
        token = {"x": np.random.default_rng(0).standard_normal((1, 1, WIDTH), np.float32)}
        return [(model_of(MLP, "y", norm=x), token) for x in NORMS]
    names = _PATTERNS.get(file)
    seeds = (x for x in itertools.count() if not names or pattern_of(x).__name__ in names)
    return list(map(generate, itertools.islice(seeds, _MODELS)))


def _plant(mutant: Mutant) -> None:
    module = importlib.import_module(f"{simplify.__package__}.{Path(mutant.file).stem}")
    exec(mutant.applied(Path(module.__file__).read_text()), vars(module))
    for user in [x for name, x in sys.modules.items() if name.startswith("gpurt.compiler.")]:
        for key, value in vars(user).copy().items():
            if getattr(value, "__module__", None) == module.__name__:
                setattr(user, key, getattr(module, getattr(value, "__name__", key), value))


def _outputs_of(model: Any, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    return list(gpurt.Session(model, ["cpu"]).run(feeds).values())


def of_rewrite(mutant: Mutant, blame: Callable[[str], None]) -> str:
    """One that changes no model's outputs leaves nothing to find.

    `validate` does not get the values on which it changed them, and must find its own.
    """
    logging.getLogger("gpurt").setLevel(logging.ERROR)
    models = _models_for(mutant.file)
    sound, status = [_outputs_of(*pair) for pair in models], "unchanged"
    _plant(mutant)
    for (model, feeds), expected in zip(models, sound, strict=True):
        signal.setitimer(signal.ITIMER_PROF, _HANG_SECONDS)
        try:
            actual = _outputs_of(model, feeds)
        except Exception:  # the compiler itself stops, which is no wrong answer
            status = "invalid" if status == "unchanged" else status
            continue
        if not all(map(_are_alike, actual, expected)):
            status = "survived"
            with contextlib.suppress(gpurt.InputError):  # a generated index is out of range
                for rewrite in gpurt.validate(model, backends=["cpu"]).rewrites:
                    if not rewrite.ok:
                        blame(rewrite.name)
                        return "killed"
    return status


def _are_alike(a: np.ndarray, b: np.ndarray) -> bool:
    """A rule that no longer fires changes the rounding, and what overflows."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    tame = (np.abs(a) < 1e4) & (np.abs(b) < 1e4)
    return bool(np.all(np.abs(a[tame] - b[tame]) <= 0.02 * np.abs(b[tame]).max(initial=0) + 1e-6))
