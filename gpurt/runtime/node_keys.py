"""Options name a model's nodes by keys: each is an op type or a node's name."""

from collections.abc import Collection, Iterator

from gpurt.errors import InputError
from gpurt.ops.program import Computation, ControlFlow, Program
from gpurt.runtime.feeds import suggestion


def check_keys(option: str, program: Program, keys: Collection[str]) -> None:
    sources = program.sources() if keys else []
    op_types = sorted({source.op_type for source in sources})
    known = dict.fromkeys([*op_types, *(source.name for source in sources)])
    for key in keys:
        if key not in known:
            alike = [name for name in known if name.lower() == key.lower()]
            hint = suggestion(alike[0], alike) if alike else suggestion(key, known)
            raise InputError(
                f"the {option} key {key!r} is no op type or node of the model{hint}; "
                f"its op types are {', '.join(op_types)}, "
                "and `gpurt inspect --json` lists its nodes"
            )


def inherited_keys(
    program: Program, keys: Collection[str], outer: str | None = None
) -> Iterator[tuple[str, str]]:
    """Each node's name inside a keyed loop, whose body is compiled on its own, and that key."""
    for statement in program.statements if keys else ():
        own = next((key for key in statement.source if key in keys), None)
        if outer and not own:
            yield statement.source.name, outer
        if isinstance(statement, Computation | ControlFlow):
            for body in statement.bodies:
                yield from inherited_keys(body, keys, own or outer)
