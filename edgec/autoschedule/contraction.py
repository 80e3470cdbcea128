"""The rule for sums of products: picks an intrinsic, and hands over to the sketch for its form."""

from __future__ import annotations

import math
from collections.abc import Sequence

from edgec.autoschedule.channels_last import move_channels_last
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.lane_wise import LaneWiseSketch
from edgec.autoschedule.mapping import ROWS, Mapping, mappings
from edgec.autoschedule.shared_input import SharedInputSketch
from edgec.ir.expr import Call, Const, Var
from edgec.ir.visit import loads, own_expressions, subexpressions
from edgec.schedule.handles import BlockHandle, LoopHandle
from edgec.schedule.matching import Nest
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import nest_of

_ENOUGH_ROWS = 8


def schedule_contraction(sch: Schedule, block: BlockHandle, decider: Decider) -> bool:
    nest = nest_of(sch, block)
    if nest is None or not nest.reducing:
        return False
    nest = split_groups(sch, block, nest)
    found = mappings(decider.target, nest)
    if found and move_channels_last(sch, block, nest, found[0], decider):
        nest = nest_of(sch, block) or nest
        found = mappings(decider.target, nest)
    if not found:
        return False
    places = list(nest.extents)
    names = {_name(m, places): m for m in reversed(found) if m.cycles <= 2.5 * found[0].cycles}
    mapping = names[decider.pick("intrinsic", _name(found[0], places), sorted(names))]
    sketch = SharedInputSketch if mapping.shape.shares_input else LaneWiseSketch
    sketch(sch, block, nest, mapping, decider).build()
    return True


def is_doubtful(sch: Schedule, block: BlockHandle, decider: Decider, is_cut: bool) -> bool:
    """Whether a sum of products may do better in plain lanes: nothing is packed ahead, and packing may not pay.

    `is_cut` says that the author's loops had to be cut apart to give it a nest of its own.
    """
    nest = nest_of(sch, block)
    if nest is None or not nest.reducing:
        return False
    read = [load.buffer for load in loads(nest.store.value)]
    has_constant = any(buffer.scope == "constant" for buffer in read)
    if (has_constant and not is_cut) or not (found := mappings(decider.target, nest)):
        return is_cut
    rows = math.prod(nest.extents[loop] for loop in found[0].match.groups.get(ROWS, ()))
    is_streamed = math.prod(nest.extents.values()) <= 2 * max(buffer.size for buffer in read)
    return not has_constant and (is_cut or rows < _ENOUGH_ROWS or is_streamed)


def _name(mapping: Mapping, loops: Sequence[LoopHandle]) -> str:
    return f"{mapping.match.intrinsic.name}:{loops.index(mapping.lane)}"


def split_groups(sch: Schedule, block: BlockHandle, nest: Nest) -> Nest:
    """Splits a loop that an index divides, as a grouped convolution does its channels, into group and member."""
    for node in subexpressions(nest.store.value):
        if isinstance(node, Call) and node.op == "floordiv":
            var, divisor = node.args
            if isinstance(var, Var) and isinstance(divisor, Const) and LoopHandle(var) in nest.spatial:
                extent = nest.extents[LoopHandle(var)]
                if divisor.value >= 4 and extent % divisor.value == 0:
                    sch.split(LoopHandle(var), [None, divisor.value])
                    break
    body = sch.get(block).body
    if any(isinstance(node, Call) and node.op == "floordiv" for node in subexpressions(*own_expressions(body))):
        sch.bind_to_loops(block)
    return nest_of(sch, block) or nest
