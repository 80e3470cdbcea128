"""Lowers one scheduled program to the vector IR, and prints that as one kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from edgec.codegen.affine import sized_frame
from edgec.codegen.buffers import compact_buffers
from edgec.codegen.folding import Packer, fold_constants
from edgec.codegen.interleaving import interleave
from edgec.codegen.lowering import lower_blocks, with_fixed_strides
from edgec.codegen.parallel import Forker
from edgec.codegen.prefetching import name_prefetches
from edgec.codegen.quotients import clear_quotients
from edgec.codegen.registers import NeedsAddress
from edgec.codegen.scalar_loops import scalar_loops
from edgec.codegen.scratch import Scratch
from edgec.codegen.split_loads import split_loads
from edgec.codegen.statements import Emitter, Unit
from edgec.codegen.tails import loads_inside, settle_tails
from edgec.codegen.workers import MODULE_SEPARATOR
from edgec.errors import ScheduleError
from edgec.ir.dtypes import INT32, INT64
from edgec.ir.expr import Buffer, Load
from edgec.ir.flatten import loop_ranges
from edgec.ir.sizes import SizeVariable
from edgec.ir.specializing import sizes_of
from edgec.ir.stmt import Loop, PrimFunc, Stmt, Store
from edgec.ir.visit import allocated, buffers_read, buffers_written, statements
from edgec.target import Target
from edgec.vector_ir.function import Function, Module
from edgec.vector_ir.nodes import Pointer, Value


@dataclass(frozen=True)
class Kernel:
    """`int symbol(parameters..., packed constants..., void *scratch, int64_t sizes...[, parallel_for, void *pool])`.

    The parameters are the program's, less those in constant scope. A null `parallel_for` runs everything in order.
    """

    symbol: str
    llvm_ir: str = field(repr=False)
    packer: Packer = field(repr=False)
    scratch_bytes: int
    parallel_scratch_bytes: int
    instruction: str
    is_parallel: bool
    may_fail: bool  # whether it can return a status other than 0
    scalar_loops: tuple[str, ...] = ()  # those outside all vectorized ones, and why
    scalar_parts: tuple[str, ...] = ()  # what ran lane by lane in a vectorized loop, and why
    user_objects: tuple[bytes, ...] = field(default=(), repr=False)
    gathers: tuple[str, ...] = ()  # the buffers that vector code reads a lane at a time
    sizes: tuple[SizeVariable, ...] = ()

    @property
    def scalar_notes(self) -> list[str]:
        gathers = (
            f"{name} is read a lane at a time: its places depend on data, or on a division" for name in self.gathers
        )
        return [*self.scalar_loops, *self.scalar_parts, *gathers]


@dataclass(frozen=True)
class VectorCode:
    """A kernel before it is printed. Its own function is the module's first."""

    module: Module
    unit: Unit
    packer: Packer
    threads: int
    may_fail: bool
    sizes: tuple[SizeVariable, ...]

    def kernel(self) -> Kernel:
        unit, target = self.unit, self.unit.target
        for intrinsic in unit.intrinsics.values():
            if lacking := sorted(intrinsic.features - target.features):
                raise ScheduleError(
                    f"intrinsic {intrinsic.name} needs the CPU feature {lacking[0]}, which {target.name} lacks; "
                    "choose another intrinsic or another target"
                )
        split_loads(self.module, target)
        for function in self.module.functions if target.in_order else ():
            interleave(function, target)
        routines = [intrinsic.routine for intrinsic in unit.intrinsics.values() if intrinsic.routine]
        sources = dict.fromkeys(routine.llvm_ir for routine in routines if routine.llvm_ir)
        return Kernel(
            symbol=self.module.functions[0].symbol,
            llvm_ir=MODULE_SEPARATOR.join([target.isa.print(self.module), *sources]),
            packer=self.packer,
            scratch_bytes=unit.scratch.total_bytes(1),
            parallel_scratch_bytes=unit.scratch.total_bytes(self.threads),
            instruction="+".join(unit.intrinsics) or ("vector" if unit.is_vectorized else "scalar"),
            is_parallel=self.threads > 1,
            may_fail=self.may_fail,
            scalar_parts=tuple(unit.scalar_parts),
            gathers=tuple(unit.gathers),
            user_objects=tuple(routine.object_code for routine in routines if routine.object_code),
            sizes=self.sizes,
        )


def lower(program: PrimFunc, target: Target, symbol: str, threads: int = 1) -> Kernel:
    kernel = vector_code(program, target, symbol, threads).kernel()
    return replace(kernel, scalar_loops=tuple(scalar_loops(fold_constants(program)[0])))


def vector_code(program: PrimFunc, target: Target, symbol: str, threads: int = 1) -> VectorCode:
    body, packer = fold_constants(replace(program, body=name_prefetches(program.body)))
    sizes, proved = tuple(sizes_of(program)), set[Load]()
    body, tables = lower_blocks(with_fixed_strides(body) if sizes else body, target)
    if sizes:
        proved, body = loads_inside(body), settle_tails(body)
    body = clear_quotients(body)
    parameters = [*(buffer for buffer in program.params if buffer.scope != "constant"), *packer.results]
    tiles = {buffer.name for buffer in allocated(program.body) if buffer.scope == "register" and buffer.shape}
    addressed: list[Buffer] = []
    while True:
        compact, origins = compact_buffers(body, addressed)
        stores = [stmt for stmt in statements(compact) if isinstance(stmt, Store)]
        accumulators = frozenset(store.buffer for store in stores if store.buffer in buffers_read(store))
        read_only = frozenset([*parameters, *tables]) - set(buffers_written(compact))
        unit = Unit(target, Scratch(compact), parameters, read_only, accumulators, loop_ranges(compact), proved, tiles)
        try:
            return _emit(compact, unit, tables, packer, symbol, threads, sizes)
        except NeedsAddress as refusal:
            assert origins[refusal.buffer] not in addressed
            addressed.append(origins[refusal.buffer])


def _emit(
    body: Stmt,
    unit: Unit,
    tables: Mapping[Buffer, NDArray[Any]],
    packer: Packer,
    symbol: str,
    threads: int,
    sizes: tuple[SizeVariable, ...],
) -> VectorCode:
    is_parallel = threads > 1 and any(isinstance(stmt, Loop) and stmt.kind == "parallel" for stmt in statements(body))
    # Tasks reach the same memory through a closure, so that no argument is the only way to it.
    pointers = {
        b: Pointer("argument", detail=None if is_parallel else max(b.nbytes * (b.bits or 8) // 8, 1) * b.is_fixed)
        for b in unit.parameters
    }
    scratch = Pointer("argument", detail=None if is_parallel else 0)
    pool = [Pointer("argument"), Pointer("argument")] if is_parallel else []
    given = [Value("argument", INT64) for _ in sizes]
    module = Module(tables={table.name: values.tobytes() for table, values in tables.items()})
    function = Function(module, symbol, [*pointers.values(), scratch, *given, *pool], "hidden")
    emitter = Emitter(function, unit, scratch, Forker(module, threads, pool[0], pool[1]) if pool else None)
    emitter.memory.pointers.update(pointers | {table: function.address_of(table.name) for table in tables})
    emitter.emit(body, sized_frame(dict(zip(sizes, given, strict=True))))
    status = emitter.status()
    function.finish(status or function.constant(INT32, 0))
    return VectorCode(module, unit, packer, threads if is_parallel else 1, bool(status), sizes)
