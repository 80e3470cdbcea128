"""The passes, in their order."""

from __future__ import annotations

from edgec.graph.affine import fold_affine
from edgec.graph.channels import prune_channels
from edgec.graph.half import use_float16
from edgec.graph.model import Graph
from edgec.graph.pads import fold_pads
from edgec.graph.reshapes import sink_reshapes
from edgec.graph.rewriting import Rewriter
from edgec.graph.tables import compose_tables
from edgec.graph.transposes import sink_transposes


def optimize(graph: Graph, fp16: bool = False) -> Graph:
    """A graph with the same ports that costs less. Integer results are the same; float ones differ by rounding."""
    graph = Rewriter(graph).run()
    for rewrite in (sink_transposes, sink_reshapes, compose_tables, fold_affine, fold_pads, prune_channels):
        graph = rewrite(graph)
    return use_float16(graph) if fp16 else graph
