"""Orders each basic block for an in-order core, so that loads and results are ready when they are needed.

The emitter's order needs the fewest registers but leaves such a core waiting. This plays it through a model of the
core that may look ahead, as long as the registers suffice, and keeps the order in which instructions issued. LLVM's
own scheduler cannot move a load past the volatile ones, and makes register tiles spill.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate

from edgec.isa.base import Instruction
from edgec.target import Target
from edgec.vector_ir.function import Function
from edgec.vector_ir.nodes import Node, Repeat, Value, straight_runs, users, walk

_LOOKAHEAD = 64
_LOAD_LOOKAHEAD = 24
_LOAD_LEAD = 10
_GENERAL_REGISTERS = 4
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
            for name in filter(_takes_register, dict.fromkeys(instruction.reads)):
                self.readers.setdefault(name, []).append(place)
        born = {instruction.value: place for place, instruction in enumerate(instructions)}
        for name in filter(_takes_register, lasting):
            self.readers.setdefault(name, []).append(end)
        changes = [0] * (end + 1)
        for name, places in self.readers.items():
            changes[born.get(name, 0)] += 1
            changes[places[-1]] -= 1
        self.live = list(accumulate(changes))

    def allows(self, instruction: Instruction, place: int, oldest: int) -> bool:
        if place == oldest or not _takes_register(instruction.value):
            return True
        # Its register is taken until one of its operands has had its last other reader.
        until = place
        for name in filter(_takes_register, instruction.reads):
            places = self.readers[name]
            if places[-1] == place:
                until = min(until, places[-2] if len(places) > 1 else oldest)
        return until <= oldest or max(self.live[max(oldest - 1, 0) : until]) < self.registers

    def take(self, instruction: Instruction, place: int, oldest: int) -> None:
        start = max(oldest - 1, 0)
        for between in range(start, place) if _takes_register(instruction.value) else ():
            self.live[between] += 1
        for name in filter(_takes_register, dict.fromkeys(instruction.reads)):
            places = self.readers[name]
            was_last = places[-1] == place
            places.remove(place)
            for between in range(places[-1] if places else start, place) if was_last else ():
                self.live[between] -= 1


def _issue(instructions: Sequence[Instruction], pressure: _Pressure, target: Target) -> Iterator[Instruction]:
    model = target.model
    costs = [model.price(each.kind, each.is_wide) for each in instructions]
    uses = [cost.uses for cost in costs]
    # These leave half of the vector unit idle unless two go together.
    is_half = [
        each.count("V") == 1 and instruction.value.op in ("load", "from_general")
        for each, instruction in zip(uses, instructions, strict=True)
    ]
    is_arithmetic = ["V" in each and not half for each, half in zip(uses, is_half, strict=True)]
    ready = {each.value: float("inf") for each in instructions}
    issued: set[Instruction] = set()
    waiting, now, general = list(range(len(instructions))), 0, set[Value]()

    @cache
    def fit(units: tuple[str, ...]) -> bool:
        return all(units.count(unit) <= len(model.groups[unit]) for unit in units)

    def find(places: Iterable[int], beside: int | None = None) -> int | None:
        for place in places:
            each = instructions[place]
            if (
                place != beside
                and (beside is None or fit(uses[place] + uses[beside]))
                and all(ready.get(name, 0) <= now + costs[place].late for name in each.reads)
                and issued.issuperset(each.after)
                and (len(general) < _GENERAL_REGISTERS or not _is_general_load(each) or place == waiting[0])
                and pressure.allows(each, place, waiting[0])
            ):
                return place
        return None

    def take(place: int) -> int:
        pressure.take(instructions[place], place, waiting[0])
        waiting.remove(place)
        return place

    while waiting:
        window = waiting[:_LOOKAHEAD]
        halves = [place for place in window[:_LOAD_LOOKAHEAD] if is_half[place]]
        moves = [place for place in halves if not instructions[place].region]
        first = find(place for place in halves if place not in moves)
        is_due = first in window[:_LOAD_LEAD] and not moves
        if first is None or not (is_due or find(moves, first) is not None):
            is_alone = moves and moves[0] in window[:_LOAD_LEAD] and moves == halves
            first = find(moves[:1]) if is_alone else None
        if first is None:
            arithmetic = find(place for place in window if is_arithmetic[place])
            first = find(window[:_LOAD_LOOKAHEAD]) if arithmetic is None else arithmetic
        cycle = [] if first is None else [take(first)]
        if first is not None and waiting:
            far = [place for place in waiting[_LOAD_LOOKAHEAD:_LOOKAHEAD] if _is_general_load(instructions[place])]
            near = waiting[:_LOAD_LOOKAHEAD] + far
            second = find(sorted(near, key=lambda place: not is_half[place]) if is_half[first] else near, first)
            cycle += [] if second is None else [take(second)]
        # What holds up issue goes last, so that its first cycle overlaps the other's.
        for place in sorted(cycle, key=lambda place: costs[place].hold):
            each = instructions[place]
            issued.add(each)
            ready[each.value] = now + costs[place].latency
            general = general.difference(each.reads) | ({each.value} if _is_general_load(each) else set())
            yield each
        now += max((costs[place].hold for place in cycle), default=1)


def _is_general_load(instruction: Instruction) -> bool:
    return instruction.kind == "load"


def _takes_register(value: Value) -> bool:
    return value.width > 1 or (value.width == 1 and value.dtype.is_float)
