"""The IR's scalar operations, applied to vectors one register at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from edgec.codegen.lanes import Lane, Shuffler, Vector
from edgec.errors import CompileError
from edgec.ir.dtypes import BOOL, UINT8, DType
from edgec.ir.expr import COMPARISONS, Const
from edgec.isa.base import Isa
from edgec.vector_ir.function import Function
from edgec.vector_ir.nodes import Value


def constant(value: float, dtype: DType, count: int) -> Vector:
    return Vector(dtype, [Const(value, dtype)] * count)


def resized(dtype: DType, bits: int) -> DType:
    return DType.of(dtype.kind, bits)


class Arithmetic:
    """Also the `edgec.intrinsics.record.Machine` that the emitters of intrinsics write to."""

    def __init__(self, function: Function, isa: Isa) -> None:
        self.function, self.isa, self.shuffler = function, isa, Shuffler(function, isa)

    def each_register(
        self,
        op: str,
        dtype: DType,
        *operands: Vector,
        scalar: bool = True,
        step: int = 0,
        detail: Any = None,
        whole: Sequence[Value] = (),
    ) -> Vector:
        """Applies an operation to the operands' registers. `scalar` says whether it also has a form for one lane.

        `whole` are the first operands, which every instruction takes as they are.
        """
        count, widest = len(operands[0]), operands[-1].dtype
        if widest == BOOL:
            step = next((lane[0].width for lane in operands[0].lanes if isinstance(lane, tuple)), 16)
        size = step or self.isa.lanes(widest)
        if count > size:  # lanes that repeat, or that do not count, need no registers of their own
            columns = list(zip(*(operand.lanes for operand in operands), strict=True))
            distinct = [column for column in dict.fromkeys(columns) if None not in column]
            if distinct and 2 * -(-len(distinct) // size) <= -(-count // size):
                few = (Vector(o.dtype, [*lanes]) for o, *lanes in zip(operands, *distinct, strict=True))
                made = self.each_register(op, dtype, *few, scalar=False, step=step, detail=detail, whole=whole)
                return Vector(dtype, list(map(dict(zip(distinct, made.lanes, strict=True)).get, columns)))
        result: list[Lane] = []
        for start in range(0, count, size):
            parts = [operand.lanes[start : start + size] for operand in operands]
            live = [None not in column for column in zip(*parts, strict=True)]
            if not any(live):
                result += [None] * len(live)
                continue
            used = len(live) - live[::-1].index(True)
            width = 1 if scalar and count == 1 else step or self.isa.legal_width(widest, used)
            registers = [
                self.shuffler.gather(operand.dtype, part[:used], width)
                for operand, part in zip(operands, parts, strict=True)
            ]
            register = self.function.pure(op, dtype, width, *whole, *registers, detail=detail)
            result += [(register, at) if is_live else None for at, is_live in enumerate(live)]
        return Vector(dtype, result)

    def apply(self, op: str, *operands: Vector) -> Vector:
        first, dtype = operands[0], operands[-1].dtype

        def number(value: float) -> Vector:
            return constant(value, dtype, len(first))

        if op == "select":
            return self.each_register(op, dtype, *operands)
        if dtype.is_float:
            return self._instruction(op, *operands)
        match op:
            case "neg":
                return self.apply("sub", number(0), first)
            case "not":
                return self.apply("xor", first, number(-1))
            case "abs" if not dtype.is_signed:
                return first
            case "shl" | "shr":
                return self._instruction(op, first, self.apply("and", operands[1], number(dtype.bits - 1)))
            case "rounding_shr":
                return self._instruction("rounding_shl", first, self.apply("neg", operands[1]))
            case "floordiv" | "floormod":
                return self._floor_division(first, operands[1])[op == "floormod"]
        return self._instruction(op, *operands)

    def _instruction(self, op: str, *operands: Vector) -> Vector:
        dtype = operands[0].dtype
        if not self.isa.has(op, dtype):
            raise CompileError(f"{op} is not defined on {dtype}; cast its operands first")
        scalar = self.isa.has(op, dtype, scalar=True)
        return self.each_register(op, BOOL if op in COMPARISONS else dtype, *operands, scalar=scalar)

    def _floor_division(self, dividend: Vector, divisor: Vector) -> tuple[Vector, Vector]:
        dtype, apply = dividend.dtype, self.apply
        zero, one = (constant(value, dtype, len(dividend)) for value in (0, 1))
        fixed = set(divisor.lanes) - {None}
        by = fixed.pop() if len(fixed) == 1 else None
        if isinstance(by, Const) and by.value > 0 and by.value.bit_count() > 1:
            # The complement of a negative number divides as an unsigned one, which LLVM does by multiplying.
            unsigned, count = DType.of("uint", dtype.bits), len(dividend)
            sign = apply("shr", dividend, constant(dtype.bits - 1, dtype, count)) if dtype.is_signed else None
            size = self.reinterpret(apply("xor", dividend, sign) if sign else dividend, unsigned)
            quotient = self.reinterpret(apply("quotient", size, constant(by.value, unsigned, count)), dtype)
            quotient = apply("xor", quotient, sign) if sign else quotient
            return quotient, apply("sub", dividend, apply("mul", quotient, divisor))
        if isinstance(by, Const) and by.value > 0:
            shift = constant(by.value.bit_length() - 1, dtype, len(dividend))
            return apply("shr", dividend, shift), apply("and", dividend, constant(by.value - 1, dtype, len(dividend)))
        # Dividing by 0, or the least integer by -1, is undefined in LLVM, even in a lane that nothing uses.
        divisor = Vector(dtype, [lane or Const(1, dtype) for lane in divisor.lanes])
        by_zero = apply("eq", divisor, zero)
        by_minus_one = apply("eq", divisor, apply("neg", one)) if dtype.is_signed else by_zero
        safe = apply("select", apply("or", by_zero, by_minus_one), one, divisor)
        quotient = Vector(dtype, [])
        for at in range(len(dividend)):
            quotient.lanes += self._instruction("quotient", dividend[at : at + 1], safe[at : at + 1]).lanes
        remainder = apply("sub", dividend, apply("mul", quotient, safe))
        if dtype.is_signed:
            rounded_up = apply("and", apply("ne", remainder, zero), apply("lt", apply("xor", remainder, safe), zero))
            quotient = apply("select", rounded_up, apply("sub", quotient, one), quotient)
            quotient = apply("select", by_minus_one, apply("neg", dividend), quotient)
            remainder = apply("select", rounded_up, apply("add", remainder, safe), remainder)
        return apply("select", by_zero, zero, quotient), remainder

    def instruction(self, op: str, dtype: DType, count: int, *operands: Vector) -> Vector:
        """One instruction of the vector IR, on operands that each fill a register."""
        registers = [self.shuffler.gather(operand.dtype, operand.lanes, len(operand)) for operand in operands]
        return Vector(dtype, self.function.pure(op, dtype, count, *registers).lanes)

    def long_multiply(self, left: Vector, right: Vector) -> Vector:
        """The exact products, at twice the width."""
        dtype = resized(left.dtype, 2 * left.dtype.bits)
        return self.each_register("long_mul", dtype, left, right, scalar=False, step=self.isa.lanes(dtype))

    def dot(self, sums: Vector, left: Vector, right: Vector) -> Vector:
        """Adds the products of each four neighbouring bytes to one of the sums."""
        step, result = self.isa.lanes(sums.dtype), Vector(sums.dtype, [])
        for start in range(0, len(sums), step):
            own, terms = sums[start : start + step], slice(4 * start, 4 * (start + step))
            width = self.isa.legal_width(sums.dtype, len(own))
            args = [self.shuffler.gather(v.dtype, v.lanes[terms], 4 * width) for v in (left, right)]
            value = self.function.pure(
                "dot", sums.dtype, width, self.shuffler.gather(own.dtype, own.lanes, width), *args
            )
            result.lanes += value.lanes[: len(own)]
        return result

    def pairwise_long(self, value: Vector, dtype: DType) -> Vector:
        """The sums of neighbouring lanes, at twice the width."""
        step, result = self.isa.lanes(value.dtype), Vector(dtype, [])
        for start in range(0, len(value), step):
            part = value.lanes[start : start + step]
            pairs = self.function.pure("pairwise_long", dtype, step // 2, self.shuffler.gather(value.dtype, part, step))
            result.lanes += pairs.lanes[: len(part) // 2]
        return result

    def pairwise(self, op: str, value: Vector) -> Vector:
        """Joins neighbouring lanes."""
        dtype, step, result = value.dtype, self.isa.lanes(value.dtype), Vector(value.dtype, [])
        for start in range(0, len(value), 2 * step):
            part = value.lanes[start : start + 2 * step]
            halves = (self.shuffler.gather(dtype, half or part, step) for half in (part[:step], part[step:]))
            result.lanes += self.function.pure("pairwise", dtype, step, *halves, detail=op).lanes[: len(part) // 2]
        return result

    def reinterpret(self, value: Vector, dtype: DType) -> Vector:
        if dtype.bits != value.dtype.bits:
            raise CompileError(f"cannot reinterpret {value.dtype} as {dtype}: their widths differ")
        # Only the labels change, so lanes stay in whichever registers they are in.
        twins: dict[Value, Value] = {}
        lanes: list[Lane] = []
        for lane in value.lanes:
            if isinstance(lane, Const) and (dtype.is_float or value.dtype.is_float):
                lane = (self.shuffler.gather(value.dtype, [lane], 1), 0)
            if isinstance(lane, tuple):
                if lane[0] not in twins:
                    twins[lane[0]] = self.function.bitcast(lane[0], dtype)
                lanes.append((twins[lane[0]], lane[1]))
            else:
                lanes.append(lane and Const(lane.value, dtype))
        return Vector(dtype, lanes)

    def cast(self, value: Vector, dtype: DType, is_shifted: bool = False) -> Vector:
        """A value that was just shifted right is narrowed a register at a time, which one instruction does too."""
        source, count = value.dtype, len(value)
        if source == dtype:
            return value
        if dtype == BOOL:
            return self.apply("ne", value, constant(0, source, count))
        if source == BOOL:
            return self.apply("select", value, constant(1, dtype, count), constant(0, dtype, count))
        if source.is_float and dtype.is_float:
            return self._convert(value, dtype)
        if dtype.is_float:
            value = self.cast(value, resized(source, max(source.bits, dtype.bits)))
            return self._convert(value, dtype)
        if source.is_float:
            value = self.cast(value, resized(source, max(source.bits, dtype.bits, 32)))
            return self.saturating_cast(self.each_register("convert", resized(dtype, value.dtype.bits), value), dtype)
        if dtype.bits == source.bits:
            return self.reinterpret(value, dtype)
        if dtype.bits > source.bits:
            return self.cast(self._widen(value), dtype)
        half = resized(source, source.bits // 2)
        return self.cast(self._convert(value, half) if is_shifted else self._truncate(value), dtype)

    def _convert(self, value: Vector, dtype: DType) -> Vector:
        return self.each_register("convert", dtype, value, step=min(self.isa.lanes(dtype), self.isa.lanes(value.dtype)))

    def _widen(self, value: Vector) -> Vector:
        """Widens the half registers that the lanes live in, so that other lanes of them come free."""
        dtype = resized(value.dtype, 2 * value.dtype.bits)
        half = self.isa.lanes(dtype)
        halves = {(lane[0], lane[1] // half): None for lane in value.lanes if isinstance(lane, tuple)}
        if len(halves) > -(-len(value) // half):
            return self._convert(value, dtype)
        wide: dict[tuple[Value, int], Value] = {}
        for source, side in halves:
            width = min(source.width, half)
            narrow = self.shuffler.gather(value.dtype, source.lanes[side * half : (side + 1) * half], width)
            wide[source, side] = self.function.convert(narrow, dtype)
        return Vector(
            dtype,
            [
                (wide[lane[0], lane[1] // half], lane[1] % half)
                if isinstance(lane, tuple)
                else lane and Const(lane.value, dtype)
                for lane in value.lanes
            ],
        )

    def _truncate(self, value: Vector) -> Vector:
        dtype, step = resized(value.dtype, value.dtype.bits // 2), self.isa.lanes(value.dtype)
        result = Vector(dtype, [])
        for start in range(0, len(value), 2 * step):
            low, high = value[start : start + step], value[start + step : start + 2 * step]
            if not any(high.lanes):
                result.lanes += self._convert(low, dtype).lanes + high.lanes
                continue
            left, right = (
                self.function.bitcast(self.shuffler.gather(v.dtype, v.lanes, step), dtype) for v in (low, high)
            )
            evens = self.shuffler.shuffle(left, right, range(0, 4 * step, 2))  # uzp1
            result.lanes += [lane and (evens, at) for at, lane in enumerate(low.lanes + high.lanes)]
        return result

    def saturating_cast(self, value: Vector, dtype: DType, shift: int = 0, rounding: bool = False) -> Vector:
        """Shifts right by an immediate, then narrows with saturation: one instruction where NEON has it."""
        source, count = value.dtype, len(value)
        narrows = dtype.bits < source.bits and (source.is_signed or not dtype.is_signed) and count > 1
        if shift and not (narrows and shift <= source.bits // 2):
            value = self.apply("rounding_shr" if rounding else "shr", value, constant(shift, source, count))
            shift = 0
        if not narrows:
            (low, high), (least, most) = dtype.limits, source.limits
            value = self.apply("max", value, constant(low, source, count)) if low > least else value
            value = self.apply("min", value, constant(high, source, count)) if high < most else value
            return self.cast(value, dtype)
        half = resized(dtype, source.bits // 2)
        halved = self.each_register("narrow", half, value, step=self.isa.lanes(source), detail=(shift, rounding))
        return self.saturating_cast(halved, dtype)

    def lookup(self, table: Sequence[Value], index: Vector, dtype: DType) -> Vector:
        """`table[index]`, for a table of bytes in whole registers. Each instruction takes a few of those."""
        size, most, result = dtype.nbytes(), self.isa.table_registers, Vector(dtype, [])
        if size > 1:  # the places of an element's bytes
            spread, first = (int.from_bytes(bytes(each), "little") for each in ([size] * size, range(size)))
            index = self.apply("mul", index, constant(spread, index.dtype, len(index)))
            index = self.apply("add", index, constant(first, index.dtype, len(index)))
        for start in range(0, len(index), step := self.isa.lanes(dtype)):
            part = index.lanes[start : start + step]
            own = self.shuffler.gather(index.dtype, part, self.isa.legal_width(dtype, len(part)))
            places = self.function.bitcast(own, UINT8)
            found = self.function.undefined(UINT8, places.width)
            for at in range(0, len(table), most):
                offset = self.function.constant(UINT8, *[at * self.isa.vector_bytes] * places.width)
                moved = self.function.pure("sub", UINT8, places.width, places, offset) if at else places
                found = self.function.pure("lookup", UINT8, places.width, *table[at : at + most], found, moved)
            result.lanes += [
                lane and got for lane, got in zip(part, self.function.bitcast(found, dtype).lanes, strict=False)
            ]
        return result
