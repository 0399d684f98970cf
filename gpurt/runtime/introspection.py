"""What the tools ask of a session beyond its public face."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpurt.backends.base import Precision
from gpurt.runtime.feeds import checked_feeds
from gpurt.runtime.loaded_plan import LoadedPlan
from gpurt.runtime.session import Session
from gpurt.runtime.state import Stored


def host_feeds(session: Session, inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    feeds = checked_feeds(session._program, inputs, session._state.slots)
    return {name: x if isinstance(x, np.ndarray) else x.get() for name, x in feeds.items()}


def held_state(session: Session) -> dict[str, np.ndarray]:
    """What earlier runs left in the state, as inputs."""
    slots = session._state.slots.items()
    return {n: Stored(x, x.info.dtype, x.shape).get() for n, x in slots if x.shape is not None}


def loaded_plans(session: Session, feeds: Mapping[str, Any]) -> list[LoadedPlan]:
    """Those that a run goes through. Control flow and shapes that depend on data make several."""
    plans = []

    def execute(loaded: LoadedPlan, values: Mapping[str, Any]) -> dict[str, Any]:
        plans.append(loaded)
        return loaded.run(values)

    session._run(feeds, execute)
    return plans


def precision_of(session: Session) -> Precision:
    return next(iter(session._open_runner().compiler.backends.values())).options.precision
