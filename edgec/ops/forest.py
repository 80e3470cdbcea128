"""Ensembles of decision trees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from edgec import script as T
from edgec import te
from edgec.lang.extern import extern
from edgec.ops.operator import Derived, Operand

_ABREAST = 8  # trees that are walked together, so that their loads overlap


class Forest(Derived):
    """For x[row, feature], what the leaves that each row reaches hold: [row, score].

    A node's first child is for `x[feature] <= threshold`, which a NaN fails; `feature + features` reads a NaN as
    -inf instead. The leaves are the first nodes, and are their own children, so a walk needs no branch.
    """

    features: NDArray[Any]
    thresholds: NDArray[Any]
    children: NDArray[Any]  # [node, 2]
    roots: NDArray[Any]
    depths: NDArray[Any]  # of each tree
    leaves: NDArray[Any]  # [leaf, score]
    kind: Literal["sum", "min", "max"] = "sum"

    def compute(self, x: Operand) -> Sequence[te.Tensor]:
        trees = len(self.roots)
        order = np.argsort(self.depths, kind="stable")  # those of one group then end at about the same level
        groups = np.resize(order[::-1], (-(-trees // _ABREAST) * _ABREAST))
        groups[trees:] = order[0]
        reached = self._walk(self._columns(x), groups.reshape(-1, _ABREAST))
        leaves, last = te.constant(self.leaves, "leaves"), len(self.leaves) - 1
        tree, reducer = te.reduce_axis(trees, name="tree"), {"sum": te.sum, "min": te.min, "max": te.max}[self.kind]

        def score(n: te.Value, c: te.Value) -> te.Value:
            return reducer(leaves[te.minimum(reached[n, tree].astype("int32"), last), c], axis=tree)

        return [te.compute((x.shape[0], leaves.shape[1]), score, name="scores")]

    def _columns(self, x: te.Tensor) -> te.Tensor:
        rows, width = x.shape
        if self.features.max() < width:
            return x

        def column(n: te.Value, i: te.Value) -> te.Value:
            again = x[n, i - width]
            return te.if_then_else(i < width, x[n, i], te.if_then_else(te.isnan(again), -np.inf, again))

        return te.compute((rows, 2 * width), column, name="columns")

    def _walk(self, x: te.Tensor, groups: NDArray[Any]) -> te.Tensor:
        (rows, width), dtype, nodes, count = x.shape, x.dtype, len(self.features), len(groups)
        index = "uint16" if max(nodes, width) <= 1 << 16 else "int32"
        a_node, a_column = (0, nodes - 1), (0, width - 1)

        @T.prim_func
        def walk(
            columns: T.Buffer((rows, width), dtype),
            feature: T.Buffer((nodes,), index, bounds=a_column),
            threshold: T.Buffer((nodes,), dtype),
            child: T.Buffer((nodes, 2), index, bounds=a_node),
            root: T.Buffer((count, _ABREAST), index, bounds=a_node),
            depth: T.Buffer((count,), "int32"),
            reached: T.Buffer((rows, count * _ABREAST), index, bounds=a_node),
        ):
            for g, n in T.grid(count, rows):
                at = T.alloc_buffer((_ABREAST,), "int32", "register", bounds=a_node)
                for t in T.unroll(_ABREAST):
                    at[t] = root[g, t]
                for _ in range(depth[g]):
                    for t in T.unroll(_ABREAST):
                        at[t] = child[at[t], 0 if columns[n, feature[at[t]]] <= threshold[at[t]] else 1]
                for t in T.unroll(_ABREAST):
                    reached[n, g * _ABREAST + t] = T.cast(at[t], index)

        tables = [
            te.constant(self.features.astype(index), "features", a_column),
            te.constant(self.thresholds, "thresholds"),
            te.constant(self.children.astype(index), "children", a_node),
            te.constant(self.roots[groups].astype(index), "roots", a_node),
            te.constant(self.depths[groups].max(axis=1).astype(np.int32), "depths"),
        ]
        return extern(walk, [x, *tables])[0]
