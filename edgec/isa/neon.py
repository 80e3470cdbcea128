"""AArch64 with its 128-bit vectors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from edgec.ir.dtypes import BOOL, DType
from edgec.isa import neon_encodings
from edgec.isa.base import Instruction, Isa
from edgec.isa.llvm_text import SPELLINGS, Printer, column, suffix, type_of
from edgec.vector_ir.function import Module
from edgec.vector_ir.nodes import Node, Value

_PREFIX = "llvm.aarch64.neon."
# For signed, unsigned and float operands; named after the result's type.
_VECTOR_ONLY = {
    "mul_high": ("sqdmulh", None, None),
    "rounding_mul_high": ("sqrdmulh", None, None),
    "rounding_shl": ("srshl", "urshl", None),
    "long_mul": ("smull", "umull", None),
}
_PAIRWISE = {"add": ("addp", "addp", "faddp"), "min": ("sminp", "uminp", "fminp"), "max": ("smaxp", "umaxp", "fmaxp")}
_ROUNDINGS = {"round": "n", "round_away": "a", "floor": "m", "ceil": "p"}
_OPTIONAL_FEATURES = ("dotprod", "fullfp16", "i8mm")
# Never used: boards may have these switched off, and they are not among the features that a header states.
_UNUSED_FEATURES = ("sve", "sve2", "sha3", "bf16", "fp16fml", "rdm", "lse", "complxnum", "jsconv", "fptoint", "pauth")
# Kernels make no calls, so the frame pointer is theirs to use. The rest is what `-mbranch-protection=standard
# -fasynchronous-unwind-tables` gives; cores that lack BTI and PAC run the added instructions as nops.
_ATTRIBUTES = (
    'nounwind "no-builtins" "frame-pointer"="none" '
    'uwtable "branch-target-enforcement" "sign-return-address"="non-leaf" "guarded-control-stack"'
)
_KEEP_ORDER = ' "tune-cpu"="cortex-a72"'  # for which LLVM does not schedule again after allocating registers
# These give the object the note by which a linker knows that every function in it has the attributes.
_MODULE_FLAGS = """!llvm.module.flags = !{!1, !2, !3}
!1 = !{i32 8, !"branch-target-enforcement", i32 2}
!2 = !{i32 8, !"sign-return-address", i32 2}
!3 = !{i32 8, !"guarded-control-stack", i32 2}
"""
# Rows of a core's costs, for integers in vectors, for integers in general registers, and for floats.
_KINDS = {
    op: kinds
    for ops, kinds in {
        "mul mul_high rounding_mul_high": ("vector_multiply", "multiply", "float_multiply"),
        "fma": ("", "", "float_multiply_add"),
        "div sqrt quotient": ("divide", "divide", "float_divide"),
        "floor ceil trunc round round_away": ("", "", "convert"),
        "shl shr": ("shift", "alu", ""),
        "rounding_shl": ("shift_by_vector_rounding", "", ""),
        "long_mul": ("long_multiply", "", ""),
        "dot matrix_dot": ("dot", "", ""),
        "pairwise_long": ("pairwise_accumulate", "", ""),
        "narrow": ("narrow_saturate", "", ""),
        "lookup": ("table", "", ""),
        "call": ("", "branch", ""),
        "prefetch": ("", "load", ""),
    }.items()
    for op in ops.split()
}
_ACCUMULATING = ("long_multiply", "pairwise_accumulate", "widen", "vector_multiply", "multiply")
_BY_LANE = ("fma", "mul", "long_mul", "mul_high", "rounding_mul_high")


class Neon(Isa):
    triple = "aarch64-unknown-linux-gnu"
    vector_bytes, registers, table_registers, most_interleaved = 16, 32, 4, 4
    frame_bytes = staticmethod(neon_encodings.frame_bytes)
    needed_features = staticmethod(neon_encodings.needed_features)

    def legal_width(self, dtype: DType, count: int) -> int:
        full = self.lanes(dtype)
        return full // 2 if count <= full // 2 and full > 2 else full

    def has(self, op: str, dtype: DType, scalar: bool = False) -> bool:
        if op in SPELLINGS:
            return bool(SPELLINGS[op][column(dtype)])
        is_wide_enough = dtype.bits in (16, 32) or not op.endswith("mul_high")
        return not scalar and bool(_VECTOR_ONLY[op][column(dtype)]) and is_wide_enough

    def has_pairwise(self, op: str, dtype: DType) -> bool:
        return dtype.bits >= 32 if dtype.is_float else op == "add" or dtype.bits < 64

    def llvm_features(self, features: frozenset[str]) -> str:
        switches = [f"{'+' if feature in features else '-'}{feature}" for feature in _OPTIONAL_FEATURES]
        if features == {"neon"}:  # an A53 can run this code, whichever core it is scheduled for
            switches.append("+fix-cortex-a53-835769")
        return ",".join(["+neon", "+reserve-x18", *(f"-{feature}" for feature in _UNUSED_FEATURES), *switches])

    def print(self, module: Module) -> str:
        return Printer(_print, _ATTRIBUTES + _KEEP_ORDER * module.keeps_order).module(module) + _MODULE_FLAGS

    def kind(self, value: Value, users: Mapping[Value, Sequence[Node]]) -> str | None:
        op, source = value.op, value.args[-1] if value.args else value
        is_vector = value.width > 1 or source.width > 1
        match op:
            case "bitcast" | "member" | "slot":
                return None
            case "load" | "store":
                ways = max(value.detail.ways, len(value.args) - 1)
                return op + "_vector" * (is_vector or value.dtype.is_float) + "_interleaved" * (ways > 1)
            case "shuffle":
                return None if _is_view(value, users) else "zip"
            case "insert":
                is_placed = value.args[0].op == "constant" and (value.dtype.is_float or source.op == "load")
                return None if is_placed else "insert" if value.dtype.is_float else "insert_general"
            case "from_general":
                return "insert" if len(value.args) > 1 else "from_general"
            case "extract":
                if all(user.op == "store" for user in _real_users(value, users)):
                    return None
                return "to_general" if not value.dtype.is_float else "duplicate" if value.detail else None
            case "min" | "max" if all(_is_difference(user) for user in users.get(value, ())):
                return None
            case "quotient" if source.op == "constant":
                return "vector_multiply" if is_vector else "multiply"
            case "advance" if source.op == "constant":
                return None
            case "convert" if value.dtype.is_float or source.dtype.is_float:
                return "convert" if is_vector or value.dtype.is_float == source.dtype.is_float else "convert_general"
            case "convert":
                return None if not is_vector else "widen" if value.bits > source.bits else "narrow"
        return _KINDS.get(op, ("vector", "alu", "float"))[2 if source.dtype.is_float else 0 if is_vector else 1]

    def absorbs(self, value: Value, operand: Instruction) -> str | None:
        if value.op == "insert" and operand.value.op == "load" and operand.value is value.args[1]:
            return "load_vector_lane"
        if value.op == "convert" and _rounds_first(value):
            return "convert"
        if value.op == "fma" and operand.value.op == "neg" and operand.value is not value.args[2]:
            return "float_multiply_add"
        is_sum = value.op in ("add", "sub") and operand.value.op not in ("add", "sub")
        return operand.kind if is_sum and operand.kind in _ACCUMULATING else None

    def constant_registers(self, run: Iterable[Value]) -> int:
        operands = (arg for value in run if value.op not in ("shuffle", "shl", "shr") for arg in value.args)
        return len({arg for arg in operands if arg.op == "constant" and arg.width > 1 and arg.detail})


def _real_users(value: Value, users: Mapping[Value, Sequence[Node]]) -> Iterator[Value]:
    for user in users.get(value, ()):
        if isinstance(user, Value):
            yield from _real_users(user, users) if user.op == "bitcast" else [user]


def _is_difference(node: Node) -> bool:
    return isinstance(node, Value) and (node.op, *(arg.op for arg in node.args)) == ("sub", "max", "min")


def _is_view(shuffle: Value, users: Mapping[Value, Sequence[Node]]) -> bool:
    """Whether it costs nothing: a half of a register, two halves joined, or the lane of a by-lane operand."""
    picks = [pick for pick in shuffle.detail if pick is not None]
    if shuffle.dtype == BOOL or (
        picks == list(range(picks[0], picks[0] + len(picks))) and not picks[0] % shuffle.width
    ):
        return True
    return len(set(picks)) == 1 and all(
        user.op == "dot" or (user.op in _BY_LANE and user.args[0].dtype.bits == shuffle.dtype.bits > 8)
        for user in _real_users(shuffle, users)
    )


def _rounds_first(convert: Value) -> bool:
    """Whether one instruction rounds a vector and makes it integers."""
    return convert.width > 1 and convert.dtype.is_integer and convert.args[0].op in _ROUNDINGS


def _print(printer: Printer, value: Value) -> str | None:
    args, kind, own = value.args, type_of(value), suffix(value)
    match value.op:
        case op if op in _VECTOR_ONLY:
            name = f"{_VECTOR_ONLY[op][column(value.dtype)]}.{own}"
        case "convert" if _rounds_first(value):
            name = f"fcvt{_ROUNDINGS[args[0].op]}{'su'[column(value.dtype)]}.{own}.{suffix(args[0])}"
            args = args[0].args
        case "from_general":
            word = printer.step(f"freeze {printer.typed(args[-1])}")  # or LLVM would load it into the vector itself
            if len(args) == 1:
                return (
                    f"bitcast <1 x i64> {printer.step(f'insertelement <1 x i64> poison, i64 {word}, i32 0')} to {kind}"
                )
            low = printer.step(f"bitcast {printer.typed(args[0])} to <1 x i64>")
            low = printer.step(f"shufflevector <1 x i64> {low}, <1 x i64> poison, <2 x i32> <i32 0, i32 poison>")
            return f"bitcast <2 x i64> {printer.step(f'insertelement <2 x i64> {low}, i64 {word}, i32 1')} to {kind}"
        case "pairwise":
            name = f"{_PAIRWISE[value.detail][column(value.dtype)]}.{own}"
        case "pairwise_long":
            name = f"{'su'[column(args[0].dtype)]}addlp.{own}.{suffix(args[0])}"
        case "dot" | "matrix_dot":
            signs = "".join(dict.fromkeys("su"[column(arg.dtype)] for arg in args[1:]))
            name = f"{signs}{'dot' if value.op == 'dot' else 'mmla'}.{own}.{suffix(args[1])}"
        case "narrow":
            (shift, rounding), source = value.detail, args[0].dtype
            action = ("rshr" if rounding else "shr") if shift else "xt"
            name = f"{'su'[column(source)]}q{action}{'u' * (source.is_signed != value.dtype.is_signed)}n.{own}"
            return printer.intrinsic(_PREFIX + name, kind, *args, *[("i32", str(shift))] * bool(shift))
        case "lookup":
            kept = [] if args[-2].op == "constant" else [args[-2]]
            name = f"{'tbx' if kept else 'tbl'}{len(args) - 2}.{own}"
            args = (*kept, *args[:-2], args[-1])
        case "load" if value.detail.ways > 1:
            name, kind = f"ld{value.detail.ways}.{own}.p0", f"{{{', '.join([kind] * value.detail.ways)}}}"
        case "store" if len(args) > 2:
            name, args = f"st{len(args) - 1}.{suffix(args[1])}.p0", (*args[1:], args[0])
        case _:
            return None
    return printer.intrinsic(_PREFIX + name, kind, *args)
