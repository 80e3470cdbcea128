"""The IR's scalar operations, applied to vectors one register at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from edgec.codegen.function import Function, llvm_type, type_suffix
from edgec.codegen.lanes import Lane, Register, Shuffler, Vector, full_width, legal_width
from edgec.errors import CompileError
from edgec.ir.dtypes import BOOL, FLOAT16, UINT8, DType
from edgec.ir.expr import COMPARISONS, Const

# For signed, unsigned and float operands. A name that starts with "llvm." is an intrinsic.
_INSTRUCTIONS = {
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
    "mul_high": ("llvm.aarch64.neon.sqdmulh", None, None),
    "rounding_mul_high": ("llvm.aarch64.neon.sqrdmulh", None, None),
    "rounding_shl": ("llvm.aarch64.neon.srshl", "llvm.aarch64.neon.urshl", None),
    "popcount": ("llvm.ctpop", "llvm.ctpop", None),
    "quotient": ("sdiv", "udiv", None),
    "neg": (None, None, "fneg"),
    "abs": (None, None, "llvm.fabs"),
    "fma": (None, None, "llvm.fma"),
    "sqrt": (None, None, "llvm.sqrt"),
    "floor": (None, None, "llvm.floor"),
    "ceil": (None, None, "llvm.ceil"),
    "trunc": (None, None, "llvm.trunc"),
    "round": (None, None, "llvm.roundeven"),
    "round_away": (None, None, "llvm.round"),
}


def constant(value: float, dtype: DType, count: int) -> Vector:
    return Vector(dtype, [Const(value, dtype)] * count)


def resized(dtype: DType, bits: int) -> DType:
    return DType.of(dtype.kind, bits)


class Arithmetic:
    """Also the `edgec.intrinsics.record.Machine` that the emitters of intrinsics write to."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.shuffler = Shuffler(function)
        self.uses_float16 = False
        self._widened: dict[tuple[str, str], Register] = {}

    def each_register(
        self, dtype: DType, operands: Sequence[Vector], emit: Callable[..., str], *, scalar: bool = True, step: int = 0
    ) -> Vector:
        """Applies `emit` to the operands' registers. `scalar` says whether it also has a form for one lane."""
        count, widest = len(operands[0]), operands[-1].dtype
        if widest == BOOL:
            step = next((lane[0].width for lane in operands[0].lanes if isinstance(lane, tuple)), 16)
        self.uses_float16 |= widest == FLOAT16
        size = step or full_width(widest)
        result: list[Lane] = []
        for start in range(0, count, size):
            parts = [operand.lanes[start : start + size] for operand in operands]
            live = [None not in column for column in zip(*parts, strict=True)]
            if not any(live):
                result += [None] * len(live)
                continue
            used = len(live) - live[::-1].index(True)
            width = 1 if scalar and count == 1 else step or legal_width(widest, used)
            registers = [
                self.shuffler.gather(operand.dtype, part[:used], width)
                for operand, part in zip(operands, parts, strict=True)
            ]
            register = Register(dtype, width, emit(*registers))
            result += [(register, at) if is_live else None for at, is_live in enumerate(live)]
        return Vector(dtype, result)

    def apply(self, op: str, *operands: Vector) -> Vector:
        first, dtype = operands[0], operands[-1].dtype

        def number(value: float) -> Vector:
            return constant(value, dtype, len(first))

        if op == "select":
            return self.each_register(
                dtype, operands, lambda c, a, b: self.function.pure(f"select {c.typed}, {a.typed}, {b.typed}")
            )
        if dtype.is_float:
            return self._instruction(op, *operands)
        match op:
            case "neg":
                return self.apply("sub", number(0), first)
            case "not":
                return self.apply("xor", first, number(-1))
            case "abs" if not dtype.is_signed:
                return first
            case "abs" | "clz":
                name = "llvm.abs" if op == "abs" else "llvm.ctlz"
                return self.each_register(dtype, operands, lambda a: self._overloaded(name, a, extra=("i1", "false")))
            case "shl" | "shr":
                return self._instruction(op, first, self.apply("and", operands[1], number(dtype.bits - 1)))
            case "rounding_shr":
                return self._instruction("rounding_shl", first, self.apply("neg", operands[1]))
            case "floordiv" | "floormod":
                return self._floor_division(first, operands[1])[op == "floormod"]
        return self._instruction(op, *operands)

    def _instruction(self, op: str, *operands: Vector) -> Vector:
        dtype = operands[0].dtype
        name = _INSTRUCTIONS[op][2 if dtype.is_float else 0 if dtype.is_signed else 1]
        if name is None or (op.endswith("mul_high") and dtype.bits not in (16, 32)):
            raise CompileError(f"{op} is not defined on {dtype}; cast its operands first")

        def emit(*registers: Register) -> str:
            if name.startswith("llvm."):
                return self._overloaded(name, *registers)
            return self.function.pure(f"{name} {registers[0].type} {', '.join(r.name for r in registers)}")

        return self.each_register(BOOL if op in COMPARISONS else dtype, operands, emit, scalar="neon" not in name)

    def _overloaded(self, name: str, *registers: Register, extra: tuple[str, str] | None = None) -> str:
        first = registers[0]
        arguments = [(r.type, r.name) for r in registers] + ([extra] if extra else [])
        return self.function.intrinsic(f"{name}.{type_suffix(first.dtype, first.width)}", first.type, *arguments)

    def _floor_division(self, dividend: Vector, divisor: Vector) -> tuple[Vector, Vector]:
        dtype, apply = dividend.dtype, self.apply
        zero, one = (constant(value, dtype, len(dividend)) for value in (0, 1))
        fixed = set(divisor.lanes) - {None}
        if len(fixed) == 1 and isinstance(by := fixed.pop(), Const) and by.value > 0 and by.value.bit_count() == 1:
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

    def instruction(self, name: str, dtype: DType, count: int, *operands: Vector) -> Vector:
        """One LLVM intrinsic, by its whole name, on operands that each fill a register."""
        registers = [self.shuffler.gather(operand.dtype, operand.lanes, len(operand)) for operand in operands]
        value = self.function.intrinsic(name, llvm_type(dtype, count), *((r.type, r.name) for r in registers))
        return Vector(dtype, Register(dtype, count, value).lanes)

    def long_multiply(self, left: Vector, right: Vector) -> Vector:
        """The exact products, at twice the width."""
        dtype = resized(left.dtype, 2 * left.dtype.bits)
        name = f"llvm.aarch64.neon.{'s' if dtype.is_signed else 'u'}mull.{type_suffix(dtype, full_width(dtype))}"

        def emit(a: Register, b: Register) -> str:
            return self.function.intrinsic(name, llvm_type(dtype, a.width), (a.type, a.name), (b.type, b.name))

        return self.each_register(dtype, (left, right), emit, scalar=False, step=full_width(dtype))

    def reinterpret(self, value: Vector, dtype: DType) -> Vector:
        if dtype.bits != value.dtype.bits:
            raise CompileError(f"cannot reinterpret {value.dtype} as {dtype}: their widths differ")
        # Only the labels change, so lanes stay in whichever registers they are in.
        twins: dict[Register, Register] = {}
        lanes: list[Lane] = []
        for lane in value.lanes:
            if isinstance(lane, Const) and (dtype.is_float or value.dtype.is_float):
                lane = (self.shuffler.gather(value.dtype, [lane], 1), 0)
            if isinstance(lane, tuple):
                if lane[0] not in twins:
                    twins[lane[0]] = self.shuffler.bitcast(lane[0], dtype)
                lanes.append((twins[lane[0]], lane[1]))
            else:
                lanes.append(lane and Const(lane.value, dtype))
        return Vector(dtype, lanes)

    def cast(self, value: Vector, dtype: DType) -> Vector:
        source, count = value.dtype, len(value)
        if source == dtype:
            return value
        if dtype == BOOL:
            return self.apply("ne", value, constant(0, source, count))
        if source == BOOL:
            return self.apply("select", value, constant(1, dtype, count), constant(0, dtype, count))
        if source.is_float and dtype.is_float:
            return self._convert("fpext" if dtype.bits > source.bits else "fptrunc", value, dtype)
        if dtype.is_float:
            value = self.cast(value, resized(source, max(source.bits, dtype.bits)))
            return self._convert("sitofp" if source.is_signed else "uitofp", value, dtype)
        if source.is_float:
            value = self.cast(value, resized(source, max(source.bits, dtype.bits, 32)))
            whole = resized(dtype, value.dtype.bits)

            def saturate(a: Register) -> str:
                suffix = f"{type_suffix(whole, a.width)}.{type_suffix(a.dtype, a.width)}"
                name = f"llvm.fpto{'s' if dtype.is_signed else 'u'}i.sat.{suffix}"
                return self.function.intrinsic(name, llvm_type(whole, a.width), (a.type, a.name))

            return self.saturating_cast(self.each_register(whole, (value,), saturate), dtype)
        if dtype.bits == source.bits:
            return self.reinterpret(value, dtype)
        if dtype.bits > source.bits:
            return self.cast(self._widen(value), dtype)
        return self.cast(self._truncate(value), dtype)

    def _convert(self, opcode: str, value: Vector, dtype: DType) -> Vector:
        return self.each_register(
            dtype,
            (value,),
            lambda a: self.function.pure(f"{opcode} {a.typed} to {llvm_type(dtype, a.width)}"),
            step=min(full_width(dtype), full_width(value.dtype)),
        )

    def _widen(self, value: Vector) -> Vector:
        """Widens the half registers that the lanes live in, so that other lanes of them come free."""
        dtype = resized(value.dtype, 2 * value.dtype.bits)
        opcode, half = "sext" if dtype.is_signed else "zext", full_width(dtype)
        halves = {(lane[0], lane[1] // half): None for lane in value.lanes if isinstance(lane, tuple)}
        if len(halves) > -(-len(value) // half):
            return self._convert(opcode, value, dtype)
        wide: dict[tuple[Register, int], Register] = {}
        for source, side in halves:
            width = min(source.width, half)
            narrow = self.shuffler.gather(value.dtype, source.lanes[side * half : (side + 1) * half], width)
            name = self.function.pure(f"{opcode} {narrow.typed} to {llvm_type(dtype, width)}")
            wide[source, side] = self._widened.setdefault((name, dtype), Register(dtype, width, name))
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
        dtype, step = resized(value.dtype, value.dtype.bits // 2), full_width(value.dtype)
        result = Vector(dtype, [])
        for start in range(0, len(value), 2 * step):
            low, high = value[start : start + step], value[start + step : start + 2 * step]
            if not any(high.lanes):
                result.lanes += self._convert("trunc", low, dtype).lanes + high.lanes
                continue
            left, right = (
                self.shuffler.bitcast(self.shuffler.gather(v.dtype, v.lanes, step), dtype) for v in (low, high)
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
        action = ("rshr" if rounding else "shr") if shift else "xt"
        name = f"{'s' if source.is_signed else 'u'}q{action}{'u' if source.is_signed != half.is_signed else ''}n"

        def emit(a: Register) -> str:
            arguments = [(a.type, a.name), ("i32", str(shift))][: 2 if shift else 1]
            whole_name = f"llvm.aarch64.neon.{name}.{type_suffix(half, a.width)}"
            return self.function.intrinsic(whole_name, llvm_type(half, a.width), *arguments)

        return self.saturating_cast(self.each_register(half, (value,), emit, step=full_width(source)), dtype)

    def lookup(self, table: Sequence[Register], index: Vector) -> Vector:
        """`table[index]` for 256 bytes in sixteen registers: a `tbl`, and a `tbx` for each further 64."""

        def emit(position: Register) -> str:
            result = ""
            for quarter in range(4):
                offset = self.shuffler.gather(UINT8, [Const(64 * quarter, UINT8)], position.width)
                moved = self.function.pure(f"sub {position.typed}, {offset.name}")
                arguments = [(r.type, r.name) for r in table[4 * quarter : 4 * quarter + 4]] + [(position.type, moved)]
                name = f"llvm.aarch64.neon.{'tbx' if quarter else 'tbl'}4.{type_suffix(UINT8, position.width)}"
                kept = [(position.type, result)] if quarter else []
                result = self.function.intrinsic(name, position.type, *kept, *arguments)
            return result

        return self.each_register(table[0].dtype, (index,), emit, scalar=False)
