"""Prints a program in the Python dialect, which `edgec.script.from_source` parses back to an equal program."""

from __future__ import annotations

import json
import keyword
import math
import re
from collections import Counter
from collections.abc import Iterator as Yields
from collections.abc import Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np

from edgec.ir.dtypes import BOOL, INDEX
from edgec.ir.expr import CONVERSIONS, TRUE, ZERO, Buffer, Call, Const, Expr, Load, Parameter, Var, as_expr, size_of
from edgec.ir.sizes import Size, is_bounded
from edgec.ir.specializing import sizes_of
from edgec.ir.stmt import Allocate, Annotations, Block, If, Iterator, Loop, PrimFunc, Region, Seq, Stmt, Store
from edgec.ir.visit import subexpressions

# Python's precedences, loosest first.
_OR, _AND, _NOT, _COMPARE, _BIT_OR, _BIT_XOR, _BIT_AND, _SHIFT, _SUM, _PRODUCT, _UNARY, _ATOM = range(12)
_INFIX = {
    "add": ("+", _SUM),
    "sub": ("-", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "floordiv": ("//", _PRODUCT),
    "floormod": ("%", _PRODUCT),
    "shl": ("<<", _SHIFT),
    "shr": (">>", _SHIFT),
    "and": ("&", _BIT_AND),
    "or": ("|", _BIT_OR),
    "xor": ("^", _BIT_XOR),
    "eq": ("==", _COMPARE),
    "ne": ("!=", _COMPARE),
    "lt": ("<", _COMPARE),
    "le": ("<=", _COMPARE),
}
_LOOPS = {"serial": "T.serial", "parallel": "T.parallel", "vectorized": "T.vectorized", "unrolled": "T.unroll"}
_RESERVED = frozenset({"T", "range", "float", *keyword.kwlist})
_LONGEST_REPEATED, _LONGEST = 40, 160  # characters of a subexpression, beyond which it gets a name


def to_script(program: PrimFunc) -> str:
    """The text leaves out the contents of constants."""
    return _Printer().program(program)


def _identifier(name: str) -> str:
    """Never with a leading underscore: those names are kept for subexpressions."""
    word = re.sub(r"[^A-Za-z0-9_]", "_", name).lstrip("_")
    return word if word[:1].isalpha() else f"v{word}"


def _literal(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return json.dumps(value) if value.isascii() else repr(value)
    return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)


def _number(node: Const) -> str:
    if node.dtype.is_float:
        short = float(str(np.dtype(node.dtype).type(node.value)))
        return _literal(short if Const(short, node.dtype) is node else node.value)
    return repr(node.value)


def _mapping(annotations: Annotations) -> str:
    return "{" + ", ".join(f"{_literal(key)}: {_literal(value)}" for key, value in sorted(annotations.items())) + "}"


def _is_plain(stmt: Stmt) -> bool:
    return isinstance(stmt, Loop) and stmt.kind == "serial" and not stmt.annotations


def _is_count(stmt: Stmt) -> bool:
    return isinstance(stmt, Loop) and _is_plain(stmt) and stmt.start is ZERO and stmt.length is not None


def _allocates(stmt: Stmt) -> bool:
    if isinstance(stmt, Seq):
        return any(map(_allocates, stmt.stmts))
    return isinstance(stmt, Allocate)


class _Printer:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 0
        self._names: dict[Var | Buffer, str] = {}
        self._visible: dict[str, None] = dict.fromkeys(_RESERVED)
        self._domains: dict[Expr, tuple[Size | None, Size | None]] = {}
        self._texts: dict[Expr, tuple[str, int]] = {}
        self._temporaries = 0

    def program(self, program: PrimFunc) -> str:
        for size in sizes_of(program):
            ends = [f", min={size.least}"] * bool(size.least) + [f", max={size.largest}"] * is_bounded(size)
            self._line(f'{self._declare(Parameter(size))} = T.var("{size.name}"{"".join(ends)})')
        params = list(map(self._parameter, program.params))
        name = _identifier(program.name)
        listed = ", ".join(params)
        if len(listed) > 100:
            listed = "".join(f"\n    {param}," for param in params) + "\n"
        self._line("@T.prim_func")
        self._nested(f"def {name + '_' * (name in _RESERVED)}({listed}):", program.body)
        return "\n".join(self._lines) + "\n"

    def _parameter(self, buffer: Buffer) -> str:
        if not buffer.by_value:
            return f"{self._declare(buffer)}: T.Buffer({self._traits(buffer)})"
        sizes = (name for item, name in self._names.items() if isinstance(item, Parameter) and item.name == buffer.name)
        return f"{next(sizes, None) or self._declare(buffer)}: T.{buffer.dtype}"

    def _size(self, size: Size) -> str:
        return self._expressions(as_expr(size))[0]

    def _sizes(self, sizes: Sequence[Size]) -> str:
        return f"({', '.join(map(self._size, sizes))}{',' * (len(sizes) == 1)})"

    def _line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def _suite(self) -> Yields[None]:
        visible, lines = len(self._visible), len(self._lines)
        self._depth += 1
        yield
        if len(self._lines) == lines:
            self._line("pass")
        self._depth -= 1
        while len(self._visible) > visible:
            self._visible.popitem()

    def _nested(self, header: str, body: Stmt) -> None:
        self._line(header)
        with self._suite():
            self._statement(body)

    def _declare(self, item: Var | Buffer) -> str:
        name = stem = _identifier(item.name)
        suffix = 0
        while name in self._visible:
            suffix += 1
            name = f"{stem}_{suffix}"
        self._visible[name] = None
        self._names[item] = name
        return name

    def _name(self, item: Var | Buffer) -> str:
        return self._names.get(item) or self._declare(item)

    def _traits(self, buffer: Buffer) -> str:
        dtype = f"{buffer.dtype.kind}{buffer.bits}" if buffer.bits else buffer.dtype
        traits = [self._sizes(buffer.shape), _literal(dtype)]
        if buffer.scope != "global":
            traits.append(f"scope={_literal(buffer.scope)}")
        if buffer.layout:
            traits.append(f"strides={self._sizes(buffer.layout)}")
        if buffer.bounds:
            traits.append(f"bounds={tuple(map(int, buffer.bounds))}")
        if buffer.name != self._names[buffer]:
            traits.append(f"name={_literal(buffer.name)}")
        return ", ".join(traits)

    def _statement(self, stmt: Stmt, ends_suite: bool = True) -> None:
        match stmt:
            case Store():
                element, value = self._expressions(Load(stmt.buffer, stmt.indices), stmt.value, stored=True)
                self._line(f"{element} = {value}")
            case Seq():
                for position, inner in enumerate(stmt.stmts, 1):
                    self._statement(inner, ends_suite and position == len(stmt.stmts))
            case Loop():
                self._loop(stmt)
            case If():
                (condition,) = self._expressions(stmt.condition)
                self._nested(f"if {condition}:", stmt.then)
                if stmt.otherwise:
                    self._nested("else:", stmt.otherwise)
            case Allocate() if not ends_suite:
                self._nested("with T.scope():", stmt)
            case Allocate():
                for buffer in stmt.buffers:
                    self._line(f"{self._declare(buffer)} = T.alloc_buffer({self._traits(buffer)})")
                self._statement(stmt.body, ends_suite=not _allocates(stmt.body))
            case Block():
                self._line(f"with T.block({_literal(stmt.name)}):")
                with self._suite():
                    self._block(stmt)

    def _loop(self, loop: Loop) -> None:
        nest = [loop]
        while _is_count(nest[-1]) and isinstance(inner := nest[-1].body, Loop) and _is_count(inner):
            nest.append(inner)
        if len(nest) > 1:
            callee, arguments = "T.grid", self._expressions(*(each.stop for each in nest))
        else:
            callee = "range" if _is_plain(loop) else _LOOPS[loop.kind]
            arguments = self._expressions(loop.start, loop.stop)[loop.start is ZERO :]
            arguments += [f"annotations={_mapping(loop.annotations)}"] if loop.annotations else []
        for each in nest:
            self._domains[each.var] = size_of(each.start), size_of(each.stop)
        variables = [self._declare(each.var) for each in nest]
        self._nested(f"for {', '.join(variables)} in {callee}({', '.join(arguments)}):", nest[-1].body)
        for each, name in zip(nest, variables, strict=True):
            self._domains.pop(each.var, None)
            del self._visible[name]

    def _block(self, block: Block) -> None:
        predicate, *bindings = self._expressions(block.predicate, *(it.binding for it in block.iterators))
        outer_names = {it.var: self._names[it.var] for it in block.iterators if it.var in self._names}
        self._iterators(list(zip(block.iterators, bindings, strict=True)))
        if block.predicate is not TRUE:
            self._line(f"T.where({predicate})")
        for verb, regions in (("reads", block.reads), ("writes", block.writes)):
            if regions is not None:
                self._line(f"T.{verb}({', '.join(map(self._region, regions))})")
        if block.annotations:
            self._line(f"T.block_attr({_mapping(block.annotations)})")
        if block.init:
            self._nested("with T.init():", block.init)
        self._statement(block.body)
        self._names.update(outer_names.items())

    def _iterators(self, bound: Sequence[tuple[Iterator, str]]) -> None:
        for whole, run in groupby(
            bound, lambda pair: self._domains.get(pair[0].binding) == (pair[0].start, pair[0].stop)
        ):
            group = list(run)
            if whole and len(group) > 1:
                names = ", ".join(self._declare(it.var) for it, _ in group)
                kinds = "".join(it.kind[0].upper() for it, _ in group)
                self._line(f'{names} = T.axis.remap("{kinds}", [{", ".join(text for _, text in group)}])')
                continue
            for it, text in group:
                domain = self._sizes((it.start, it.stop)) if it.start else self._size(it.stop)
                self._line(f"{self._declare(it.var)} = T.axis.{it.kind}({domain}, {text})")

    def _region(self, region: Region) -> str:
        spans = []
        for start, stop in region.ranges:
            is_point = stop is (Const(start.value + 1) if isinstance(start, Const) else start + 1)
            spans.append(":".join(self._expressions(start) if is_point else self._expressions(start, stop)))
        return f"{self._name(region.buffer)}[{', '.join(spans) or '()'}]"

    def _expressions(self, *roots: Expr, stored: bool = False) -> list[str]:
        """Their text, after printing a line for each subexpression that is long, or repeated and not short.

        With `stored`, the first root is the element that the second is assigned to.
        """
        nodes = subexpressions(*roots)
        uses = Counter(arg for node in nodes for arg in node.args)
        self._texts = {}
        target = ""
        for node in nodes:
            text, precedence = self._spell(node)
            target = text if node is roots[0] else target
            if node.args and uses[node] and len(text) > (_LONGEST_REPEATED if uses[node] > 1 else _LONGEST):
                self._line(f"_{self._temporaries} = {text}")
                text, precedence = f"_{self._temporaries}", _ATOM
                self._temporaries += 1
            self._texts[node] = text, precedence
        texts = [self._text(root, bare=stored or root.dtype == INDEX) for root in roots]
        return [target, texts[1]] if stored else texts

    def _text(self, node: Expr, at_least: int = _OR, bare: bool = False) -> str:
        """`bare` says that a plain number would be given the right type here."""
        if bare and isinstance(node, Const):
            return _number(node)
        text, precedence = self._texts[node]
        return text if precedence >= at_least else f"({text})"

    def _spell(self, node: Expr) -> tuple[str, int]:
        if isinstance(node, Var):
            return self._name(node), _ATOM
        if isinstance(node, Const):
            return f"T.{node.dtype}({_number(node)})", _ATOM
        if isinstance(node, Load) and node.buffer.by_value:
            return self._name(node.buffer), _ATOM
        if isinstance(node, Load):
            inside = ", ".join(self._text(index, bare=True) for index in node.args)
            return f"{self._name(node.buffer)}[{inside or '()'}]", _ATOM
        assert isinstance(node, Call)
        op, first, last = node.op, node.args[0], node.args[-1]
        if op == "cast":
            return f'{self._text(first, _ATOM)}.astype("{node.dtype}")', _ATOM
        if op in CONVERSIONS:
            return f'T.{op}({self._text(first)}, "{node.dtype}")', _ATOM
        if op == "not" and node.dtype == BOOL:
            return f"not {self._text(first, _NOT)}", _NOT
        if op in ("neg", "not"):
            return ("-" if op == "neg" else "~") + self._text(first, _UNARY), _UNARY
        bare = _bare_operands(node)
        if op not in _INFIX:
            operands = (self._text(arg, bare=plain) for arg, plain in zip(node.args, bare, strict=True))
            return f"T.{'if_then_else' if op == 'select' else op}({', '.join(operands)})", _ATOM
        symbol, precedence = _INFIX[op]
        if op in ("and", "or") and node.dtype == BOOL and not last.reads_memory:  # Python's words skip such a read
            symbol, precedence, bare = op, _AND if op == "and" else _OR, [False, False]
        left = self._text(first, precedence + (precedence == _COMPARE), bare[0])
        return f"{left} {symbol} {self._text(last, precedence + 1, bare[1])}", precedence


def _bare_operands(node: Call) -> list[bool]:
    """Which operands may be plain numbers: one of those that share a type must carry it."""
    first = int(node.op == "select")
    bare = [position >= first for position in range(len(node.args))]
    if all(isinstance(arg, Const) for arg in node.args[first:]):
        bare[first] = False
    if node.op in ("shl", "shr", "rounding_shr") and isinstance(amount := node.args[1], Const):
        bare[1] = 0 <= amount.value < node.dtype.bits
    return bare
