"""Builds functions of the vector IR, sharing pure instructions and hoisting them out of loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from edgec.ir.dtypes import BOOL, INT64, DType
from edgec.ir.expr import COMPARISONS
from edgec.vector_ir.nodes import EFFECTS, Access, Branch, Node, Pointer, Repeat, Value, walk

_SLOW = ("div", "sqrt")
_V = TypeVar("_V", bound=Value)


@dataclass
class Module:
    functions: list[Function] = field(default_factory=list)
    tables: dict[str, bytes] = field(default_factory=dict)  # its own constants, by symbol
    shared: dict[str, int] = field(default_factory=dict)  # the bytes of each buffer in a GPU's shared memory
    imported: set[str] = field(default_factory=set)  # the functions that it calls in other libraries
    keeps_order: bool = False  # whether nothing may reorder its instructions


@dataclass
class _Level:
    """A loop's body or a branch. Until it closes, its parent's code ends just before it."""

    nodes: list[Node] = field(default_factory=list)
    shared: dict[tuple[Any, ...], Value] = field(default_factory=dict)


class Function:
    def __init__(
        self, module: Module, symbol: str, parameters: Sequence[Value], linkage: Literal["public", "hidden", "internal"]
    ) -> None:
        self.symbol, self.parameters, self.linkage = symbol, parameters, linkage
        self.tables, self.imported = module.tables, module.imported  # not the module: a cycle is slow to free
        self.result: Value | None = None
        self.block: tuple[int, ...] = ()  # on a GPU, the threads that run it together
        self._levels = [_Level()]
        self.body = self._levels[0].nodes
        module.functions.append(self)

    @property
    def depth(self) -> int:
        return len(self._levels) - 1

    def add(self, value: _V, depth: int = -1) -> _V:
        """Places an instruction that is not to be shared."""
        self.settle(*value.args)
        self._levels[depth].nodes.append(value)
        value.depth = depth % len(self._levels)
        return value

    def settle(self, *values: Value) -> None:
        """Makes those loads that were put off."""
        for value in values:
            if pointer := value.deferred:
                value.deferred, value.args = None, (pointer(),)
                self.add(value)

    def pure(self, op: str, dtype: DType, width: int, *args: Value, detail: Any = None, hoist: bool = False) -> Value:
        """An instruction with no effect. `hoist` puts it at the outermost level that knows its operands."""
        key = (op, dtype, width, args, detail)
        self.settle(*args)
        depth = max([arg.depth for arg in args], default=0) if hoist else self.depth
        for level in self._levels[: depth + 1]:
            if found := level.shared.get(key):
                return found
        is_pointer = op in ("advance", "global") or (op == "select" and isinstance(args[1], Pointer))
        value = self._levels[depth].shared[key] = Pointer(op, args, detail) if is_pointer else Value(*key)
        return self.add(value, depth) if args else value

    def constant(self, dtype: DType, *numbers: float) -> Value:
        key = ("constant", dtype, repr(numbers))  # 0.0 equals -0.0
        shared = self._levels[0].shared
        return shared.get(key) or shared.setdefault(key, Value("constant", dtype, len(numbers), (), numbers))

    def undefined(self, dtype: DType, width: int) -> Value:
        return self.pure("constant", dtype, width, detail=(), hoist=True)

    def like(self, model: Value, *args: Value) -> Value:
        """A constant or a pure instruction of another function, made here from these arguments."""
        if model.op == "constant":
            return (
                self.constant(model.dtype, *model.detail) if model.detail else self.undefined(model.dtype, model.width)
            )
        if model.op == "bitcast":
            return self.bitcast(args[0], model.dtype)
        return self.pure(model.op, model.dtype, model.width, *args, detail=model.detail)

    def address_of(self, symbol: str) -> Value:
        return self.pure("global", INT64, 1, detail=symbol, hoist=True)

    def scalar(self, op: str, *operands: Value | int, detail: Any = None, hoist: bool = True) -> Value:
        """An operation on indices, flags or pointers. Plain numbers take the type of the other operands."""
        dtype = next((each.dtype for each in operands[op == "select" :] if isinstance(each, Value)), INT64)
        args = [each if isinstance(each, Value) else self.constant(dtype, each) for each in operands]
        return self.pure(op, BOOL if op in COMPARISONS else dtype, 1, *args, detail=detail, hoist=hoist)

    def convert(self, value: Value, dtype: DType, hoist: bool = False) -> Value:
        return self.pure("convert", dtype, value.width, value, hoist=hoist)

    def bitcast(self, value: Value, dtype: DType, hoist: bool = False) -> Value:
        if value.op == "bitcast" and value.args[0].dtype == dtype:
            return value.args[0]
        if value.dtype == dtype:
            return value
        return self.pure("bitcast", dtype, value.bits // dtype.bits, value, hoist=hoist)

    def advance(self, pointer: Value, distance: Value | int, hoist: bool = True) -> Value:
        step = self.constant(INT64, distance) if isinstance(distance, int) else distance
        return self.pure("advance", INT64, 1, pointer, step, hoist=hoist) if distance else pointer

    def load(self, dtype: DType, pointer: Value) -> Value:
        return self.add(Value("load", dtype, 1, (pointer,), Access()))

    def store(self, pointer: Value, *values: Value, access: Access | None = None, depth: int = -1) -> None:
        self.add(Value("store", values[0].dtype, 0, (pointer, *values), access or Access()), depth)

    def call(self, callee: Value, *arguments: Value, result: DType | None = None) -> Value:
        return self.add(Value("call", result or INT64, int(bool(result)), (callee, *arguments)))

    def stack_slot(self, size: int) -> Value:
        slot = Pointer("slot", detail=size)
        self.body.insert(0, slot)
        return slot

    @contextmanager
    def _nested(self) -> Iterator[list[Node]]:
        self._levels.append(_Level())
        yield self._levels[-1].nodes
        self._levels.pop()

    def _carried(self, like: Sequence[Value]) -> list[Value]:
        values = [Value("carried", each.dtype, each.width) for each in like]
        for value in values:
            value.depth = self.depth
        return values

    @contextmanager
    def repeat(self, start: Value, stop: Value, trips: float, initial: Sequence[Value] = ()) -> Iterator[Repeat]:
        """The caller emits the body, and sets `final` if anything is carried."""
        with self._nested() as body:
            counter, *carried = self._carried([start, *initial])
            loop = Repeat(counter, start, stop, trips, carried, initial, (), body)
            yield loop
        self._levels[-1].nodes.append(loop)
        for value in loop.final:  # what is made from them later comes after the loop
            value.depth = min(value.depth, self.depth)

    def branch(self, flag: Value, *sides: Callable[[], list[Value]]) -> Sequence[Value]:
        """Each side emits its code and returns its values. Gives those of the side that ran."""
        bodies, arrivals = [], []
        self.settle(flag)
        for side in sides:
            with self._nested() as body:
                bodies.append(body)
                arrivals.append(side())
        branch = Branch(flag, bodies, arrivals, self._carried(arrivals[0]))
        self._levels[-1].nodes.append(branch)
        return branch.carried

    def finish(self, result: Value | None) -> None:
        """Sets what it returns, and drops what nothing uses."""
        self.result, live = result, {result}
        _hoist_slow(self.body)
        nodes = list(walk(self.body))
        for node in reversed(nodes):
            if not isinstance(node, Value) or node.op in EFFECTS or node in live:
                live.update(node.args)
        for body in (self.body, *(inner for node in nodes if not isinstance(node, Value) for inner in node.bodies)):
            body[:] = [node for node in body if not isinstance(node, Value) or node.op in EFFECTS or node in live]


def _hoist_slow(body: list[Node]) -> None:
    """Moves divisions and roots that do not change out of their loops. LLVM does so only for cheap instructions."""
    for node in [node for node in body if not isinstance(node, Value)]:
        for inner in node.bodies:
            _hoist_slow(inner)
        if not (isinstance(node, Repeat) and any(getattr(value, "op", "") in _SLOW for value in node.body)):
            continue
        fixed: list[Value] = []
        for value in node.body:
            if isinstance(value, Value) and value.op not in (*EFFECTS, "load"):
                fixed += [value] * all(arg.depth < node.counter.depth or arg in fixed for arg in value.args)
        moved = {value for value in fixed if value.op in _SLOW}
        for value in reversed(fixed):
            moved.update(value.args if value in moved else ())
        hoisted = [value for value in fixed if value in moved]
        for value in hoisted:
            value.depth = node.counter.depth - 1
        node.body[:] = [value for value in node.body if value not in hoisted]
        body[body.index(node) : body.index(node)] = hoisted
