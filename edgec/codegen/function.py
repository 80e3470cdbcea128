"""Writes LLVM IR as text, sharing pure instructions and hoisting them out of loops."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from edgec.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, DType

_FLOAT_TYPES = {FLOAT16: "half", FLOAT32: "float", FLOAT64: "double"}
# Kernels make no calls, so the frame pointer is theirs to use.
ATTRIBUTES = 'nounwind "no-builtins" "frame-pointer"="none"'
REGION_MARK = " ; in "  # ends a load or a store; those in different regions never overlap


def llvm_type(dtype: DType, lanes: int = 1) -> str:
    element = "i1" if dtype == BOOL else _FLOAT_TYPES.get(dtype) or f"i{dtype.bits}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def type_suffix(dtype: DType, lanes: int = 1) -> str:
    """As in the name of an overloaded intrinsic."""
    element = f"{'f' if dtype.is_float else 'i'}{1 if dtype == 'bool' else dtype.bits}"
    return element if lanes == 1 else f"v{lanes}{element}"


def literal(value: float, dtype: DType) -> str:
    return f"0x{struct.pack('>d', value).hex()}" if dtype.is_float else str(int(value))


def byte_string(content: bytes) -> str:
    return f'[{len(content)} x i8] c"' + "".join(f"\\{byte:02x}" for byte in content) + '"'


@dataclass
class Module:
    functions: list[Function] = field(default_factory=list)
    declarations: dict[str, str] = field(default_factory=dict)  # by symbol
    fill_counts: dict[str, int] = field(default_factory=dict)  # elements in each run of a border value

    def text(self) -> str:
        parts = [*self.declarations.values(), *(function.text() for function in self.functions), "!0 = !{}\n"]
        return "\n".join(parts)


@dataclass
class _Level:
    """A loop's body or a branch. Until it closes, its parent's code ends just before it."""

    lines: list[str] = field(default_factory=list)
    shared: dict[str, str] = field(default_factory=dict)


class Function:
    def __init__(self, module: Module, header: str) -> None:
        self.module, self.header = module, header
        self.block = "entry"
        self._levels = [_Level()]
        self._stack_slots: list[str] = []
        self._count = 0
        module.functions.append(self)

    @property
    def depth(self) -> int:
        return len(self._levels) - 1

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def do(self, instruction: str) -> None:
        self._levels[-1].lines.append(instruction)

    def value(self, instruction: str) -> str:
        name = self.fresh()
        self._levels[-1].lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str, depth: int | None = None) -> str:
        """An instruction with no effect, placed at `depth` when its operands are all known there."""
        visible = self._levels if depth is None else self._levels[: depth + 1]
        for level in visible:
            if name := level.shared.get(instruction):
                return name
        level = visible[-1]
        name = level.shared[instruction] = self.fresh()
        level.lines.append(f"{name} = {instruction}")
        return name

    def intrinsic(self, name: str, result: str, *arguments: tuple[str, str]) -> str:
        """Calls a pure intrinsic; each argument is a type and a value."""
        if name not in self.module.declarations:
            self.module.declarations[name] = f"declare {result} @{name}({', '.join(kind for kind, _ in arguments)})"
        return self.pure(f"call {result} @{name}({', '.join(f'{kind} {value}' for kind, value in arguments)})")

    def stack_slot(self, size: int, zeroed: bool = False) -> str:
        name = self.fresh()
        self._stack_slots.append(f"{name} = alloca [{size} x i8], align 16")
        if zeroed:
            self._stack_slots.append(f"store i{8 * size} 0, ptr {name}")
        return name

    def start_block(self, label: str) -> None:
        self.do(f"{label}:")
        self.block = label

    @contextmanager
    def nested(self) -> Iterator[list[str]]:
        """Opens a level, and yields its lines so that a loop can add its phis once it knows them."""
        level = _Level()
        self._levels.append(level)
        yield level.lines
        self._levels.pop()
        self._levels[-1].lines += level.lines

    def reorder(self, order: Callable[[list[str]], list[str]]) -> None:
        self._levels[0].lines = order(self._levels[0].lines)

    def text(self) -> str:
        body = "\n".join([*self._stack_slots, *self._levels[0].lines])
        symbol = self.header.partition("@")[2].partition("(")[0]
        return f'define {self.header} {ATTRIBUTES} section ".text.{symbol}" {{\nentry:\n{body}\n}}\n'
