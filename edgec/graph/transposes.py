"""Moves transposes towards the outputs until they cancel, which turns an NCHW model into an NHWC one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from edgec.graph.model import Graph, Node
from edgec.graph.rewriting import Rewriter
from edgec.ops.movement import Concat, Pad, Slice, Tile, Transpose
from edgec.ops.normalization import L2Normalize, Normalize, Softmax
from edgec.ops.operator import Operator, Value
from edgec.ops.reduction import Reduction
from edgec.ops.resize import Interpolate, Pick

Order: TypeAlias = tuple[int, ...]  # of a stored tensor: its axis i is axis order[i] of the model's tensor
_BY_AXIS = {Slice: "spans", Pad: "padding", Pick: "sources", Tile: "repeats"}  # attributes with an item for each axis


class SinkTransposes(Rewriter):
    """A transpose only changes the order on record. Elements move when a reader cannot work in that order."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.stored: dict[Value, tuple[Value, Order]] = {}
        self.given = {*graph.inputs, *(state.before for state in graph.states)}
        self.moved: dict[tuple[Value, Order], Value] = {}

    def current(self, value: Value) -> Value:
        if value not in self.stored:
            return super().current(value)
        return self._in_order(value, tuple(range(len(value.shape))))

    def visit(self, node: Node) -> None:
        if isinstance(node.operator, Transpose) and node.inputs[0].data is None:
            source, order = self._as_stored(node.inputs[0])
            self.stored[node.outputs[0]] = source, tuple(map(node.operator.permutation.index, order))
        elif node.is_relabelling and node.inputs[0] in self.stored:
            self.stored[node.outputs[0]] = self.stored[node.inputs[0]]
        elif not self._pass_through(node):
            super().visit(node)

    def _pass_through(self, node: Node) -> bool:
        output = node.outputs[0]
        if isinstance(node.operator, Concat) and not node.inputs[0].is_fixed and node.inputs[0] in self.given:
            return False  # it may be a state that grows in place
        rank = (
            len(output.shape) if node.operator.pattern == "elementwise" else len((node.inputs or node.outputs)[0].shape)
        )
        orders = [self.stored[value][1] for value in node.inputs if value in self.stored and len(value.shape) == rank]
        if not orders or len(node.outputs) > 1 or _reordered(node.operator, orders[0]) is None:
            return False
        order = min(dict.fromkeys([*orders, tuple(range(rank))]), key=lambda order: self._bytes_to_move(node, order))
        operator, output_order = _reordered(node.operator, order), order
        if len(output.shape) != rank:
            dropped = node.operator.axes if isinstance(node.operator, Reduction) else ()
            kept = [axis for axis in range(rank) if axis not in dropped]
            output_order = tuple(kept.index(axis) for axis in order if axis in kept)
        if operator is None or len(output_order) != len(output.shape):
            return False
        inputs = [self._in_order(value, order) for value in node.inputs]
        self.stored[output] = self.add(operator, inputs, output.permuted(output_order), node.label), output_order
        return True

    def _as_stored(self, value: Value, rank: int = 0) -> tuple[Value, Order]:
        """With `rank`, the order counts the leading axes that broadcasting adds."""
        source, order = self.stored.get(value) or (super().current(value), tuple(range(len(value.shape))))
        added = max(0, rank - len(order))
        return source, (*range(added), *(axis + added for axis in order))

    def _bytes_to_move(self, node: Node, order: Order) -> int:
        total = 0
        for value in node.inputs:
            source, stored = self._as_stored(value, len(order))
            permutation = tuple(map(stored.index, order))
            if value.data is None and (source, permutation) not in self.moved:
                total += value.room * _moves_elements(_with_rank(source, len(order)).shape, permutation)
        return total

    def _in_order(self, value: Value, order: Order) -> Value:
        source, stored = self._as_stored(value, len(order))
        wanted = _with_rank(value, len(order)).permuted(order)
        widened, permutation = _with_rank(source, len(order)), tuple(map(stored.index, order))
        if _moves_elements(widened.shape, permutation):
            if (source, permutation) not in self.moved:
                inputs = [self.viewed_as(source, widened)]
                self.moved[source, permutation] = self.add(Transpose(permutation), inputs, wanted, "transpose")
            source = self.moved[source, permutation]
        return self.viewed_as(source, wanted)


def _moves_elements(shape: Sequence[int], permutation: Order) -> bool:
    axes = [axis for axis in permutation if shape[axis] != 1]
    return axes != sorted(axes)


def _with_rank(value: Value, rank: int) -> Value:
    added = rank - len(value.shape)
    quantization = value.quantization
    if quantization and value.per_axis:
        quantization = replace(quantization, axis=quantization.axis + added)
    return replace(value, shape=(1,) * added + value.shape, quantization=quantization, data=None)


def _reordered(operator: Operator, order: Order) -> Operator | None:
    """The operator that does the same work on tensors that are stored in this order."""
    if isinstance(operator, Concat | Softmax | L2Normalize | Interpolate):
        return replace(operator, axis=order.index(operator.axis))
    if isinstance(operator, Reduction | Normalize):
        return replace(operator, axes=tuple(sorted(map(order.index, operator.axes))))
    if (name := _BY_AXIS.get(type(operator))) and len(items := getattr(operator, name)) == len(order):
        return type(operator)(**{**vars(operator), name: tuple(items[axis] for axis in order)})
    return operator if operator.pattern == "elementwise" else None
