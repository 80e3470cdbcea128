"""Evaluates expressions over a frame's lanes, deciding at compile time whatever the ranges decide."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from edgec.codegen.affine import Affine, Frame, IndexArithmetic, Symbol, combine, of_symbol, span
from edgec.codegen.arithmetic import Arithmetic
from edgec.codegen.lanes import Lane, Vector
from edgec.codegen.memory import Memory
from edgec.codegen.narrowing import narrow_factors, narrowed, unwidened
from edgec.codegen.registers import NeedsAddress, RegisterFile
from edgec.codegen.stamps import Recipe, stamped
from edgec.codegen.tiles import Copy
from edgec.codegen.unpacking import load_fields
from edgec.ir.dtypes import BOOL, INDEX, INT32, INT64, UINT8, UINT64, DType
from edgec.ir.expr import COMPARISONS, Buffer, Call, Const, Expr, Load, Var, as_expr, cast, size_of
from edgec.ir.linear import Linear, Ranges, bounds, is_index, linearize
from edgec.ir.simplify import flat_index
from edgec.ir.sizes import UNBOUNDED, Size, largest, least, reach
from edgec.ir.visit import loads, subexpressions
from edgec.isa.base import Isa
from edgec.vector_ir.function import Function
from edgec.vector_ir.nodes import Value


class Test(NamedTuple):
    """A condition that holds in the lanes of `mask` (a bool stands for every lane), where `flag` is true."""

    mask: Any
    flag: Value | None = None

    def sides(self, frame: Frame) -> tuple[Frame | None, Frame | None]:
        """The frame's lanes inside the mask, and those outside it; None where there are none."""
        if not isinstance(self.mask, np.ndarray):
            return (frame, None) if self.mask else (None, frame)
        live = (self.mask if frame.active is None else self.mask[frame.active]).tolist()
        if all(live) or not any(live):
            return (frame, None) if any(live) else (None, frame)
        return frame.only(self.mask), frame.only(~self.mask)


