"""Names from a model are untrusted text."""

from collections.abc import Container, Iterable, Sequence

from gpurt.errors import printable


def shortened(name: str, width: int = 60) -> str:
    """Converters join the names of all that they fused, to hundreds of characters."""
    return name if len(name) <= width else f"{name[: width - 3]}..."


def listed(names: Sequence[str], most: int = 6) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(shortened, names[:most])) + rest


def aligned(header: Sequence[str], rows: Iterable[Sequence[str]], numeric: Container[int]) -> str:
    """A plain table. The columns in `numeric` are set to the right."""
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if column in numeric else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )
