"""Orders each basic block for an in-order core, so that loads and results are ready when they are needed.

The emitter's order needs the fewest registers but leaves such a core waiting. This plays it through a model of the
core that may look ahead, as long as the registers suffice, and keeps the order in which instructions issued. LLVM's
own scheduler cannot move a load past the volatile ones, and makes register tiles spill.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from edgec.codegen.instructions import NAME, Instruction, select_instructions, split_line, vector_literals
from edgec.target import Target

_LOOP = re.compile(r"label (%loop\d+)")
_LOOKAHEAD = 64
_LOAD_LOOKAHEAD = 24
_LOAD_LEAD = 10
_SPARE_REGISTERS = 2


def interleave(lines: Sequence[str], target: Target) -> list[str]:
    parsed = [split_line(line) for line in lines]
    uses = Counter(name for _, text in parsed for name in NAME.findall(text))
    born = {name: index for index, (name, _) in enumerate(parsed) if name}
    last_use = {name: index for index, (_, text) in enumerate(parsed) for name in NAME.findall(text)}
    heads = {f"%{line[:-1]}": index for index, line in enumerate(lines) if line.endswith(":")}
    # A loop ends in a branch back to its head.
    loops = [
        (heads[label], end) for end, line in enumerate(lines) for label in _LOOP.findall(line) if heads[label] < end
    ]
    result: list[str] = []
    start = 0
    for end, (_, text) in enumerate(parsed):
        if text.startswith(("phi ", "br ", "ret ")) or text.endswith(":"):
            head = max((head for head, latch in loops if head < start <= latch), default=0)
            phis = (line for line in lines[head:start] if " = phi " in line)
            carried = {name for line in phis for name in NAME.findall(line)[1:] if born[name] >= start}
            block = list(lines[start:end])
            lasting = {
                name
                for line in block
                for name in NAME.findall(line)
                if last_use.get(name, 0) > end or born.get(name, 0) < head or name in carried
            }
            result += [*(_reordered(block, uses, lasting, target) if len(block) > 8 else block), lines[end]]
            start = end + 1
    return result


def _reordered(lines: list[str], uses: Mapping[str, int], needed_later: set[str], target: Target) -> list[str]:
    selected = select_instructions(lines, uses)
    if selected is None or not selected[0]:
        return lines
    instructions, behind = selected
    defined = {name: index for index, line in enumerate(lines) if (name := split_line(line)[0])}
    names = [*defined, *(name for each in instructions for name in each.reads)]
    lasting = {register for name in names if name in needed_later for register in behind.get(name, [name])}
    registers = target.vector_registers - _SPARE_REGISTERS - vector_literals(lines)
    order: dict[int, None] = {}
    casts: dict[str | None, list[int]] = {}
    for index, line in enumerate(lines):
        if " = bitcast " in line:
            casts.setdefault(NAME.findall(line)[-1], []).append(index)

    def place(index: int) -> None:
        pending = [index]
        while pending:
            needed = [defined[n] for n in NAME.findall(split_line(lines[pending[-1]])[1]) if n in defined]
            waiting = [line for line in needed if line not in order]
            pending += reversed(waiting)
            if not waiting:
                order[pending.pop()] = None

    # Addresses come first, so that no load waits for one.
    from_data = {each.result for each in instructions}
    for name, index in defined.items():
        if behind.get(name) == [] and from_data.isdisjoint(NAME.findall(lines[index])):
            place(index)
        else:
            from_data.add(name)
    _order_memory(instructions)
    for instruction in _issue(instructions, _Pressure(instructions, lasting, registers), target):
        place(instruction.line)
        # LLVM makes a load where a bitcast of it stands.
        for index in casts.get(instruction.result, ()):
            place(index)
    for index in range(len(lines)):
        place(index)
    return [lines[index] for index in order]


def _order_memory(instructions: Sequence[Instruction]) -> None:
    since_store: dict[str, list[Instruction]] = {}  # the last store of each region, and the loads after it
    for instruction in instructions:
        if instruction.region:
            earlier = since_store.setdefault(instruction.region, [])
            if instruction.result is None:
                instruction.after, since_store[instruction.region] = earlier, [instruction]
            else:
                instruction.after = [store for store in earlier[:1] if store.result is None]
                earlier.append(instruction)


class _Pressure:
    """How many registers are live after each place of the first order, as instructions leave it to issue early."""

    def __init__(self, instructions: Sequence[Instruction], lasting: set[str], registers: int) -> None:
        self.registers, end = registers, len(instructions)
        self.readers: dict[str, list[int]] = {}
        for place, instruction in enumerate(instructions):
            for name in dict.fromkeys(instruction.reads):
                self.readers.setdefault(name, []).append(place)
        born = {instruction.result: place for place, instruction in enumerate(instructions)}
        for name in lasting:
            self.readers.setdefault(name, []).append(end)
        changes = [0] * (end + 1)
        for name, places in self.readers.items():
            changes[born.get(name, 0)] += 1
            changes[places[-1]] -= 1
        self.live = list(accumulate(changes))

    def allows(self, instruction: Instruction, place: int, oldest: int) -> bool:
        if place == oldest or instruction.result is None:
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
        for between in range(start, place) if instruction.result else ():
            self.live[between] += 1
        for name in dict.fromkeys(instruction.reads):
            places = self.readers[name]
            was_last = places[-1] == place
            places.remove(place)
            for between in range(places[-1] if places else start, place) if was_last else ():
                self.live[between] -= 1


def _issue(instructions: Sequence[Instruction], pressure: _Pressure, target: Target) -> Iterator[Instruction]:
    costs = [target.cost(each.kind, each.is_wide) for each in instructions]
    units = [set(cost["uses"].split()) for cost in costs]
    ready = {each.result: float("inf") for each in instructions if each.result}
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
                    (instruction.region is not None) == wants_memory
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
                    held = max(held, costs[place].get("hold", 1))
                    if instruction.result:
                        ready[instruction.result] = now + costs[place]["latency"]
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
        if load.region and load.result and not load.reads and not units[other].isdisjoint(units[place]):
            return issued.issuperset(load.after) and pressure.allows(load, other, waiting[0])
    return False
