"""Draws what `inspection.describe` gives, in Graphviz's language."""

import itertools
from collections.abc import Mapping
from typing import Any

from gpurt.ir.types import format_shape

_COLOURS = ("#b3e2cd", "#fdcdac", "#cbd5e8", "#f4cae4", "#e6f5c9", "#fff2ae", "#f1e2cc")
_LONGEST_LINE = 200  # characters; Graphviz refuses very long strings


def to_dot(description: Mapping[str, Any]) -> str:
    """A box for each step, coloured by its backend. Permutes are dashed."""
    colours = dict(zip(description["backends"], itertools.cycle(_COLOURS), strict=False))
    lines = ["digraph plan {", '  node [shape=box, fontname="sans-serif"];']
    for number, step in enumerate(description["steps"]):
        outputs = [f"{format_shape(y['shape'])} {y['layout']}" for y in step["outputs"]]
        label = _quoted(step["name"], f"{step['op']} on {step['backend']}", *outputs)
        style = "filled,dashed" if step["op"] == "permute" else "filled"
        colour = colours[step["backend"]]
        lines.append(f'  s{number} [label={label}, style="{style}", fillcolor="{colour}"];')
        lines += [f"  s{earlier} -> s{number};" for earlier in step["after"]]
    return "\n".join([*lines, "}", ""])


def _quoted(*lines: str) -> str:
    """Graphviz reads backslashes and HTML entities even in a quoted label."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    shown = ("".join(c if c.isprintable() else " " for c in x[:_LONGEST_LINE]) for x in lines)
    return '"' + "\\n".join(line.translate(escapes) for line in shown) + '"'
