"""Orders each basic block for an in-order core, so that loads and results are ready when they are needed.

The emitter's order needs the fewest registers but leaves such a core waiting. This plays it through a model of the
core that may look ahead, as long as the registers suffice, and keeps the order in which instructions issued. LLVM's
own scheduler cannot move a load past the volatile ones, and makes register tiles spill.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from edgec.isa.base import Instruction
from edgec.target import Target
from edgec.vector_ir.function import Function
from edgec.vector_ir.nodes import Node, Repeat, Value, straight_runs, users, walk

_LOOKAHEAD = 64
_LOAD_LOOKAHEAD = 24
_LOAD_LEAD = 10
_SPARE_REGISTERS = 2


def interleave(function: Function, target: Target) -> None:
    readers, places = users(function.body), {node: place for place, node in enumerate(walk(function.body))}

    def visit(body: list[Node], loop_depth: int) -> None:
        for part in straight_runs(body):
            run = [node for node in body[part] if isinstance(node, Value)]
            if len(run) > 8 and all(_can_move(value) for value in run):
                lasting = {
                    value
                    for each in run
                    for value in (each, *each.args)
                    if value.depth < loop_depth or any(places[u] > places[run[-1]] for u in readers.get(value, ()))
                }
                body[part] = _reordered(run, readers, lasting, target)
        for node in body:
            for inner in () if isinstance(node, Value) else node.bodies:
                visit(inner, node.counter.depth if isinstance(node, Repeat) else loop_depth)

    visit(function.body, 0)


def _can_move(value: Value) -> bool:
    return bool(value.detail.region) if value.op in ("load", "store") else value.op not in ("call", "prefetch")


def _reordered(
    run: list[Value], readers: Mapping[Value, Sequence[Node]], needed_later: set[Value], target: Target
) -> list[Value]:
    selected, behind = target.isa.select(run, readers)
    from_data: set[Value] = set()
    for value in run:
        if value.width != 1 or value.op == "load" or value.dtype.is_float or not from_data.isdisjoint(value.args):
            from_data.add(value)
    instructions = [each for each in selected if each.value in from_data]
    for each in instructions:
        each.reads = [read for read in each.reads if read in from_data or read.width > 1 or read.dtype.is_float]
    held = {each.value for each in instructions}.union(*(each.reads for each in instructions))
    lasting = {register for value in needed_later for register in behind.get(value, [value])} & held
    registers = target.isa.registers - _SPARE_REGISTERS - target.isa.constant_registers(run)
    waiting, order = set(run), list[Value]()

    def place(value: Value) -> None:
        pending = [value]
        while pending:
            if needed := [arg for arg in pending[-1].args if arg in waiting]:
                pending += reversed(needed)
            elif (ready := pending.pop()) in waiting:
                waiting.remove(ready)
                order.append(ready)

    # Addresses come first, so that no load waits for one.
    for value in run:
        if value not in from_data:
            place(value)
    _order_memory(instructions)
    for instruction in _issue(instructions, _Pressure(instructions, lasting, registers), target):
        place(instruction.value)
        # LLVM makes a load where a bitcast of it stands.
        for user in readers.get(instruction.value, ()):
            if isinstance(user, Value) and user.op == "bitcast":
                place(user)
    for value in run:
        place(value)
    return order


def _order_memory(instructions: Sequence[Instruction]) -> None:
    since_store: dict[str, list[Instruction]] = {}  # the last store of each region, and the loads after it
    for instruction in instructions:
        if instruction.region:
            earlier = since_store.setdefault(instruction.region, [])
            if not instruction.value.width:
                instruction.after, since_store[instruction.region] = earlier, [instruction]
            else:
                instruction.after = [store for store in earlier[:1] if not store.value.width]
                earlier.append(instruction)


class _Pressure:
    """How many registers are live after each place of the first order, as instructions leave it to issue early."""

    def __init__(self, instructions: Sequence[Instruction], lasting: set[Value], registers: int) -> None:
        self.registers, end = registers, len(instructions)
        self.readers: dict[Value, list[int]] = {}
        for place, instruction in enumerate(instructions):
            for name in dict.fromkeys(instruction.reads):
                self.readers.setdefault(name, []).append(place)
        born = {instruction.value: place for place, instruction in enumerate(instructions)}
        for name in lasting:
            self.readers.setdefault(name, []).append(end)
        changes = [0] * (end + 1)
        for name, places in self.readers.items():
            changes[born.get(name, 0)] += 1
            changes[places[-1]] -= 1
        self.live = list(accumulate(changes))

    def allows(self, instruction: Instruction, place: int, oldest: int) -> bool:
        if place == oldest or not instruction.value.width:
            return True
        # Its register is taken until one of its operands has had its last other reader.
        until = place
        for name in instruction.reads:
            places = self.readers[name]
            if places[-1] == place:
                until = min(until, places[-2] if len(places) > 1 else oldest)
        return until <= oldest or max(self.live[max(oldest - 1, 0) : until]) < self.registers

    def take(self, instruction: Instruction, place: int, oldest: int) -> None:
        start = max(oldest - 1, 0)
        for between in range(start, place) if instruction.value.width else ():
            self.live[between] += 1
        for name in dict.fromkeys(instruction.reads):
            places = self.readers[name]
            was_last = places[-1] == place
            places.remove(place)
            for between in range(places[-1] if places else start, place) if was_last else ():
                self.live[between] -= 1


def _issue(instructions: Sequence[Instruction], pressure: _Pressure, target: Target) -> Iterator[Instruction]:
    costs = [target.model.price(each.kind, each.is_wide) for each in instructions]
    units = [set(cost.uses) for cost in costs]
    ready = {each.value: float("inf") for each in instructions}
    issued: set[Instruction] = set()
    waiting, now = list(range(len(instructions))), 0
    while waiting:
        busy: set[str] = set()
        held = 1
        # Arithmetic goes first: a load that pairs with it then overlaps its own first cycle.
        for wants_memory in (False, True):
            for place in waiting[: _LOAD_LOOKAHEAD if wants_memory else _LOOKAHEAD]:
                instruction = instructions[place]
                if (
                    bool(instruction.region) == wants_memory
                    and busy.isdisjoint(units[place])
                    and all(ready.get(name, 0) <= now for name in instruction.reads)
                    and issued.issuperset(instruction.after)
                    and (wants_memory or not _is_load_due(instructions, waiting, units, place, pressure, issued))
                    and pressure.allows(instruction, place, waiting[0])
                ):
                    pressure.take(instruction, place, waiting[0])
                    waiting.remove(place)
                    issued.add(instruction)
                    busy |= units[place]
                    held = max(held, costs[place].hold)
                    ready[instruction.value] = now + costs[place].latency
                    yield instruction
                    break
        now += held


def _is_load_due(
    instructions: Sequence[Instruction],
    waiting: Sequence[int],
    units: Sequence[set[str]],
    place: int,
    pressure: _Pressure,
    issued: set[Instruction],
) -> bool:
    """Whether a load that cannot pair with this instruction is needed too soon to wait for a free cycle."""
    for other in waiting[:_LOAD_LEAD]:
        load = instructions[other]
        if load.value.op == "load" and not load.reads and not units[other].isdisjoint(units[place]):
            return issued.issuperset(load.after) and pressure.allows(load, other, waiting[0])
    return False
