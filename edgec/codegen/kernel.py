"""Lowers one scheduled program to one LLVM function."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

from edgec.codegen.affine import Frame
from edgec.codegen.folding import Packer, fold_constants
from edgec.codegen.function import Function, Module
from edgec.codegen.interleaving import interleave
from edgec.codegen.lowering import compact_buffers, lower_blocks
from edgec.codegen.parallel import Forker
from edgec.codegen.prefetching import name_prefetches
from edgec.codegen.quotients import clear_quotients
from edgec.codegen.registers import NeedsAddress
from edgec.codegen.scratch import Scratch
from edgec.codegen.statements import Emitter, Unit
from edgec.codegen.workers import MODULE_SEPARATOR
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer
from edgec.ir.flatten import loop_ranges
from edgec.ir.stmt import Loop, PrimFunc, Stmt, Store
from edgec.ir.visit import buffers_read, buffers_written, statements
from edgec.target import Target


@dataclass(frozen=True)
class Kernel:
    """`int symbol(parameters..., packed constants..., void *scratch[, parallel_for, void *pool])`.

    The parameters are the program's, less those in constant scope. A null `parallel_for` runs everything in order.
    """

    symbol: str
    llvm_ir: str = field(repr=False)
    packer: Packer = field(repr=False)
    scratch_bytes: int
    parallel_scratch_bytes: int
    instruction: str
    features: frozenset[str]
    is_parallel: bool
    may_fail: bool  # whether it can return a status other than 0
    user_objects: tuple[bytes, ...] = field(default=(), repr=False)


def lower(program: PrimFunc, target: Target, symbol: str, threads: int = 1) -> Kernel:
    body, packer = fold_constants(replace(program, body=name_prefetches(program.body)))
    body = clear_quotients(lower_blocks(body))
    parameters = [*(buffer for buffer in program.params if buffer.scope != "constant"), *packer.results]
    addressed: list[Buffer] = []
    while True:
        try:
            return _emit(compact_buffers(body, addressed), parameters, packer, target, symbol, threads)
        except NeedsAddress as refusal:
            assert refusal.buffer not in addressed
            addressed.append(refusal.buffer)


def _emit(body: Stmt, parameters: list[Buffer], packer: Packer, target: Target, symbol: str, threads: int) -> Kernel:
    stores = [stmt for stmt in statements(body) if isinstance(stmt, Store)]
    accumulators = frozenset(store.buffer for store in stores if store.buffer in buffers_read(store))
    read_only = frozenset(parameters) - set(buffers_written(body))
    unit = Unit(target, Scratch(body), parameters, read_only, accumulators, loop_ranges(body))
    is_parallel = threads > 1 and any(isinstance(stmt, Loop) and stmt.kind == "parallel" for stmt in statements(body))
    pointers = {buffer: f"%p{index}" for index, buffer in enumerate(parameters)}
    # Tasks reach the same memory through a closure, which `noalias` would forbid.
    unique = "" if is_parallel else "noalias "
    signature = [f"ptr {unique}dereferenceable({max(b.nbytes, 1)}) {name}" for b, name in pointers.items()]
    signature += [f"ptr {unique}%scratch", *(["ptr %parallel_for", "ptr %pool"] if is_parallel else [])]
    function = Function(Module(), f"hidden i32 @{symbol}({', '.join(signature)})")
    emitter = Emitter(function, unit, Forker(symbol, threads) if is_parallel else None)
    emitter.memory.pointers = {buffer: (name, 0) for buffer, name in pointers.items()}
    emitter.emit(body, Frame())
    status = emitter.finish()
    function.do(f"ret i32 {status}")
    for each in function.module.functions if target.in_order else ():
        each.reorder(partial(interleave, target=target))

    for intrinsic in unit.intrinsics.values():
        if lacking := sorted(intrinsic.features - target.features):
            raise ScheduleError(
                f"intrinsic {intrinsic.name} needs the CPU feature {lacking[0]}, which {target.name} lacks; "
                "choose another intrinsic or another target"
            )
    features = frozenset({"neon"}).union(*(intrinsic.features for intrinsic in unit.intrinsics.values()))
    routines = [intrinsic.routine for intrinsic in unit.intrinsics.values() if intrinsic.routine]
    sources = dict.fromkeys(routine.llvm_ir for routine in routines if routine.llvm_ir)
    return Kernel(
        symbol=symbol,
        llvm_ir=MODULE_SEPARATOR.join([function.module.text(), *sources]),
        packer=packer,
        scratch_bytes=unit.scratch.total_bytes(1),
        parallel_scratch_bytes=unit.scratch.total_bytes(threads),
        instruction="+".join(unit.intrinsics) or ("vector" if unit.is_vectorized else "scalar"),
        features=features | (target.features & {"fullfp16"} if unit.uses_float16 else set()),
        is_parallel=is_parallel,
        may_fail=status != "0",
        user_objects=tuple(routine.object_code for routine in routines if routine.object_code),
    )
