"""Tells the user when the default choice of backends leaves an op to numpy."""

import logging
from collections import defaultdict

from gpurt.backends.base import Backend
from gpurt.compiler.plan import Plan

log = logging.getLogger("gpurt")

_NODES_SHOWN = 3


class FallbackLog:
    """Warns once for each reason, however many plans have it."""

    def __init__(self, preferred: Backend) -> None:
        self._preferred = preferred
        self._told: set[str] = set()

    def __call__(self, plan: Plan) -> None:
        names = defaultdict(list)
        for node in plan.graph.nodes:
            reason = self._preferred.refusal(node) if node.backend == "cpu" else None
            if reason and reason not in self._told:
                names[reason].append(f"{node.sources[0].op_type} {node.name!r}")
        for reason, nodes in names.items():
            self._told.add(reason)
            more = f" and {len(nodes) - _NODES_SHOWN} more" if len(nodes) > _NODES_SHOWN else ""
            listed = ", ".join(nodes[:_NODES_SHOWN]) + more
            log.warning("numpy runs %s, not %s: %s", listed, self._preferred.name, reason)
