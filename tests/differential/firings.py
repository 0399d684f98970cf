"""Counts how often each rewrite fires."""

import contextlib
from collections import Counter
from unittest import mock

from gpurt.compiler.rewrites import fuse, matcher, projections, simplify
from gpurt.frontends.onnx import importer


@contextlib.contextmanager
def counted_firings():
    """A rule that was tried and never fired has a count of 0."""
    counts = Counter()

    def spy(module, name, count):
        original = getattr(module, name)

        def spying(*arguments):
            result = original(*arguments)
            counts.update(count(result, *arguments))
            return result

        return mock.patch.object(module, name, spying)

    def dropped(after, before, _):
        return {"drop_redundancy": int(list(after.nodes) != list(before.nodes))}

    with (
        spy(simplify, "rewrite", lambda _, graph, rules, __: {x.__name__: 0 for x in rules}),
        spy(
            matcher, "_replacement", lambda _, nodes, build, __: [build.__qualname__.split(".")[0]]
        ),
        spy(simplify, "drop_redundancy", dropped),
        spy(projections, "_merged", lambda *_: ["merge_projections"]),
        spy(fuse, "_commit", lambda _, group, __: ["epilogue" if group.head else "elementwise"]),
        spy(
            importer,
            "fuse_qdq",
            lambda pairs, *_: [f"qdq {b.op_type}" for a, b in pairs if a is not b],
        ),
    ):
        yield counts
