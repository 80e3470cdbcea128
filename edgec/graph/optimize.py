"""The passes, in their order."""

from __future__ import annotations

import numpy as np

from edgec.graph.affine import FoldAffine
from edgec.graph.channels import PruneChannels
from edgec.graph.cheaper import CheapenArithmetic
from edgec.graph.control import map_graphs
from edgec.graph.half import use_float16
from edgec.graph.model import Graph
from edgec.graph.packed_weights import KeepPacked, ShareTables
from edgec.graph.pads import FoldPads
from edgec.graph.reshapes import SinkReshapes
from edgec.graph.rewriting import Rewriter
from edgec.graph.tables import ComposeTables
from edgec.graph.tied import ShareFloatTables
from edgec.graph.transposes import SinkTransposes


def optimize(graph: Graph, fp16: bool = False, lanes: int = 1, quantize_activations: bool = False) -> Graph:
    """A graph with the same ports that costs less. Integer results are the same; float ones differ by rounding.

    `lanes` is how many channels' sums the target's kernels compute for the price of one.
    """
    return map_graphs(graph, lambda each: _optimized(each, fp16, lanes, quantize_activations))


def _optimized(graph: Graph, fp16: bool, lanes: int, quantize_activations: bool) -> Graph:
    with np.errstate(over="ignore", invalid="ignore"):  # weights may hold anything
        graph = KeepPacked(graph, quantize_activations).run()
        for rewriter in (
            Rewriter,
            SinkTransposes,
            SinkReshapes,
            ComposeTables,
            FoldAffine,
            CheapenArithmetic,
            FoldPads,
            ShareTables,
            ShareFloatTables,
        ):
            graph = rewriter(graph).run()
        graph = PruneChannels(graph, lanes).run()
    return use_float16(graph) if fp16 else graph
