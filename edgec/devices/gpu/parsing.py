"""Reads the PTX that LLVM writes."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

_VARIABLE = re.compile(
    r"\.(global|const|shared|local)\s+\.align (\d+) \.\w(\d+)\s+([\w$]+)(?:\[(\d+)\])?(?: = \{?(.*?)\}?)?;"
)
_ENTRY = re.compile(r"\.entry (\w+)\((.*?)\)(.*?)^\{(.*?)^\}", re.S | re.M)
_STATEMENT = re.compile(r"([\w$]+):|(?:@(!?%?\w+)\s+)?([\w.][\w.:]*)\s*([^;]*);")
_OPERAND = re.compile(r"\{[^}]*\}|[^,\s]+")


class Step(NamedTuple):
    """`@guard name.modifiers operands;`"""

    guard: str | None
    name: str
    modifiers: tuple[str, ...]
    operands: tuple[str, ...]

    def __str__(self) -> str:
        return f"{'.'.join((self.name, *self.modifiers))} {', '.join(self.operands)}"


class Variable(NamedTuple):
    space: str
    alignment: int
    content: bytes


@dataclass
class Routine:
    parameters: list[str]
    block: tuple[int, ...] | None  # the shape that it must be launched with
    variables: dict[str, Variable]
    registers: dict[str, int] = field(default_factory=dict)  # their bits, by the name without its number
    steps: list[Step] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)


@lru_cache(maxsize=256)
def parse(ptx: str) -> dict[str, Routine]:
    ptx = re.sub(r"//.*", "", ptx)
    outside = _variables(_ENTRY.sub("", ptx))
    return {name: _routine(given, traits, body, outside) for name, given, traits, body in _ENTRY.findall(ptx)}


def _variables(text: str) -> dict[str, Variable]:
    found = {}
    for space, alignment, bits, name, count, numbers in _VARIABLE.findall(text):
        size = int(bits) // 8
        content = b"".join(int(each, 0).to_bytes(size, "little") for each in numbers.split(",") if each)
        found[name] = Variable(space, int(alignment), content.ljust(size * int(count or 1), b"\0"))
    return found


def _routine(parameters: str, traits: str, body: str, outside: dict[str, Variable]) -> Routine:
    required = re.search(r"\.reqntid (.*)", traits)
    used = {name: variable for name, variable in outside.items() if re.search(rf"{re.escape(name)}\b", body)}
    routine = Routine(
        [each.split()[-1] for each in parameters.split(",") if each.strip()],
        tuple(map(int, required[1].split(","))) if required else None,
        used | _variables(body),
    )
    for label, guard, opcode, rest in _STATEMENT.findall(_VARIABLE.sub("", body)):
        if label:
            routine.labels[label] = len(routine.steps)
        elif opcode == ".reg":
            kind, names = rest.split(None, 1)
            for name in names.split(","):
                routine.registers[name.strip().partition("<")[0]] = 1 if kind == ".pred" else int(kind[2:])
        elif not opcode.startswith("."):
            name, *modifiers = opcode.split(".")
            routine.steps.append(Step(guard or None, name, tuple(modifiers), tuple(_OPERAND.findall(rest))))
    return routine


def ranks(routine: Routine) -> list[int]:
    """For each step, a number that is higher than those of all that lead to it, except around a loop."""
    steps, order, seen = routine.steps, list[int](), set[int]()
    pending = [(0, False)]
    while pending:
        at, is_done = pending.pop()
        if is_done:
            order.append(at)
        elif at not in seen and at < len(steps):
            seen.add(at)
            step = steps[at]
            pending.append((at, True))
            pending += [(at + 1, False)] if step.guard or step.name not in ("bra", "ret", "exit", "trap") else []
            pending += [(routine.labels[step.operands[0]], False)] if step.name == "bra" else []
    found = [0] * len(steps)
    for rank, at in enumerate(reversed(order)):
        found[at] = rank
    return found
