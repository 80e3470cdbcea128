"""Prints the vector IR as LLVM IR. An instruction set adds the operations that LLVM has only as its own intrinsics."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from typing import TypeAlias

from edgec.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, DType
from edgec.vector_ir.function import Function, Module
from edgec.vector_ir.nodes import Branch, Node, Pointer, Repeat, Value

_FLOAT_TYPES = {FLOAT16: "half", FLOAT32: "float", FLOAT64: "double"}
# For signed, unsigned and float operands. A name that starts with "llvm." is an intrinsic.
SPELLINGS = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "div": (None, None, "fdiv"),
    "min": ("llvm.smin", "llvm.umin", "llvm.minimum"),
    "max": ("llvm.smax", "llvm.umax", "llvm.maximum"),
    "eq": ("icmp eq", "icmp eq", "fcmp oeq"),
    "ne": ("icmp ne", "icmp ne", "fcmp une"),
    "lt": ("icmp slt", "icmp ult", "fcmp olt"),
    "le": ("icmp sle", "icmp ule", "fcmp ole"),
    "and": ("and", "and", None),
    "or": ("or", "or", None),
    "xor": ("xor", "xor", None),
    "shl": ("shl", "shl", None),
    "shr": ("ashr", "lshr", None),
    "sat_add": ("llvm.sadd.sat", "llvm.uadd.sat", None),
    "sat_sub": ("llvm.ssub.sat", "llvm.usub.sat", None),
    "popcount": ("llvm.ctpop", "llvm.ctpop", None),
    "clz": ("llvm.ctlz", "llvm.ctlz", None),
    "quotient": ("sdiv", "udiv", None),
    "neg": (None, None, "fneg"),
    "abs": ("llvm.abs", None, "llvm.fabs"),
    "fma": (None, None, "llvm.fma"),
    "sqrt": (None, None, "llvm.sqrt"),
    "floor": (None, None, "llvm.floor"),
    "ceil": (None, None, "llvm.ceil"),
    "trunc": (None, None, "llvm.trunc"),
    "round": (None, None, "llvm.roundeven"),
    "round_away": (None, None, "llvm.round"),
}
Operand: TypeAlias = Value | tuple[str, str]  # or a type and a literal


def column(dtype: DType) -> int:
    """Of a row of `SPELLINGS`."""
    return 2 if dtype.is_float else 0 if dtype.is_signed else 1


def type_of(value: Value) -> str:
    return "ptr" if isinstance(value, Pointer) else _type(value.dtype, value.width)


@cache
def _type(dtype: DType, width: int) -> str:
    element = "i1" if dtype == BOOL else _FLOAT_TYPES.get(dtype) or f"i{dtype.bits}"
    return "void" if not width else element if width == 1 else f"<{width} x {element}>"


def suffix(value: Value) -> str:
    """As in the name of an overloaded intrinsic."""
    element = f"{'f' if value.dtype.is_float else 'i'}{1 if value.dtype == BOOL else value.dtype.bits}"
    return element if value.width == 1 else f"v{value.width}{element}"


def _literal(value: Value) -> str:
    numbers = [f"0x{struct.pack('>d', n).hex()}" if value.dtype.is_float else str(int(n)) for n in value.detail]
    if len(numbers) < 2:
        return numbers[0] if numbers else "undef"
    element = _type(value.dtype, 1)
    return f"<{', '.join(f'{element} {number}' for number in numbers)}>"


class Printer:
    """`special` prints what the instruction set has a way of its own for, and returns None for the rest."""

    def __init__(self, special: Callable[[Printer, Value], str | None], attributes: str) -> None:
        self._special, self._attributes = special, attributes
        self._declarations: dict[str, str] = {}
        self._lines: list[str] = []
        self._names: dict[Value, str] = {}
        self._numbers, self._block, self._imported = count(), "", set[str]()

    def module(self, module: Module) -> str:
        self._imported = module.imported
        for symbol, content in module.tables.items():
            text = "".join(f"\\{byte:02x}" for byte in content)
            self._declarations[symbol] = f'@{symbol} = private constant [{len(content)} x i8] c"{text}", align 16'
        self._declarations |= {function.symbol: "" for function in module.functions}
        for function in module.functions:
            self._function(function)
        return "\n".join([*filter(None, self._declarations.values()), *self._lines, "!0 = !{}\n"])

    def name(self, value: Value) -> str:
        if value not in self._names:
            if value.op == "global":
                external = f"@{value.detail} = external hidden constant [0 x i8], align 64"
                self._declarations.setdefault(value.detail, external)
                return f"@{value.detail}"
            is_null = isinstance(value, Pointer) and value.op == "constant"
            self._names[value] = "null" if is_null else _literal(value) if value.op == "constant" else self._fresh()
        return self._names[value]

    def typed(self, operand: Operand) -> str:
        return f"{type_of(operand)} {self.name(operand)}" if isinstance(operand, Value) else " ".join(operand)

    def intrinsic(self, name: str, result: str, *operands: Operand) -> str:
        kinds = ", ".join(type_of(each) if isinstance(each, Value) else each[0] for each in operands)
        is_own = not name.startswith("llvm.") and name not in self._imported
        self._declarations.setdefault(name, f"declare {'hidden ' * is_own}{result} @{name}({kinds})")
        return f"call {result} @{name}({', '.join(map(self.typed, operands))})"

    def _fresh(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def step(self, text: str) -> str:
        self._lines.append(f"{(name := self._fresh())} = {text}")
        return name

    def _label(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._block = label

    def heading(self, function: Function, parameters: str) -> str:
        linkage, result = function.linkage.removeprefix("public"), function.result
        return (
            f"define {linkage} {type_of(result) if result else 'void'} @{function.symbol}({parameters}) "
            f'{"noinline " * (linkage == "internal")}{self._attributes} section ".text.{function.symbol}" {{'
        )

    def _function(self, function: Function) -> None:
        def parameter(value: Value) -> str:
            reach = f" dereferenceable({value.detail})" if value.detail else ""
            return f"{type_of(value)}{'' if value.detail is None else ' noalias'}{reach} {self.name(value)}"

        result = function.result
        self._lines.append(self.heading(function, ", ".join(map(parameter, function.parameters))))
        self._label("entry")
        self._body(function.body)
        self._lines += [f"ret {self.typed(result) if result else 'void'}", "}\n"]

    def _body(self, body: Sequence[Node]) -> None:
        for node in body:
            if isinstance(node, Repeat):
                self._repeat(node)
            elif isinstance(node, Branch):
                self._branch(node)
            elif node.op == "bitcast" and type_of(node) == type_of(node.args[0]):
                self._names[node] = self.name(node.args[0])
            else:
                text = self._special(self, node) or self._instruction(node)
                self._lines.append(f"{self.name(node)} = {text}" if node.width else text)

    def _phi(self, value: Value, *sources: tuple[str, str]) -> str:
        return f"{self.name(value)} = phi {type_of(value)} {', '.join(f'[{v}, %{block}]' for v, block in sources)}"

    def _repeat(self, loop: Repeat) -> None:
        entry, head, after = self._block, self._fresh("loop"), self._fresh("done")
        self._lines.append(f"br label %{head}")
        self._label(head)
        top = len(self._lines)
        self._body(loop.body)
        following = self.step(f"add nsw {self.typed(loop.counter)}, 1")
        again = self.step(f"icmp ne i64 {following}, {self.name(loop.stop)}")
        again = self.step(f"and i1 {again}, {self.name(loop.going)}") if loop.going else again
        self._lines.append(f"br i1 {again}, label %{head}, label %{after}")
        ends = zip([loop.start, *loop.initial], [following, *map(self.name, loop.final)], strict=True)
        self._lines[top:top] = [
            self._phi(value, (self.name(first), entry), (last, self._block))
            for value, (first, last) in zip([loop.counter, *loop.carried], ends, strict=True)
        ]
        self._label(after)

    def _branch(self, branch: Branch) -> None:
        *labels, after = (self._fresh(name) for name in ("then", "else", "join"))
        self._lines.append(f"br {self.typed(branch.flag)}, label %{labels[0]}, label %{labels[1]}")
        ends = []
        for label, body in zip(labels, branch.bodies, strict=True):
            self._label(label)
            self._body(body)
            self._lines.append(f"br label %{after}")
            ends.append(self._block)
        self._label(after)
        for value, *arrived in zip(branch.carried, *branch.arrivals, strict=True):
            self._lines.append(self._phi(value, *zip(map(self.name, arrived), ends, strict=True)))

    def _instruction(self, value: Value) -> str:
        kind, args, detail = type_of(value), value.args, value.detail
        if value.op == "call" and args[0].op == "global":
            return f"notail {self.intrinsic(args[0].detail, kind, *args[1:])}"
        operands = ", ".join(map(self.typed, args))
        match value.op:
            case "call":
                return f"call {kind} {self.name(args[0])}({', '.join(map(self.typed, args[1:]))})"
            case "prefetch":
                return self.intrinsic("llvm.prefetch.p0", kind, args[0], ("i32", "0"), ("i32", "3"), ("i32", "1"))
            case "slot":
                return f"alloca [{detail} x i8], align 16"
            case "advance":
                return f"getelementptr i8, {operands}"
            case "load":
                return self._load(value)
            case "store":
                return f"store {'volatile ' * detail.pinned}{self.typed(args[1])}, {self.typed(args[0])}, align 1"
            case "member":
                return f"extractvalue {{{', '.join([kind] * args[0].detail.ways)}}} {self.name(args[0])}, {detail}"
            case "shuffle":
                mask = ", ".join("i32 poison" if pick is None else f"i32 {pick}" for pick in detail)
                return f"shufflevector {operands}, <{len(detail)} x i32> <{mask}>"
            case "extract" | "insert":
                return f"{value.op}element {operands}, i32 {detail}"
            case "select":
                return f"select {operands}"
            case "bitcast":
                return f"bitcast {operands} to {kind}"
            case "convert":
                return self._convert(value)
        name = SPELLINGS[value.op][column(args[0].dtype)] or ""
        if name.startswith("llvm."):
            is_defined = [("i1", "false")] * (name in ("llvm.abs", "llvm.ctlz"))
            return self.intrinsic(f"{name}.{suffix(value)}", kind, *args, *is_defined)
        return f"{name}{' nsw' * bool(detail)} {type_of(args[0])} {', '.join(map(self.name, args))}"

    def _load(self, value: Value) -> str:
        access, kind = value.detail, type_of(value)
        opcode = "load volatile" if access.pinned else "load"
        where = f"{self.typed(value.args[0])}, align 1"
        where += ", !invariant.load !0" * (access.invariant and not access.pinned)
        if not access.part:
            return f"{opcode} {kind}, {where}"
        bits = value.dtype.bits * access.part  # LLVM would widen each lane of a vector that is under a register
        piece, holder = self.step(f"{opcode} i{bits}, {where}"), f"<{value.bits // bits} x i{bits}>"
        return f"bitcast {holder} {self.step(f'insertelement {holder} undef, i{bits} {piece}, i32 0')} to {kind}"

    def _convert(self, value: Value) -> str:
        (source,), result = value.args, value.dtype
        grows = source.dtype == BOOL or result.bits > source.dtype.bits
        if source.dtype.is_float and not result.is_float:
            name = f"llvm.fpto{'s' if result.is_signed else 'u'}i.sat.{suffix(value)}.{suffix(source)}"
            return self.intrinsic(name, type_of(value), source)
        if result.is_float:
            opcode = ("sitofp", "uitofp", "fpext" if grows else "fptrunc")[column(source.dtype)]
        else:
            opcode = ("sext", "zext")[column(source.dtype)] if grows else "trunc"
        return f"{opcode} {self.typed(source)} to {type_of(value)}"
