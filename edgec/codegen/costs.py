"""Estimates what the vector IR costs on a core, loop by loop, without running it. Every load is taken to hit L1."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from edgec.isa.base import Instruction
from edgec.target import Target
from edgec.vector_ir.function import Module
from edgec.vector_ir.nodes import Branch, Node, Repeat, Value, users

_TURN_CYCLES = 0.5  # of each iteration: a taken branch, and pointers that wait for their steps
_INTERLEAVED = 48
_ENTRY_CYCLES = 3  # of a loop: its pointers, and a share of the mispredicted exit


class LoopCost(NamedTuple):
    """Of a loop's body or a function's, apart from the loops inside it."""

    runs: float
    trips: float
    counts: Counter[str]  # of each kind of instruction
    registers: int
    carried: int
    cycles: float  # for one run


def loop_costs(module: Module, target: Target) -> list[LoopCost]:
    """Of the first function, and of one thread's share of the tasks that it starts."""
    everything = [node for function in module.functions for node in function.body]
    tasks = {function.symbol: function.body for function in module.functions}
    return list(_costs(module.functions[0].body, None, 1, users(everything), tasks, target))


def _flattened(body: Sequence[Node], share: float = 1) -> Iterator[tuple[Node, float]]:
    """With the share of the body's runs in which each node runs."""
    for node in body:
        yield node, share
        if isinstance(node, Branch):
            for side in node.bodies:
                yield from _flattened(side, share / 2 if all(node.bodies) else share)


def _costs(
    body: Sequence[Node],
    loop: Repeat | None,
    runs: float,
    readers: Mapping[Value, Sequence[Node]],
    tasks: Mapping[str, Sequence[Node]],
    target: Target,
) -> Iterator[LoopCost]:
    shares, model = dict(_flattened(body)), target.model
    instructions, behind = target.isa.select([node for node in shares if isinstance(node, Value)], readers)
    instructions = _left_in_loop(instructions, loop) if loop else instructions
    counts: Counter[str] = Counter({"branch": 1 + sum(isinstance(node, Branch) for node in shares), "alu": 1})
    for each in instructions:
        counts[each.kind if each.is_wide else f"{each.kind}/2"] += shares[each.value] * _repeats(each.value)  # type: ignore[assignment]
    lasting = [register for value in (loop.final if loop else ()) for register in behind.get(value, [value])]
    registers = _live_registers(instructions, lasting) + target.isa.constant_registers(i.value for i in instructions)
    if (spilled := registers - target.isa.registers) > 0:
        counts.update({"load_vector": 2 * spilled, "store_vector": spilled})
    issue, path = model.issue_cycles(counts), max(_paths(instructions, None, target).values(), default=0)
    recurrence = 0.0
    for start, end in zip(loop.carried, loop.final, strict=True) if loop else ():
        paths = _paths(instructions, start, target)
        recurrence = max(recurrence, *(paths.get(register, 0) for register in behind.get(end, [end])), 0)
    # Iterations overlap as far as the window reaches, and a short loop's chain overlaps the next one's.
    overlap = 1 if model.in_order else max(1, model.window / 2 / counts.total())
    recurrence /= max(1, overlap / loop.trips) if loop else 1
    cycles = max(issue, recurrence, path / overlap) + 0.1 * min(issue, path / overlap) + _TURN_CYCLES
    inner = [node for node in shares if isinstance(node, Repeat)]
    cycles += _ENTRY_CYCLES * len(inner)
    yield LoopCost(runs, loop.trips if loop else 1, counts, registers, len(loop.carried) if loop else 0, cycles)
    for node in inner:
        yield from _costs(node.body, node, runs * shares[node] * node.trips, readers, tasks, target)
    for call in (each.value for each in instructions if each.value.op == "call"):
        if task := tasks.get(call.args[0].detail):
            yield from _costs(task, None, runs, readers, tasks, target)


def _repeats(value: Value) -> int:
    """An instruction on a list of registers costs as much for each."""
    ways = value.detail.ways if value.op == "load" else len(value.args) - 1 if value.op == "store" else 1
    return len(value.args) - 2 if value.op == "lookup" else ways


def _left_in_loop(instructions: Sequence[Instruction], loop: Repeat) -> list[Instruction]:
    """LLVM hoists what does not change, and steps one pointer in place of scaling the counter and adding it."""
    changing, kept = {loop.counter, *loop.carried}, []
    stepped = {loop.counter}
    for each in instructions:
        value = each.value
        is_fixed = changing.isdisjoint(each.reads) and all(
            read.op != "carried" or read.depth < loop.counter.depth for read in each.reads
        )
        if is_fixed and value.width and (value.op != "load" or (value.detail.invariant and not value.detail.pinned)):
            continue
        changing.add(value)
        is_linear = value.op == "advance" or (value.op in ("add", "mul") and value.detail)
        if is_linear and stepped.issuperset(changing.intersection(each.reads)):
            stepped.add(value)
            if value.op != "advance":
                continue
        kept.append(each)
    return kept


def _paths(instructions: Sequence[Instruction], start: Value | None, target: Target) -> dict[Value, float]:
    """The latency from `start` to each value that depends on it; without one, from the top.

    Nothing starts before what stands a whole window earlier has ended. In order, the interleaver is that window.
    """
    ready: dict[Value, float] = {start: 0} if start else {}
    window = target.model.window // 2 or _INTERLEAVED
    for place, each in enumerate(instructions):
        waits = [ready[read] for read in each.reads if read in ready]
        waits += [ready[instructions[place - window].value]] if not start and place >= window else []
        if waits or not start:
            price = target.model.price(each.kind, each.is_wide)
            ready[each.value] = max(waits, default=0) + price.latency - price.late
    return ready


def _live_registers(instructions: Sequence[Instruction], lasting: Sequence[Value]) -> int:
    """The most vector registers in use at once. What comes from outside and is not carried stays throughout."""
    made = {each.value for each in instructions}
    outside = {read for each in instructions for read in each.reads if read not in made and read.op != "carried"}
    live = {value for value in (*lasting, *outside) if value.width > 1 or value.dtype.is_float}
    most = len(live)
    for each in reversed(instructions):
        live.discard(each.value)
        live.update(read for read in each.reads if read.width > 1 or read.dtype.is_float)
        most = max(most, len(live))
    return most
