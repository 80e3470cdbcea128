"""Reads a basic block of emitted LLVM IR as the vector instructions that LLVM will select for it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from edgec.codegen.function import REGION_MARK

NAME = re.compile(r"%v\d+")
_VECTOR = re.compile(r"<(\d+) x (?:i(\d+)|(half)|(float)|double)>")
_MASK = re.compile(r"i32 (\d+)")
_LITERAL = re.compile(r"<[a-z]\w+ [-\d][^>]*>")
# The class in a core's table of costs, by what the instruction's text holds.
_CLASSES = [
    (re.compile(pattern), kind)
    for pattern, kind in (
        (r"^load", "load_vector"),
        (r"^store", "store_vector"),
        (r"dot\.|mmla\.", "dot"),
        (r"mull\.", "long_multiply"),
        (r"mulh\.|^mul", "vector_multiply"),
        (r"addlp\.", "pairwise_accumulate"),
        (r"shru?n\.|xtu?n\.", "narrow_saturate"),
        (r"rshl\.", "shift_by_vector_rounding"),
        (r"llvm\.fma\.", "float_multiply_add"),
        (r"^[sz]ext", "widen"),
        (r"^shufflevector", "zip"),
        (r"^fmul", "float_multiply"),
        (r"fpto|tofp|round|floor|ceil", "convert"),
        (r"^f|imum\.", "float"),
        (r"^(ashr|lshr|shl)", "shift"),
    )
]
_ACCUMULATING = ("long_multiply", "pairwise_accumulate", "widen")  # an add of these is one instruction


@dataclass(eq=False)
class Instruction:
    """`reads` names the values in vector registers that it needs; what LLVM folds into it has been looked through."""

    line: int
    result: str | None
    kind: str
    is_wide: bool
    reads: list[str]
    region: str | None = None  # of memory, for a load or a store
    after: list[Instruction] = field(default_factory=list)


def split_line(line: str) -> tuple[str | None, str]:
    name, equals, rest = line.partition(" = ")
    return (name, rest) if equals else (None, line)


def vector_literals(lines: Sequence[str]) -> int:
    """How many constants the block keeps in registers."""
    kept = (line for line in lines if "shufflevector" not in line and not re.search(r"shr |shl ", line))
    return len({found for line in kept for found in _LITERAL.findall(line)})


def _bits(text: str) -> int:
    """Of the widest vector that the text mentions."""
    sizes = [
        int(n) * (int(bits) if bits else 16 if half else 32 if single else 64)
        for n, bits, half, single in _VECTOR.findall(text)
    ]
    return max(sizes, default=0)


def _is_view(text: str, user_texts: Sequence[str]) -> bool:
    """Whether a shuffle costs nothing: a half of a register, two halves joined, or the lane of a by-lane operand."""
    picks = [int(pick) for pick in _MASK.findall(text.rpartition("> <")[2])]
    if picks == list(range(picks[0], picks[0] + len(picks))):
        return True
    return len(set(picks)) == 1 and not any("mull.v8i16" in user or "ctpop" in user for user in user_texts)


def select_instructions(
    lines: Sequence[str], uses: Mapping[str, int]
) -> tuple[list[Instruction], dict[str, list[str]]] | None:
    """The instructions, and for every other value the registers that stand behind it. None for a block with calls.

    `uses` counts each value's uses in the whole function.
    """
    parsed = [split_line(line) for line in lines]
    operands = [NAME.findall(text) for _, text in parsed]
    users: dict[str, list[int]] = {}
    for index, names in enumerate(operands):
        for name in names:
            users.setdefault(name, []).append(index)

    def real_users(name: str | None) -> list[str]:
        texts = [parsed[user] for user in users.get(name or "", [])]
        return [t for result, text in texts for t in (real_users(result) if text.startswith("bitcast") else [text])]

    found: dict[int, Instruction] = {}
    made_by: dict[str, Instruction] = {}
    behind: dict[str, list[str]] = {}
    for index, (result, text) in enumerate(parsed):
        is_memory, bits = text.startswith(("load", "store")), _bits(text)
        if (is_memory and REGION_MARK not in text) or text.startswith(("call void", "notail")):
            return None
        names = operands[index]
        if is_memory and "ptr %v" in text and names[-1] not in made_by:  # an address counts only if it comes from data
            names = names[:-1]
        reads = [register for name in names for register in behind.get(name, [name])]
        is_view = text.startswith(("bitcast", "insertelement", "extractelement")) or (
            text.startswith("shufflevector") and _is_view(text, real_users(result))
        )
        if result and not is_memory and (is_view or not (bits or any(name in made_by for name in reads))):
            behind[result] = reads if is_view else []
            continue
        kind = next((kind for pattern, kind in _CLASSES if pattern.search(text)), "vector")
        if text.startswith("add"):
            for folded in (made_by.get(name) for name in reversed(names)):
                if (
                    folded
                    and folded.kind in _ACCUMULATING
                    and folded.result
                    and uses[folded.result] == 1
                    and folded.line in found
                    and not parsed[folded.line][1].startswith("add")
                ):
                    kind, reads = folded.kind, [name for name in reads if name != folded.result] + folded.reads
                    del found[folded.line]
                    break
        found[index] = Instruction(index, result, kind, bits > 64, reads, text.partition(REGION_MARK)[2] or None)
        if result:
            made_by[result] = found[index]
    return list(found.values()), behind
