"""One message for all the operators that a frontend lacks, so that users learn of them at once."""

from collections import defaultdict
from collections.abc import Iterable

from gpurt.errors import UnsupportedError
from gpurt.ir.graph import Source

_NAMES_SHOWN = 5


def refuse_unknown_operators(nodes: Iterable[Source]) -> None:
    unknown = defaultdict(list)
    for name, op_type in nodes:
        unknown[op_type].append(name)
    if unknown:
        lines = "".join(
            f"\n  {op_type}: {', '.join(map(repr, names[:_NAMES_SHOWN]))}"
            + (f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else "")
            for op_type, names in unknown.items()
        )
        raise UnsupportedError(
            f"these operators are not supported; export the model without them:{lines}"
        )