class Evaluator:
    def __init__(
        self, function: Function, isa: Isa, parameters: Sequence[Buffer], read_only: frozenset[Buffer], ranges: Ranges
    ) -> None:
        self.function, self._ranges = function, ranges
        self.arithmetic = Arithmetic(function, isa)
        self.indices = IndexArithmetic(function)
        self.memory = Memory(self.arithmetic, self.indices, parameters, read_only)
        self.registers = RegisterFile(self.arithmetic.shuffler)
        self.status: Value | None = None  # the stack slot that records a bad index
        self.proved: Collection[Load] = ()  # known to lie in their buffers, although ranges do not show it
        self.reloads_addends = False
        self._forms: dict[Any, Linear] = {}
        self.checked: dict[str, int] = {}  # the buffers whose every element is known to be below so much
        self.gathered: dict[str, None] = {}  # the buffers that vector code has read lane by lane

    # Indices

    def affine(self, expr: Expr, frame: Frame) -> Affine | None:
        """None when the lanes differ by amounts that only the run knows."""
        if isinstance(expr, Var):
            return frame.values[expr]
        if expr not in self._forms:
            self._forms[expr] = linearize(expr)
        value = self._sum(self._forms[expr], frame)
        if value is not None and value.may_wrap():
            if size_of(expr) is not None:  # the entry has checked that every buffer can be indexed
                low, high = (min(max(end, -UNBOUNDED), UNBOUNDED) for end in value.bounds())
                return of_symbol(Symbol(self.indices.scalar(value), low, high))
            return self._opaque(expr, frame)
        return value

    def _sum(self, form: Linear, frame: Frame) -> Affine | None:
        if isinstance(copy := frame.values, Copy) and (sums := copy.tile.sums(form)):
            return sums[copy.number]
        parts = []
        for atom, scale in form.terms.items():
            part = frame.values[atom] if isinstance(atom, Var) else self._atom(atom, frame)
            if part is None:
                return None
            parts.append((part, scale))
        return combine(parts, form.constant)

    def _atom(self, atom: Expr, frame: Frame) -> Affine | None:
        if isinstance(atom, Call) and atom.op in ("floordiv", "floormod", "min", "max", "mul"):
            left, right = (self.affine(arg, frame) for arg in atom.args)
            if left is None or right is None:
                return None
            if atom.op == "mul":
                return self.indices.product(left, right)
            if atom.op in ("min", "max"):
                return self.indices.extreme(atom.op, left, right)
            if right.is_constant and right.offset > 0:
                quotient = self.indices.quotient(left, right.offset)
                if quotient is None or atom.op == "floordiv":
                    return quotient
                return self.indices.remainder(left, quotient, right.offset)
        return self._opaque(atom, frame)

    def _opaque(self, expr: Expr, frame: Frame) -> Affine | None:
        """An index by way of its value."""
        if not expr.variables.isdisjoint(frame.lane_variables):
            return None
        lane = (frame.known.get(expr) or self._compute(expr, frame.lane(0) if frame.count > 1 else frame)).lanes[0]
        if isinstance(lane, Const):
            return Affine((), lane.value)
        value = self.function.convert(self.arithmetic.shuffler.gather(INDEX, [lane], 1), INT64)
        low, high = bounds(expr, {var: frame.values[var].bounds() for var in expr.variables})
        if isinstance(source := unwidened(expr), Load) and source.buffer.name in self.checked:
            low, high = 0, min(high, self.checked[source.buffer.name] - 1)
        return of_symbol(Symbol(value, low, high, from_data=size_of(expr) is None))

    def address(self, buffer: Buffer, indices: Sequence[Expr], frame: Frame) -> Affine | None:
        """The offset in elements. An index that comes from data is checked, and is 0 when it is out of range."""
        if not any(index.reads_memory for index in indices):
            address = self._sum(self._flat(buffer, tuple(indices), 0), frame)
            if address is None or not address.from_data:
                return address
        parts = []
        for index, extent, stride in zip(indices, buffer.shape, buffer.strides, strict=True):
            value = self.affine(index, frame)
            if value is not None and value.from_data:
                value = self._checked(value, extent, frame)
            if value is None:
                return None
            if (value := self.indices.product(value, self.size(stride, frame))) is None:
                return None
            parts.append((value, 1))
        return combine(parts)

    def size(self, size: Size, frame: Frame) -> Affine:
        value = self.affine(as_expr(size), frame)
        assert value is not None
        return value

    def _flat(self, buffer: Buffer, indices: tuple[Expr, ...], first_axis: int) -> Linear:
        key = (buffer, indices, first_axis)
        if key not in self._forms:
            self._forms[key] = flat_index(Load(buffer, indices), first_axis, self._ranges)
        return self._forms[key]

    def _checked(self, index: Affine, extent: Size, frame: Frame) -> Affine | None:
        low, high = index.bounds(frame.active)
        if low >= 0 and high < least(extent):
            return index
        if not index.is_uniform:
            return None
        function, (value, limit) = self.function, map(self.indices.scalar, (index, self.size(extent, frame)))
        bad = function.scalar("le", *(function.bitcast(x, UINT64, hoist=True) for x in (limit, value)))
        self.report(self.indices.both(bad, frame.guard) or bad)
        return of_symbol(Symbol(function.scalar("select", bad, 0, value), 0, largest(extent) - 1))

    def report(self, status: Value) -> None:
        """Merges an int32, or a flag, into the status that the function returns."""
        function = self.function
        if self.status is None:
            self.status = function.stack_slot(4)
            function.store(self.status, function.constant(INT32, 0), depth=0)
        earlier = function.load(INT32, self.status)
        merged = ("select", status, 1, earlier) if status.dtype == BOOL else ("or", earlier, status)
        function.store(self.status, function.scalar(*merged))

    # Conditions

    def test(self, condition: Expr, frame: Frame) -> Test | None:
        """None when the lanes differ in a way that only the run knows."""
        if isinstance(condition, Const):
            return Test(condition.value)
        if isinstance(condition, Call) and (found := self._decide(condition, frame)):
            return found
        if not condition.variables.isdisjoint(frame.lane_variables):
            return None
        lanes = self._compute(condition, frame.lane(0) if frame.count > 1 else frame).lanes
        return Test(True, self.arithmetic.shuffler.gather(BOOL, lanes, 1))

    def _decide(self, condition: Call, frame: Frame) -> Test | None:
        if condition.op in ("and", "or", "not"):
            left, right = self.test(condition.args[0], frame), self.test(condition.args[-1], frame)
            if left is None or right is None:
                return None
            if condition.op == "and":
                return Test(left.mask & right.mask, self.indices.both(left.flag, right.flag))
            if left.flag or right.flag:
                return None
            return Test(left.mask | right.mask if condition.op == "or" else left.mask ^ True)
        if isinstance(copy := frame.values, Copy) and (known := copy.tile.outcomes(condition)[copy.number]) is not None:
            return Test(known)
        gap = self.margin(condition, frame)
        if gap is None:
            return None
        low, high = span(gap.terms)
        always, possible = gap.offset + low >= 0, gap.offset + high >= 0
        if condition.op in ("eq", "ne"):
            if gap.terms and np.any(possible & (gap.offset + low <= 0)):
                return None
            equal = gap.offset == 0 if not gap.terms else False
            return Test(equal ^ (condition.op == "ne"))
        if gap.is_uniform:
            return Test(always) if always == possible else Test(True, self.indices.non_negative(gap))
        live = possible if frame.active is None else possible & frame.active
        if always[live].all():
            return Test(always)
        offsets = np.unique(gap.offset[live])
        if len(offsets) > 1:
            return None
        return Test(possible, self.indices.non_negative(Affine(gap.terms, int(offsets[0]))))

    def margin(self, condition: Expr, frame: Frame) -> Affine | None:
        """For a comparison of indices: what is at least 0 where it holds, or is 0 for `==` and `!=`."""
        if not (isinstance(condition, Call) and condition.op in COMPARISONS and all(map(is_index, condition.args))):
            return None
        left, right = (self.affine(arg, frame) for arg in condition.args)
        if left is None or right is None:
            return None
        return combine([(right, 1), (left, -1)], -1 if condition.op == "lt" else 0)

    # Values

    def value(self, expr: Expr, frame: Frame) -> Vector:
        if isinstance(expr, Const):
            return self._masked(expr.dtype, [expr] * frame.count, frame)
        if expr not in frame.known:
            if frame.count > 1 and expr.variables.isdisjoint(frame.lane_variables):
                result = self._masked(expr.dtype, self.value(expr, frame.lane(0)).lanes * frame.count, frame)
            elif is_index(expr) and (index := self.affine(expr, frame)) is not None:
                result = self._index_value(index, frame)
            else:
                result = self._compute(expr, frame)
            frame.known[expr] = result
        return frame.known[expr]

    @staticmethod
    def _masked(dtype: DType, lanes: list[Lane], frame: Frame) -> Vector:
        if frame.active is not None:
            lanes = [lane if live else None for lane, live in zip(lanes, frame.active.tolist(), strict=True)]
        return Vector(dtype, lanes)

    def _index_value(self, index: Affine, frame: Frame) -> Vector:
        offsets = np.broadcast_to(index.offset, frame.count).tolist()
        fixed = self._masked(INDEX, [Const(offset) for offset in offsets], frame)
        if not index.terms:
            return fixed
        base = self.function.convert(self.indices.scalar(Affine(index.terms)), INDEX, hoist=True)
        return self.arithmetic.apply("add", Vector(INDEX, base.lanes * frame.count), fixed)

    def _compute(self, expr: Expr, frame: Frame) -> Vector:
        if isinstance(expr, Load):
            return self._load(expr, frame)
        assert isinstance(expr, Call)
        if expr.op == "select":
            return self._select(expr, frame)
        recipe, operands = _recipe(expr, frame.count > 1)
        if expr.op == "fma" and self.reloads_addends and frame.count > 1:
            values = [*(self.value(arg, frame) for arg in operands[:2]), self._addend(operands[2], frame)]
        else:
            values = [self.value(arg, frame) for arg in operands]
        return stamped(self.arithmetic, recipe, *values)

    def _addend(self, addend: Expr, frame: Frame) -> Vector:
        """The instruction overwrites it. Where loads have their own pipes, loading a constant beats copying it."""
        if isinstance(addend, Const) and addend.value:
            return self.memory.load_constant(addend, frame.count)
        is_constant = isinstance(addend, Load) and addend.buffer.scope == "constant"
        is_whole = is_constant and not addend.variables.isdisjoint(frame.lane_variables)
        return self.value(addend, frame.but(pinned=True, unshared=True) if is_whole else frame)

    def scattering(self, element: Load, frame: Frame) -> frozenset[Var]:
        """The variables of lanes that move an address by amounts that only the run knows."""
        atoms = (atom for index in element.indices for atom in linearize(index).terms if not isinstance(atom, Var))
        found = (atom.variables for atom in atoms if not atom.variables.isdisjoint(frame.lane_variables))
        return frozenset[Var]().union(*found) & frame.lane_variables or frame.lane_variables

    def _lane_by_lane(self, expr: Expr, frame: Frame, apart: frozenset[Var] | None = None) -> Vector:
        """Or in groups of lanes, where only some variables must be taken apart."""
        lanes: list[Lane] = [None] * frame.count
        for own, part in frame.parts(apart or frame.lane_variables):
            part.known = {node: Vector(v.dtype, [v.lanes[at] for at in own]) for node, v in frame.known.items()}
            for lane, value in zip(own, self.value(expr, part).lanes, strict=True):
                lanes[lane] = value
        return Vector(expr.dtype, lanes)

    def _load(self, load: Load, frame: Frame, fill: Const | None = None) -> Vector:
        buffer = load.buffer
        address = self.address(buffer, load.indices, frame)
        if buffer.scope == "register":
            if address is None:
                raise NeedsAddress(buffer)
            return self.registers.read(buffer, address, frame)
        if address is None:
            if found := self._lookup(load, frame):
                return found
            if (apart := self.scattering(load, frame)) == frame.lane_variables:
                self.gathered[buffer.name] = None
                frame = self._with_indices(load, frame)
            return self._lane_by_lane(load, frame, apart)
        if frame.guard and not fill and load not in self.proved and not self._is_inside(buffer, address, frame):
            fill = Const(0, buffer.dtype)
        if self.memory.is_packed(buffer):
            return load_fields(self.memory, buffer, address, frame, fill) or self._lane_by_lane(load, frame)
        return self.memory.load(buffer, address, frame, fill, lambda: self._room_after(load, frame))

    def _with_indices(self, gather: Load, frame: Frame) -> Frame:
        """A frame that knows the adjacent integers that a gather's places come from, by a load for several."""
        known = dict(frame.known)
        is_sure = not frame.guard and all(getattr(n, "op", "") != "select" for n in subexpressions(*gather.indices))
        for entry in loads(*gather.indices) if is_sure else ():
            is_plain = entry.dtype.is_integer and entry.buffer.scope != "register" and not entry.buffer.bits
            if is_plain and not any(at.reads_memory for at in entry.indices) and entry not in known:
                address = self.address(entry.buffer, entry.indices, frame)
                if address is not None and (found := self.memory.load_in_words(entry.buffer, address, frame)):
                    known[entry] = found
        return frame.but(known=known)

    def _room_after(self, load: Load, frame: Frame) -> int:
        """How many elements follow the load's last lane in every iteration: to the end of its row, plane or buffer."""
        room, buffer = 0, load.buffer
        for axis in reversed(range(len(buffer.shape))):
            if load.indices[axis].reads_memory:
                break
            inner = self._sum(self._flat(buffer, load.indices, axis), frame)
            if inner is not None and not inner.from_data:
                room = max(room, self._extent(buffer, axis) - 1 - inner.bounds(frame.active)[1])
        return room

    def _extent(self, buffer: Buffer, first_axis: int = 0) -> int:
        """How many elements the axes from this one on are sure to reach."""
        if buffer not in self.memory.parameters:
            return math.prod(map(largest, buffer.shape[first_axis:]))
        shape = buffer.shape[first_axis:]
        return least(reach(shape, buffer.strides[first_axis:] if buffer.layout else None)) * all(map(least, shape))

    def _is_inside(self, buffer: Buffer, address: Affine, frame: Frame) -> bool:
        low, high = address.bounds(frame.active)
        return low >= 0 and high < self._extent(buffer)

    def _lookup(self, load: Load, frame: Frame) -> Vector | None:
        """Reads a small table from registers."""
        table, size, isa = load.buffer, load.dtype.nbytes(), self.arithmetic.isa
        if (
            len(table.shape) != 1
            or table.dtype == BOOL
            or table.bits
            or not table.is_fixed
            or size > 4
            or frame.count * size < 8
        ):
            return None
        (index,) = load.indices
        low, high = bounds(index, {var: frame.values[var].bounds() for var in index.variables})
        entries = high + 1
        if (
            low < 0
            or entries > table.size
            or entries * size > (256 if size == 1 else isa.table_registers * isa.vector_bytes)
        ):
            return None
        whole = self.memory.load(table, Affine((), np.arange(entries)), Frame(count=entries), None, lambda: 0)
        step, places = isa.lanes(table.dtype), self.value(narrowed(cast(index, DType.of("uint", 8 * size))), frame)
        parts = (
            self.arithmetic.shuffler.gather(table.dtype, whole.lanes[at : at + step], step)
            for at in range(0, entries, step)
        )
        return self.arithmetic.lookup([self.function.bitcast(part, UINT8) for part in parts], places, table.dtype)

    def _select(self, expr: Call, frame: Frame) -> Vector:
        condition, then, otherwise = expr.args
        test = self.test(condition, frame)
        if test is None:
            risky = [load for load in loads(then, otherwise) if load not in loads(condition)]
            if not all(self._is_safe(load, frame) for load in risky):
                return self._lane_by_lane(expr, frame)
            return self.arithmetic.apply("select", *(self.value(arg, frame) for arg in expr.args))
        inside, outside = test.sides(frame)
        if not (inside and outside):
            return self._choose(test.flag, then, otherwise, frame) if inside else self.value(otherwise, frame)
        chosen, rest = self._choose(test.flag, then, otherwise, inside).lanes, self.value(otherwise, outside).lanes
        return Vector(expr.dtype, [a if b is None else b for a, b in zip(chosen, rest, strict=True)])

    def _is_safe(self, load: Load, frame: Frame) -> bool:
        if load in self.proved:
            return True
        if any(index.reads_memory for index in load.indices):
            ranges = {var: frame.values[var].bounds() for var in load.variables}
            spans = [bounds(index, ranges) for index in load.indices]
            return all(low >= 0 and high < least(n) for (low, high), n in zip(spans, load.buffer.shape, strict=True))
        address = self._sum(self._flat(load.buffer, load.indices, 0), frame)
        return address is not None and not address.from_data and self._is_inside(load.buffer, address, frame)

    def _choose(self, flag: Value | None, then: Expr, otherwise: Expr, frame: Frame) -> Vector:
        if flag is None:
            return self.value(then, frame)
        guarded = frame.but(guard=self.indices.both(frame.guard, flag))
        if (
            isinstance(then, Load)
            and isinstance(otherwise, Const)
            and then.buffer.scope != "register"
            and not self.memory.is_packed(then.buffer)
            and self.address(then.buffer, then.indices, guarded) is not None
        ):
            return self._load(then, guarded, otherwise)
        rest = self.value(
            otherwise, frame.but(guard=self.indices.both(frame.guard, self.function.scalar("xor", flag, True)))
        )
        return self.arithmetic.each_register("select", then.dtype, self.value(then, guarded), rest, whole=[flag])


