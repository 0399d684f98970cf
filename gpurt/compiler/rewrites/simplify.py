"""Rewrites that do not depend on the backend."""

from gpurt.compiler.rewrites.compose_views import compose_views
from gpurt.compiler.rewrites.find_attention import find_attention, share_key_heads
from gpurt.compiler.rewrites.find_kv_append import find_kv_appends
from gpurt.compiler.rewrites.find_norms import find_norm
from gpurt.compiler.rewrites.find_softmax import find_softmax
from gpurt.compiler.rewrites.finish_phases import finish_phases
from gpurt.compiler.rewrites.fold_batch_norm import fold_batch_norm
from gpurt.compiler.rewrites.fold_pad import fold_pad
from gpurt.compiler.rewrites.fuse_linear import fuse_gate, fuse_norms
from gpurt.compiler.rewrites.group_norm import find_group_norm
from gpurt.compiler.rewrites.matcher import rewrite
from gpurt.compiler.rewrites.pointwise_convs import convolve_before_averaging, join_summed_convs
from gpurt.compiler.rewrites.projections import merge_projections, project_before_viewing
from gpurt.compiler.rewrites.redundancy import drop_redundancy
from gpurt.compiler.rewrites.tied_embeddings import tie_embeddings
from gpurt.ir.graph import Graph
from gpurt.ops.builder import Constants


def simplify(graph: Graph, constants: Constants) -> Graph:
    """Each sweep sees what the ones before it made."""
    graph = drop_redundancy(graph, constants)
    graph = rewrite(graph, [finish_phases], constants)
    graph = rewrite(graph, [fold_batch_norm, find_norm, find_softmax], constants)
    graph = rewrite(graph, [find_attention, find_group_norm, fold_pad], constants)
    graph = rewrite(graph, [convolve_before_averaging, join_summed_convs], constants)
    graph = merge_projections(graph, constants)
    graph = rewrite(graph, [project_before_viewing], constants)
    graph = fuse_norms(rewrite(tie_embeddings(graph, constants), [fuse_gate], constants))
    graph = rewrite(graph, [compose_views], constants)
    graph = drop_redundancy(graph, constants)
    return find_kv_appends(rewrite(graph, [share_key_heads], constants), constants)
