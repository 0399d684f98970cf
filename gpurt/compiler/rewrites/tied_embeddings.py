"""Lets a decoder's last product read its embedding's table, so that the device has one copy."""

from gpurt.compiler.rewrites.matcher import Match, Matcher, rewrite
from gpurt.ir.graph import Graph, Node, memory_of
from gpurt.ir.types import is_float
from gpurt.ops.builder import Constants
from gpurt.ops.indexing import Gather
from gpurt.ops.linear import Linear
from gpurt.ops.matmul import MatMul


def tie_embeddings(graph: Graph, constants: Constants) -> Graph:
    gathered = (node.inputs[0].value for node in graph.nodes if isinstance(node.op, Gather))
    tables = {memory_of(x) for x in gathered if x is not None and x.flags.c_contiguous}

    def tie_embedding(gemm: Node, matcher: Matcher) -> Match | None:
        if not isinstance(gemm.op, MatMul):
            return None
        x, w = gemm.inputs
        if w.value is None or w.rank != 2 or not is_float(w.dtype) or not w.size:
            return None
        if w.shape[0] % 8 or not w.value.T.flags.c_contiguous or memory_of(w.value.T) not in tables:
            return None
        return [gemm], lambda b: b.apply(Linear(tied=True), x, b.transpose(w, (1, 0)))

    return rewrite(graph, [tie_embedding], constants) if tables else graph
