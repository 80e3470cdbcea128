"""Features of a lowered kernel: the mix of operations in its loops, and the pressure on registers."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from edgec.ir.dtypes import FLOAT32
from edgec.target import Target

_KINDS = ("multiply", "vector", "shuffle", "lane", "load", "narrow_load", "store", "scalar", "address", "branch")
_FREE = frozenset({"phi", "bitcast", "alloca", "ret"})
_COUNTER = re.compile(r"%v\d+ = phi i64 \[([^,]+),")
_LAST = re.compile(r"icmp ne i64 %v\d+, (\S+)$")
_VECTOR = re.compile(r"<(\d+) x (i\d+|half|float|double)>")
_VALUE = re.compile(r"%v\d+")
_MULTIPLY = re.compile(r"dot|mull|mmla|llvm\.fma|= f?mul ")
_ACCUMULATING = re.compile(r"mull|addlp")  # these take in the add that follows, as `smlal` or `sadalp`
_BITS = {"half": 16, "float": 32, "double": 64}


@dataclass
class _Body:
    """The instructions of a loop or a function, apart from those in loops inside it."""

    parent: _Body | None
    trips: float = 1
    lines: list[str] = field(default_factory=list)

    @property
    def runs(self) -> float:
        return self.trips * (self.parent.runs if self.parent else 1)


def code_features(llvm_ir: str, target: Target, open_trips: float) -> tuple[float, dict[str, float]]:
    """A rough count of cycles, and features in proportion to it."""
    bodies = _bodies(llvm_ir, open_trips)
    totals: defaultdict[str, float] = defaultdict(float)
    costs = []
    for body in bodies:
        mix, registers = _mix(body.lines), _live_registers(body.lines)
        mix["spill"] = max(0, registers - target.vector_registers)
        mix["loop"] = 1
        for kind, count in mix.items():
            totals[kind] += count * body.runs
        costs.append((_cycles(mix, target) * body.runs, body, mix, registers))
    cycles = max(1.0, sum(cost for cost, *_ in costs))
    costs.sort(key=lambda entry: -entry[0])
    features = {f"all_{kind}": totals[kind] / cycles for kind in (*_KINDS, "spill", "loop")}
    features["log_lines"] = math.log2(1 + sum(len(body.lines) for body in bodies))
    features["loops"] = len(bodies)
    for rank, (cost, body, mix, registers) in enumerate([*costs, *costs][:2]):
        each = cost / body.runs
        own = {"share": cost / cycles, "cycles": each, "trips": body.trips, "registers": registers}
        own |= {kind: mix[kind] / each for kind in ("multiply", "vector", "shuffle", "load", "scalar", "address")}
        own["carried"] = sum(" = phi <" in line for line in body.lines)
        features |= {f"hot{rank}_{name}": value for name, value in own.items()}
    return cycles, features


def _bodies(llvm_ir: str, open_trips: float) -> list[_Body]:
    current = _Body(None)
    bodies = [current]
    for line in llvm_ir.splitlines():
        if line.startswith("loop"):
            current = _Body(current)
            bodies.append(current)
        elif line.startswith("done") and current.parent:
            # For an in-order core, the test stands wherever the instructions' order put it.
            test = f"{_VALUE.findall(current.lines[-1])[0]} = "
            last = _LAST.search(next((each for each in current.lines if each.startswith(test)), ""))
            first = _COUNTER.match(current.lines[0])
            try:
                current.trips = max(1, int(last[1]) - int(first[1])) if first and last else open_trips
            except ValueError:
                current.trips = open_trips
            current = current.parent
        elif line.startswith(("%", "store", "call", "br i1")):
            current.lines.append(line)
    return bodies


def _bits(line: str) -> int:
    """Of the first vector type in an instruction; 0 if it has none."""
    found = _VECTOR.search(line)
    return int(found[1]) * (_BITS.get(found[2]) or int(found[2][1:])) if found else 0


def _opcode(line: str) -> str:
    return line.split(" ", 3)[2 if line[0] == "%" else 0]


def _mix(lines: list[str]) -> Counter[str]:
    mix: Counter[str] = Counter()
    accumulating = {line.partition(" ")[0] for line in lines if _ACCUMULATING.search(line)}
    for line in lines:
        opcode, bits = _opcode(line), _bits(line)
        registers = max(1, math.ceil(bits / 128))
        if opcode == "add" and not accumulating.isdisjoint(_VALUE.findall(line)):
            continue
        if opcode == "load":
            mix["load" if bits >= 128 else "narrow_load"] += registers
        elif opcode == "store":
            mix["store"] += registers
        elif opcode == "shufflevector":
            # A splat of one lane usually becomes an operand of the multiply that uses it.
            indices = set(re.findall(r"i32 (\d+)", line))
            mix["lane" if len(indices) <= 1 else "shuffle"] += 1
        elif opcode in ("insertelement", "extractelement"):
            mix["shuffle"] += 1
        elif opcode in ("getelementptr", "br"):
            mix["branch" if opcode == "br" else "address"] += 1
        elif opcode not in _FREE:
            mix["scalar" if not bits else "multiply" if _MULTIPLY.search(line) else "vector"] += registers
    return mix


def _live_registers(lines: list[str]) -> int:
    """The most vector registers in use at once. Values from outside the body are live throughout."""
    defined: set[str] = set()
    outside: set[str] = set()
    for line in lines:
        if "<" in line and _opcode(line) not in ("phi", "load"):
            outside.update(re.findall(r"> (%v\d+)", line))
        defined.add(line.partition(" ")[0])
    sizes = {line.partition(" ")[0]: math.ceil(_bits(line) / 128) for line in lines if line[0] == "%" and "<" in line}
    live = {name for line in lines if " = phi <" in line for name in _VALUE.findall(line)[1:] if name in sizes}
    now = most = sum(sizes[name] for name in live)
    for line in reversed(lines):
        if "<" not in line or " = phi " in line:
            continue
        names = _VALUE.findall(line)
        if line[0] == "%" and names and (result := names.pop(0)) in live:
            live.remove(result)
            now -= sizes[result]
        for name in names:
            if name in sizes and name not in live:
                live.add(name)
                now += sizes[name]
        most = max(most, now)
    return most + len(outside - defined)


def _cycles(mix: Counter[str], target: Target) -> float:
    pipes = max(1.0, target.peak_macs[FLOAT32] / 4)
    arithmetic = (mix["multiply"] + mix["vector"] + mix["shuffle"]) / pipes
    memory = mix["load"] + mix["narrow_load"] + mix["store"] + mix["spill"]
    scalar = mix["scalar"] + mix["branch"] + 1
    if target.in_order:
        return arithmetic + memory + mix["load"] + scalar / 2
    return max(arithmetic, memory / pipes, (arithmetic * pipes + memory + scalar) / (2 + pipes))
