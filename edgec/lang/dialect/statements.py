"""Parses one function of the dialect into a program."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Iterator as Yields
from collections.abc import Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edgec.errors import ProgramError
from edgec.ir.dtypes import DTYPES, INT32, INT64, DType
from edgec.ir.expr import ZERO, Buffer, Const, Expr, Load, Parameter, Var, size_of
from edgec.ir.linear import bounds
from edgec.ir.simplify import simplify
from edgec.ir.sizes import Size, largest, least
from edgec.ir.specializing import sizes_of
from edgec.ir.stmt import Allocate, If, Iterator, Loop, PrimFunc, Region, Stmt, Store, seq
from edgec.ir.visit import buffers_written, loads
from edgec.lang.dialect import directives
from edgec.lang.dialect.blocks import BlockHeader, bare_block, explicit_block
from edgec.lang.dialect.directives import Allocation, Array, Axis, BlockField, Grid, Range, Suite
from edgec.lang.dialect.expressions import Evaluator, Variable
from edgec.lang.dialect.handles import with_matched_buffers
from edgec.lang.dialect.jumps import MOST_STEPS, Forever, without_jumps
from edgec.lang.dialect.lifetimes import Lifetimes, local_names
from edgec.lang.dialect.source import Source
from edgec.lang.dialect.vocabulary import ScalarType
from edgec.lang.names import UniqueNames
from edgec.lang.tensor import var
from edgec.lang.value import Value, as_value, condition, converted, lifted

MAX_NESTING = 128


class _Retyped(Exception):
    """A variable that started as a plain number has met its type, so what was parsed with another is void."""


@dataclass
class _Suite:
    """A run of statements at one indentation, as far as it has been parsed."""

    later: deque[ast.stmt]
    header: BlockHeader | None  # when the suite is a block's own
    items: list[Stmt | Buffer] = field(default_factory=list)  # a buffer is allocated for all that follows it
    scalars: list[Buffer] = field(default_factory=list)
    variables: dict[str, Buffer] = field(default_factory=dict)  # those that it has started

    def open_header(self, what: str) -> BlockHeader:
        if self.header is None or self.items:
            raise ProgramError(f"{what} belongs at the start of a `with T.block(...)`, before its statements.")
        return self.header

    def finish(self) -> Stmt:
        stmts: deque[Stmt] = deque()
        buffers: deque[Buffer] = deque()
        for item in reversed([seq(()), *self.scalars, *self.items]):
            if isinstance(item, Buffer):
                buffers.appendleft(item)
                continue
            if buffers:
                stmts, buffers = deque([Allocate(tuple(buffers), seq(stmts))]), deque()
            stmts.appendleft(item)
        return seq(stmts)


class FunctionParser:
    def __init__(self, source: Source, function: ast.FunctionDef, outer: Mapping[str, Any], trusted: bool) -> None:
        self._source, self._outer, self._trusted = source, outer, trusted
        self._function, self._sizes = with_matched_buffers(function)
        self._function.body = without_jumps(self._function.body, source)
        self._met_types: dict[ast.expr, DType] = {}  # of variables that start as a number, by where they do

    def _start(self) -> None:
        source, function, outer, trusted = self._source, self._function, self._outer, self._trusted
        self._untyped: dict[Buffer, ast.expr] = {}
        self._buffer_names, self._block_names = UniqueNames(), UniqueNames()
        self._evaluate = Evaluator(source, outer, trusted, self._buffer_names.claim)
        self._locals = local_names(function)
        self._lifetimes = Lifetimes(self._locals)
        self._written_as: dict[Buffer, str] = {}
        self._allocated_inside: dict[Buffer, int] = {}  # this many loops
        self._domains: dict[Var, tuple[Size, Size]] = {}  # of the variables in scope
        self._open_blocks = self._nesting = 0
        # A bare statement's block must not take a name that a later block asks for.
        for node in ast.walk(function):
            match node:
                case ast.withitem(context_expr=ast.Call(args=[ast.Constant(value=str(name))])):
                    self._block_names.reserve(name)

    def parse(self, annotations: Mapping[str, Any]) -> PrimFunc:
        """`annotations` holds the parameters' types where Python has evaluated them already."""
        while True:
            with suppress(_Retyped):
                self._start()
                return self._program(annotations)

    def _program(self, annotations: Mapping[str, Any]) -> PrimFunc:
        function, args = self._function, self._function.args
        with self._source.at(function):
            if args.posonlyargs or args.kwonlyargs or args.vararg or args.kwarg or args.defaults:
                raise ProgramError("a kernel's parameters are plain names, each with a type and no default.")
            params = self._parameters(annotations)
            try:
                body = self._suite(function.body)
            except RecursionError:
                raise ProgramError("this kernel nests too deeply. Split its longest expression.") from None
        tables = {array.buffer: data.copy() for data, array in self._evaluate.tables.values()}
        return PrimFunc(function.name, (*params, *tables), body, {buffer.name: data for buffer, data in tables.items()})

    def _parameters(self, annotations: Mapping[str, Any]) -> list[Buffer]:
        """An integer parameter is a size if a shape uses it, or if it has the name of a size outside the kernel."""
        names, args = self._evaluate.names, self._function.args.args
        for name, call in self._sizes.items():
            names[name] = self._evaluate(call) if call.args else var(name)
        types: dict[ast.arg, Any] = {}
        for arg in sorted(args, key=lambda arg: isinstance(arg.annotation, ast.Call)):
            types[arg] = self._parameter_type(arg, annotations.get(arg.arg))
            if types[arg] in (INT32, INT64) and arg.arg.isascii():
                outer = self._outer.get(arg.arg)
                names[arg.arg] = outer if _size_named(outer) == arg.arg else var(arg.arg)
        self._evaluate.local_names = self._locals
        buffers: dict[str, Buffer] = {}
        for arg in args:
            with self._source.at(arg):
                if arg.arg in buffers:
                    raise ProgramError(f"two parameters are called {arg.arg}.")
                is_scalar = isinstance(types[arg], ScalarType)
                buffer = self._declare(arg.arg, directives.Buffer((), types[arg]) if is_scalar else types[arg])
                buffers[arg.arg] = replace(buffer, by_value=True) if is_scalar else buffer
        used = {size.name: size for size in sizes_of(PrimFunc("", tuple(buffers.values()), seq(())))}
        for name, buffer in buffers.items():
            if not buffer.by_value:
                names[name] = Array(buffer)
            elif name in used and name in names:
                names[name] = Value(Parameter(used[name]))
            elif name not in names or names[name] is not self._outer.get(name):
                names[name] = Value(Load(buffer, ()))
        return list(buffers.values())

    def _parameter_type(self, arg: ast.arg, known: Any) -> directives.Buffer | ScalarType:
        if not isinstance(known, directives.Buffer | ScalarType) and arg.annotation:
            known = self._evaluate(arg.annotation)
        if not isinstance(known, directives.Buffer | ScalarType):
            raise self._source.blame(arg, f'{arg.arg} needs a type such as T.Buffer((64,), "float32") or T.float32.')
        return known

    def _declare(self, variable: str, type_: directives.Buffer) -> Buffer:
        buffer = type_.declare(self._buffer_names.claim(variable if type_.name is None else type_.name))
        self._written_as[buffer], self._allocated_inside[buffer] = variable, len(self._domains)
        return buffer

    @contextmanager
    def _scope(self) -> Yields[None]:
        names, domains, nesting = self._evaluate.names, dict(self._domains), self._nesting
        self._evaluate.names = names.new_child()
        yield
        self._evaluate.names, self._domains, self._nesting = names, domains, nesting

    def _deepen(self) -> None:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise ProgramError(f"loops, blocks and allocations nest more than {MAX_NESTING} deep here.")

    def _suite(self, body: Sequence[ast.stmt], header: BlockHeader | None = None) -> Stmt:
        suite = _Suite(deque(body), header)
        with self._scope():
            while suite.later:
                node = suite.later.popleft()
                with self._source.at(node):
                    self._statement(node, suite)
        return suite.finish()

    def _statement(self, node: ast.stmt, suite: _Suite) -> None:
        match node:
            case ast.Pass() | ast.Expr(value=ast.Constant()):
                pass
            case ast.Assign(targets=[target]):
                self._assign(target, self._evaluate(node.value), suite)
            case ast.AugAssign():
                update = ast.copy_location(ast.BinOp(node.target, node.op, node.value), node)
                self._assign(node.target, self._evaluate(update), suite)
            case ast.AnnAssign(value=ast.expr() as value):
                if not isinstance(type_ := self._evaluate(node.annotation), ScalarType):
                    raise ProgramError("a variable's type must be one such as T.int32.")
                self._assign(node.target, Value(converted(self._evaluate(value), DTYPES[str(type_)])), suite)
            case Forever():
                with self._scope():
                    header = self._loop_header("step", Range(ZERO, Const(MOST_STEPS)))
                    suite.items.append(Loop(*header, self._suite(node.body)))
            case ast.For(orelse=[]):
                suite.items.append(self._loop(node))
            case ast.If():
                self._branch(node, suite)
            case ast.With(items=[ast.withitem(optional_vars=None) as item]):
                self._with(self._evaluate(item.context_expr), node.body, suite)
            case ast.Expr():
                self._block_field(self._evaluate(node.value), suite)
            case _:
                raise ProgramError("a kernel cannot use this kind of statement.")

    def _assign(self, target: ast.expr, value: Any, suite: _Suite) -> None:
        match target:
            case ast.Name():
                self._assign_name(target, value, suite)
            case ast.Subscript(value=ast.Name(id=name)) if isinstance(array := self._evaluate.names.get(name), Array):
                with self._source.at(target):
                    element = array[self._evaluate(target.slice)].expr
                self._store(array.buffer, element.args, value, suite)
            case ast.Tuple() | ast.List():
                if not isinstance(value, tuple | list) or len(value) != len(target.elts):
                    raise ProgramError(f"the right side must have {len(target.elts)} items.")
                names = [each.id if isinstance(each, ast.Name) else "" for each in target.elts]
                if not all(names) or any(isinstance(self._evaluate.names.get(name), Variable) for name in names):
                    value = self._snapshot("held", tuple(value), suite)  # so that a swap reads before it writes
                for each, item in zip(target.elts, value, strict=True):
                    self._assign(each, item, suite)
            case _:
                self._evaluate(target)
                raise ProgramError("only a name, or an element of a parameter or a local buffer, can be assigned.")

    def _assign_name(self, target: ast.Name, value: Any, suite: _Suite) -> None:
        name, names = target.id, self._evaluate.names
        if isinstance(value, Axis):
            names[name] = Value(self._iterator(name, value, suite.open_header("an iterator")))
        elif name in suite.variables and not self._lifetimes.changes(name, suite.later):
            # No loop or branch assigns it again, so from here on it is a name for an expression. That keeps what
            # follows a sum in one statement, which a schedule can fuse with it.
            value = self._for_variable(name, suite.variables[name], value)
            self._written_as.pop(suite.variables[name], None)
            self._bind(name, value, suite)
        elif isinstance(variable := names.get(name), Variable):
            self._store(variable.buffer, (), self._for_variable(name, variable.buffer, value), suite)
        elif isinstance(names.get(name), Array) or (name in names and name not in names.maps[0]):
            raise ProgramError(f"{name} is a buffer, a loop's variable or a constant, and cannot be assigned here.")
        elif isinstance(value, Allocation):
            if not (suite.items and isinstance(suite.items[-1], Buffer)):
                self._deepen()
            suite.items.append(buffer := self._declare(name, value.type))
            names[name] = Array(buffer)
        elif isinstance(value, Array):
            raise ProgramError(f"a buffer has one name. Use {self._written_as[value.buffer]} itself.")
        elif not all(isinstance(item, Value) or _is_static(item) for item in _flattened(value)):
            raise ProgramError("this cannot be given a name. Write it where it is used.")
        elif isinstance(value, Value | int | float) and self._lifetimes.changes(name, suite.later):
            first = Value(converted(value, self._met_types[target])) if target in self._met_types else value
            suite.variables[name] = buffer = self._scalar(name, as_value(first), suite)
            names[name] = Variable(buffer)
            if not isinstance(first, Value | bool):
                self._untyped[buffer] = target
        else:
            self._bind(name, value, suite)

    def _for_variable(self, name: str, buffer: Buffer, value: Any) -> Value:
        try:
            return Value(converted(value, buffer.dtype))
        except ProgramError as error:
            dtype = as_value(value).dtype if isinstance(value, Value | float) else None
            if dtype and buffer in self._untyped:
                self._met_types[self._untyped[buffer]] = dtype
                raise _Retyped from None
            cure = f" Or start it as `{name}: T.{dtype} = ...`." if dtype else ""
            raise ProgramError(f"{name} holds {buffer.dtype}: {error}{cure}") from None

    def _bind(self, name: str, value: Any, suite: _Suite) -> None:
        read = loads(*(item.expr for item in _flattened(value) if isinstance(item, Value)))
        sources = {self._written_as[load.buffer] for load in read if load.buffer in self._written_as}
        stale = sources and self._lifetimes.goes_stale(name, sources, suite.later)
        self._evaluate.names[name] = self._snapshot(name, value, suite) if stale else value

    def _scalar(self, name: str, value: Value, suite: _Suite) -> Buffer:
        buffer = self._declare(name, directives.Buffer((), value.dtype, "register"))
        suite.scalars.append(buffer)
        self._store(buffer, (), value, suite)
        return buffer

    def _snapshot(self, name: str, value: Any, suite: _Suite) -> Any:
        """The value as it is now, whatever is written later."""
        if isinstance(value, tuple):
            return tuple(self._snapshot(name, item, suite) for item in value)
        if not (isinstance(value, Value) and value.expr.reads_memory):
            return value
        buffer = self._scalar(name, value, suite)
        del self._written_as[buffer]
        return Value(Load(buffer, ()))

    def _store(self, buffer: Buffer, indices: tuple[Expr, ...], value: Any, suite: _Suite) -> None:
        if buffer.scope == "constant":
            raise ProgramError(f"{buffer.name} is a constant, so it cannot be written.")
        if isinstance(value, Region):
            raise ProgramError("a kernel reads and writes one element at a time: write a loop for the slice.")
        try:
            stmt: Stmt = Store(buffer, indices, converted(value, buffer.dtype))
        except ProgramError as error:
            raise ProgramError(f"{buffer.name} holds {buffer.dtype}: {error}") from None
        if not self._open_blocks:
            assert isinstance(stmt, Store)
            loops = list(self._domains)
            within = set(loops[self._allocated_inside[buffer] :])
            stmt = bare_block(self._block_names.claim(buffer.name), stmt, loops, self._domains, within)
        suite.items.append(stmt)

    def _loop(self, node: ast.For) -> Stmt:
        over = self._evaluate(node.iter)
        if not isinstance(over, Range | Grid):
            raise self._source.blame(node.iter, "a loop runs over range, T.grid, T.parallel, T.vectorized or T.unroll.")
        ranges = over.ranges if isinstance(over, Grid) else (over,)
        targets = node.target.elts if isinstance(node.target, ast.Tuple | ast.List) else [node.target]
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        if not len(names) == len(targets) == len(ranges):
            raise self._source.blame(node.target, f"this needs one name for each of its {len(ranges)} loops.")
        with self._scope():
            headers = [self._loop_header(name, each) for name, each in zip(names, ranges, strict=True)]
            body = self._suite(node.body)
        # These are read again inside the loop, where Python would have read them once.
        reread = [each.start for each in ranges if each.step != 1] + [each.stop for each in ranges[1:]]
        if any(load.buffer in buffers_written(body) for load in loads(*reread)):
            raise ProgramError("this loop overwrites what its bounds were read from. Copy them to a local buffer.")
        for (counter, start, stop), each in zip(reversed(headers), reversed(ranges), strict=True):
            body = Loop(counter, start, stop, body, each.kind, each.annotations)
        return body

    def _loop_header(self, name: str, over: Range) -> tuple[Var, Expr, Expr]:
        """The IR's loops go up by one, so any other counts its steps."""
        self._deepen()
        counter, start, stop = Var(name), over.start, over.stop
        value: Expr = counter
        ranges = {each: (least(low), max(least(low), largest(high) - 1)) for each, (low, high) in self._domains.items()}
        if over.step != 1:
            size, distance = abs(over.step), stop - start if over.step > 0 else start - stop
            value = simplify(start + counter * over.step)
            start, stop = ZERO, simplify((distance + (size - 1)) // size if size > 1 else distance, ranges)
        first, last = (size_of(end) if end.has_sizes else None for end in (start, stop))
        low, high = bounds(start, ranges)[0], bounds(stop, ranges)[1]
        self._domains[counter] = low if first is None else first, high if last is None else last
        self._evaluate.names[name] = Value(value)
        return counter, start, stop

    def _branch(self, node: ast.If, suite: _Suite) -> None:
        test = self._evaluate(node.test)
        if not isinstance(test := lifted(test), Value):
            if not isinstance(test, int | float | str | tuple | None | np.generic):
                raise self._source.blame(node.test, "a condition must be one bool. Index a buffer to get an element.")
            suite.later.extendleft(reversed(node.body if test else node.orelse))
            return
        with self._source.at(node.test), self._scope():
            holds = condition(test)
            self._deepen()
            suite.items.append(If(holds, self._suite(node.body), self._suite(node.orelse) if node.orelse else None))

    def _with(self, opened: Any, body: Sequence[ast.stmt], suite: _Suite) -> None:
        if not isinstance(opened, Suite):
            raise ProgramError("`with` takes T.block(name), T.init() or T.scope().")
        if opened.kind == "scope":
            suite.items.append(self._suite(body))
        elif opened.kind == "init":
            self._block_field(BlockField("init", self._suite(body)), suite)
        else:
            name = self._block_names.claim("block") if opened.name is None else self._block_names.take(opened.name)
            header = BlockHeader()
            self._open_blocks += 1
            with self._scope():
                self._deepen()
                inner = self._suite(body, header)
            self._open_blocks -= 1
            suite.items.append(explicit_block(name, header, inner, self._domains))

    def _iterator(self, name: str, axis: Axis, header: BlockHeader) -> Var:
        domain = axis.domain or (self._domains.get(axis.binding) if isinstance(axis.binding, Var) else None)
        if domain is None:
            raise ProgramError("remap takes plain loop variables. For an expression, use T.axis.spatial(extent, ...).")
        own = Var(name)
        header.iterators.append(Iterator(own, *domain, axis.kind, header.from_outside(axis.binding)))
        self._domains[own] = domain
        return own

    def _block_field(self, given: Any, suite: _Suite) -> None:
        if isinstance(given, directives.FunctionAttributes):
            return
        if not isinstance(given, BlockField):
            raise ProgramError("this expression has no effect. Assign it to an element of a buffer.")
        word = {"predicate": "where", "annotations": "block_attr"}.get(given.name, given.name)
        header = suite.open_header(f"T.{word}")
        if given.name in header.fields:
            raise ProgramError(f"a block has one T.{word}. Join the two.")
        header.fields[given.name] = header.from_outside(given.value) if given.name == "predicate" else given.value


def _size_named(value: Any) -> str | None:
    return value.expr.name if isinstance(value, Value) and isinstance(value.expr, Parameter) else None


def _flattened(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flattened(item)] if isinstance(value, tuple) else [value]


def _is_static(item: Any) -> bool:
    """Whether it can hold no expression, which might be out of date where the name is used."""
    return not isinstance(item, Range | Grid | Axis | BlockField | Region | slice | dict | list)
