"""NVIDIA's PTX, as far as sm_80 has it. A thread computes on scalars; tensor cores work across a warp."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from edgec.ir.dtypes import FLOAT16, DType
from edgec.isa.base import Instruction, Isa
from edgec.isa.llvm_text import SPELLINGS, Printer, column, type_of
from edgec.vector_ir.function import Function, Module
from edgec.vector_ir.nodes import Node, Value

_PREFIX = "llvm.nvvm."
_REGISTERS = {"threadIdx": "tid", "blockIdx": "ctaid"}


class Ptx(Isa):
    """The driver's own compiler selects and orders the instructions, so nothing here prices them."""

    triple = "nvptx64-nvidia-cuda"
    vector_bytes, registers, table_registers, most_interleaved = 16, 255, 0, 1

    def legal_width(self, dtype: DType, count: int) -> int:
        return count

    def has(self, op: str, dtype: DType, scalar: bool = False) -> bool:
        if op in SPELLINGS:
            return bool(SPELLINGS[op][column(dtype)])
        return dtype.is_signed and dtype.bits in (16, 32) if op.endswith("mul_high") else op == "rounding_shl"

    def has_pairwise(self, op: str, dtype: DType) -> bool:
        return False

    def print(self, module: Module) -> str:
        shared = (
            f"@{name} = internal addrspace(3) global [{n} x i8] undef, align 128\n" for name, n in module.shared.items()
        )
        return "".join(shared) + _PtxPrinter(_print, "convergent nounwind").module(module)

    def kind(self, value: Value, users: Mapping[Value, Sequence[Node]]) -> str | None:
        return None

    def absorbs(self, value: Value, operand: Instruction) -> str | None:
        return None

    def constant_registers(self, run: Iterable[Value]) -> int:
        return 0

    def llvm_features(self, features: frozenset[str]) -> str:
        return "+ptx78"

    def needed_features(self, objects: Iterable[bytes]) -> frozenset[str]:
        return frozenset()

    def frame_bytes(self, content: bytes, section: str | None = None) -> int:
        return 0


class _PtxPrinter(Printer):
    def heading(self, function: Function, parameters: str) -> str:
        bound = f'"nvvm.reqntid"="{",".join(map(str, function.block))}"'
        return f"define ptx_kernel void @{function.symbol}({parameters}) {self._attributes} {bound} {{"


def _in_space(printer: Printer, pointer: Value, space: int) -> tuple[str, str]:
    kind = f"ptr addrspace({space})"
    return kind, printer.step(f"addrspacecast {printer.typed(pointer)} to {kind}")


def _print(printer: Printer, value: Value) -> str | None:
    args, kind, detail = value.args, type_of(value), value.detail
    match value.op:
        case "position":
            name, axis = detail.split(".")
            return printer.intrinsic(f"{_PREFIX}read.ptx.sreg.{_REGISTERS[name]}.{axis}", kind)
        case "shared":
            return f"addrspacecast ptr addrspace(3) @{detail} to ptr"
        case "store":
            operands = f"{printer.typed(args[1])}, {printer.typed(args[0])}"
            return f"store {'volatile ' * detail.pinned}{operands}, align {args[1].dtype.nbytes()}"
        case "barrier":
            return printer.intrinsic(f"{_PREFIX}barrier.cta.sync.aligned.all", kind, ("i32", "0"))
        case "copy":
            places = _in_space(printer, args[0], 3), _in_space(printer, args[1], 1)
            return printer.intrinsic(f"{_PREFIX}cp.async.cg.shared.global.16", kind, *places)
        case "commit":
            return printer.intrinsic(f"{_PREFIX}cp.async.commit.group", kind)
        case "wait":
            return printer.intrinsic(f"{_PREFIX}cp.async.wait.group", kind, ("i32", str(detail)))
        case "load_matrices":
            name = f"{_PREFIX}ldmatrix.sync.aligned.m8n8.x{detail.ways}.b16.p3"
            return printer.intrinsic(name, f"{{{', '.join([kind] * detail.ways)}}}", _in_space(printer, args[0], 3))
        case "mma":
            return _mma(printer, value)
        case "mul_high" | "rounding_mul_high":
            bits = value.dtype.bits
            left, right = (printer.step(f"sext {printer.typed(arg)} to i64") for arg in args)
            product = printer.step(f"mul i64 {left}, {right}")
            product = printer.step(f"add i64 {product}, {(value.op != 'mul_high') << bits - 2}")
            high = "i64", printer.step(f"ashr i64 {product}, {bits - 1}")
            limited = printer.intrinsic("llvm.smin.i64", "i64", high, ("i64", str(value.dtype.limits[1])))
            return f"trunc i64 {printer.step(limited)} to {kind}"
        case "rounding_shl":  # by 0 or less
            number, amount, shift = printer.name(args[0]), printer.name(args[1]), SPELLINGS["shr"][column(value.dtype)]
            fewer, most = (kind, printer.step(f"xor {kind} {amount}, -1")), (kind, str(value.dtype.bits - 1))
            limited = printer.step(printer.intrinsic(f"llvm.umin.{kind}", kind, fewer, most))
            halves = printer.step(f"{shift} {kind} {number}, {limited}")
            whole, odd = (printer.step(f"{op} {kind} {halves}, 1") for op in (shift, "and"))
            rounded, is_zero = printer.step(f"add {kind} {whole}, {odd}"), printer.step(f"icmp eq {kind} {amount}, 0")
            return f"select i1 {is_zero}, {kind} {number}, {kind} {rounded}"
    return None


def _mma(printer: Printer, value: Value) -> str:
    types, result = value.detail.types, f"{{{', '.join([type_of(value)] * 4)}}}"
    if types[0] != FLOAT16:
        signs = ".".join(dict.fromkeys("s8" if dtype.is_signed else "u8" for dtype in types))
        return printer.intrinsic(f"{_PREFIX}mma.m16n8k32.row.col.{signs}", result, *value.args)
    pairs = [("<2 x half>", printer.step(f"bitcast {printer.typed(arg)} to <2 x half>")) for arg in value.args[:6]]
    return printer.intrinsic(f"{_PREFIX}mma.m16n8k16.row.col.f32.f32", result, *pairs, *value.args[6:])