@lru_cache(maxsize=4096)
def _recipe(expr: Call, is_vector: bool) -> tuple[Recipe, Sequence[Expr]]:
    """What computes a call, and from which operands. One instruction may cover a call inside it too."""
    first = expr.args[0]
    inner = first.op if isinstance(first, Call) and isinstance(first.args[-1], Const) else None
    match expr.op:
        case "cast":
            return Recipe(Arithmetic.cast, after=(expr.dtype, inner == "shr")), expr.args
        case "bitcast":
            return Recipe(Arithmetic.reinterpret, after=(expr.dtype,)), expr.args
        case "sat_cast":
            shift = first.args[1] if inner in ("shr", "rounding_shr") else None
            if isinstance(shift, Const) and 0 < shift.value < first.dtype.bits:
                narrowing = expr.dtype, shift.value, inner != "shr"
                return Recipe(Arithmetic.saturating_cast, after=narrowing), first.args[:1]
            return Recipe(Arithmetic.saturating_cast, after=(expr.dtype,)), expr.args
        case "mul" if is_vector and (halves := narrow_factors(expr)):
            return Recipe(_long_product, after=(expr.dtype,)), halves
    return Recipe(Arithmetic.apply, (expr.op,)), expr.args


def _long_product(arithmetic: Arithmetic, left: Vector, right: Vector, dtype: DType) -> Vector:
    return arithmetic.cast(arithmetic.long_multiply(left, right), dtype)
