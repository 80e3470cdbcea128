"""Takes half of each operand through a general register, on a core whose vector loads stall its arithmetic.

ldr q0, [p]   ->   ldr x1, [p, 8]       beside arithmetic
                   ldr d0, [p]          beside the ins of the load before
                   ins v0.d[1], x1
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from edgec.ir.dtypes import INT64
from edgec.target import Target
from edgec.vector_ir.function import Function, Module
from edgec.vector_ir.nodes import Node, Pointer, Repeat, Value, straight_runs

_MULTIPLIES = ("fma", "dot", "long_mul")
_LEAST_SHARE = 0.7  # of a kernel's work. The rest loses a little without LLVM's last reordering.


def split_loads(module: Module, target: Target) -> None:
    """Where products are most of the work. The order that the interleaver then gives must stand."""
    if not target.model.splits_loads:
        return
    runs = [(function, *each) for function in module.functions for each in _runs(function.body, 1)]
    chosen = [(function, body, part, times) for function, body, part, times in runs if _can_hide(body[part])]
    wanted, whole = (sum(len(body[part]) * times for _, body, part, times in each) for each in (chosen, runs))
    module.keeps_order = wanted > _LEAST_SHARE * whole
    for function, body, part, _ in reversed(chosen) if module.keeps_order else ():
        body[part] = _split(function, [node for node in body[part] if isinstance(node, Value)])


def _runs(body: list[Node], times: float) -> Iterator[tuple[list[Node], slice, float]]:
    yield from ((body, part, times) for part in straight_runs(body))
    for node in body:
        for inner in () if isinstance(node, Value) else node.bodies:
            yield from _runs(inner, times * node.trips if isinstance(node, Repeat) else times)


def _operands(run: Sequence[Node], bits: int) -> list[Value]:
    loads = (node for node in run if isinstance(node, Value) and node.op == "load" and node.width > 1)
    return [load for load in loads if load.bits == bits and load.detail.pinned and not load.detail.part]


def _can_hide(run: Sequence[Node]) -> bool:
    """Each load of a general register needs a multiply to go beside."""
    multiplies = sum(isinstance(node, Value) and node.op in _MULTIPLIES for node in run)
    return 0 < len(_operands(run, 128)) + len(_operands(run, 64)) // 2 <= multiplies


def _split(function: Function, run: list[Value]) -> list[Value]:
    wholes, halves = ([load for load in _operands(run, bits) if load.detail.ways == 1] for bits in (128, 64))
    order = list(run)

    def insert(before: Value, *values: Value) -> None:
        for value in values:
            value.depth = before.depth
        order[order.index(before) : order.index(before)] = values

    def bring_forward(load: Value, before: Value) -> None:
        """With its address, if nothing between them can change what it reads."""
        between = order[order.index(before) : order.index(load)]
        needed = [load]
        for value in reversed(between):
            needed[:0] = [value] if any(value in each.args for each in needed) else []
        is_safe = load.detail.invariant or all(each.width for each in between)
        if (
            between
            and before not in needed
            and is_safe
            and all(each.width == 1 and each.op != "load" for each in needed[:-1])
        ):
            for value in needed:
                order.remove(value)
                order.insert(order.index(before), value)

    def through_general(load: Value, *low: Value) -> None:
        pointer = Pointer("advance", (load.args[0], function.constant(INT64, 8))) if low else load.args[0]
        general = Value("load", INT64, 1, (pointer,), load.detail)
        insert(load, *([pointer] if low else []), general, *low)
        load.op, load.args, load.detail = "from_general", (*low, general), None

    for first, second in zip(halves[::2], halves[1::2], strict=False):
        bring_forward(second, order[order.index(first) + 1])
        through_general(second)
    lows = [Value("load", load.dtype, load.width // 2, load.args, load.detail) for load in wholes]
    for load, low in zip(wholes, lows, strict=True):
        through_general(load, low)
    for load, (_, following) in zip(wholes, pairwise(lows), strict=False):
        bring_forward(following, load)
    return order
