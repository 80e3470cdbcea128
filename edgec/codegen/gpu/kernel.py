"""Lowers one scheduled program for a GPU. Each nest at its top becomes one launch."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from edgec.codegen.affine import Frame
from edgec.codegen.buffers import compact_buffers, promote_scalars
from edgec.codegen.folding import fold_constants
from edgec.codegen.gpu.chunks import is_chunked, swizzled
from edgec.codegen.gpu.emitter import IN_ROWS, ThreadEmitter
from edgec.codegen.gpu.fragments import MMA, spread_fragments
from edgec.codegen.gpu.threads import ThreadCode, require_not_shared
from edgec.codegen.kernel import Kernel
from edgec.codegen.lowering import with_fixed_extent, with_hoisted_guards
from edgec.codegen.registers import NeedsAddress
from edgec.codegen.scratch import Scratch
from edgec.codegen.statements import Unit
from edgec.errors import ScheduleError, UsageError
from edgec.ir.binary import ALIGNMENT
from edgec.ir.expr import Buffer, Load
from edgec.ir.flatten import flatten, loop_ranges, perfect_nest
from edgec.ir.gpu import BLOCK_AXES, SWIZZLE, THREAD_AXES, Launch, axis_of
from edgec.ir.linear import Ranges
from edgec.ir.specializing import sizes_of
from edgec.ir.stmt import Allocate, Block, If, Loop, PrimFunc, Seq, Stmt, Store
from edgec.ir.visit import (
    allocated,
    blocks,
    buffers_read,
    buffers_written,
    children,
    map_buffers,
    map_children,
    substitute_in,
)
from edgec.target import Target
from edgec.vector_ir.function import Function, Module
from edgec.vector_ir.nodes import Access, Pointer, walk


@dataclass(frozen=True)
class GpuKernel(Kernel):
    """Each launch takes `parameters..., packed constants..., void *scratch, int *status`."""

    launches: tuple[Launch, ...] = ()


def lower_for_gpu(program: PrimFunc, target: Target, symbol: str, is_aligned: bool = True) -> GpuKernel:
    """`is_aligned` says that every argument starts at a multiple of 16 bytes."""
    if sizes_of(program) or any(buffer.by_value for buffer in program.params):
        raise UsageError(
            f"{program.name} takes sizes or numbers at run time, and code for a GPU cannot yet. "
            "Fix the shapes, and pass numbers in buffers."
        )
    body, packer = fold_constants(program)
    unpacked = {buffer: replace(buffer, bits=0) for buffer in packer.results}
    permuted = {b.name for block in blocks(body) if block.annotations.get(SWIZZLE) for b in buffers_written(block)}
    body = flatten(map_buffers(body, unpacked), keep=lambda block: "intrinsic" in block.annotations)
    own, nests = _top_level(body)
    require_not_shared([buffer for buffer in own if buffer in buffers_written(body)])
    between = {buffer: replace(buffer, scope="global") for buffer in own}
    given = [buffer for buffer in program.params if buffer.scope != "constant"]
    writer = _Writer(target, [*given, *unpacked.values()], permuted)
    writer.reserve([new for old, new in between.items() if old in (*buffers_written(body), *buffers_read(body))])
    aligned = {*unpacked.values(), *between.values(), *(given if is_aligned else ())}
    launches = [
        writer.launch(f"{symbol}_{number}", map_buffers(nest, between), aligned)
        for number, nest in enumerate(nest for nest in nests if buffers_written(nest))
    ]
    return GpuKernel(
        symbol=symbol,
        llvm_ir=target.isa.print(writer.module),
        packer=replace(packer, results=tuple(unpacked.values())),
        scratch_bytes=writer.scratch_bytes,
        parallel_scratch_bytes=writer.scratch_bytes,
        instruction="+".join(writer.intrinsics) or "scalar",
        is_parallel=False,
        may_fail=writer.may_fail,
        launches=tuple(launches),
    )


def _top_level(stmt: Stmt) -> tuple[list[Buffer], list[Stmt]]:
    if not isinstance(stmt, Seq | Allocate):
        return [], [stmt]
    parts = [_top_level(child) for child in children(stmt)]
    own = stmt.buffers if isinstance(stmt, Allocate) else ()
    return [*own, *(b for buffers, _ in parts for b in buffers)], [nest for _, nests in parts for nest in nests]


class _Writer:
    def __init__(self, target: Target, parameters: list[Buffer], permuted: Collection[str]) -> None:
        self.target, self.parameters, self.permuted = target, parameters, permuted
        self.module, self.scratch_bytes, self.may_fail = Module(), 0, False
        self.offsets: dict[Buffer, int] = {}
        self.intrinsics: dict[str, None] = {}

    def reserve(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            self.offsets[buffer] = self.scratch_bytes
            self.scratch_bytes += buffer.nbytes + -buffer.nbytes % ALIGNMENT

    def launch(self, symbol: str, nest: Stmt, aligned: set[Buffer]) -> Launch:
        name = buffers_written(nest)[-1].name
        nest = spread_fragments(promote_scalars(with_hoisted_guards(_without_unit_loops(nest))))
        code = ThreadCode(nest, aligned - set(buffers_written(nest)))
        grid, block = (tuple(code.extents[axis] for axis in axes) for axes in (BLOCK_AXES, THREAD_AXES))
        launch, ranges = Launch(symbol, grid, block), loop_ranges(code.body)
        self.reserve(code.workspace)
        body = _for_one_thread(code.body, ranges)
        for buffer in (buffer for buffer in code.shared if buffer.name in self.permuted):
            body = swizzled(body, buffer, ranges)
        body = map_buffers(body, {b: replace(b, scope="register") for b in allocated(body) if b.scope == "fragment"})
        addressed: list[Buffer] = []
        while True:
            compact, origins = compact_buffers(body, addressed)
            try:
                function = self._emit(launch, compact, code.shared)
                break
            except NeedsAddress as refusal:
                self.module.functions.pop()
                addressed.append(origins[refusal.buffer])
        shared = sum(buffer.nbytes + -buffer.nbytes % 128 for buffer in code.shared)
        local = sum(node.detail for node in walk(function.body) if isinstance(node, Pointer) and node.op == "slot")
        _require_limits(name, launch, shared, local, self.target)
        return launch

    def _emit(self, launch: Launch, body: Stmt, shared: Sequence[Buffer]) -> Function:
        read_only = frozenset([*self.parameters, *self.offsets]) - set(buffers_written(body))
        # LLVM would move the accesses through a pointer that has no alias across barriers.
        pointers = {b: Pointer("argument", detail=0 if b in read_only else None) for b in self.parameters}
        scratch, status = Pointer("argument"), Pointer("argument")
        function = Function(self.module, launch.symbol, [*pointers.values(), scratch, status], "public")
        function.block = launch.block
        unit = Unit(self.target, Scratch(Seq(())), self.parameters, read_only, frozenset(), loop_ranges(body))
        emitter = ThreadEmitter(function, unit, scratch, None)
        emitter.memory.pointers.update(pointers | {b: function.advance(scratch, at) for b, at in self.offsets.items()})
        for number, buffer in enumerate(shared):
            self.module.shared[name := f"{launch.symbol}_shared{number}"] = max(buffer.nbytes, 1)
            emitter.memory.pointers[buffer] = function.add(Pointer("shared", detail=name))
        emitter.emit(body, Frame())
        if failed := emitter.status():
            report = partial(function.store, status, failed, access=Access(pinned=True))  # all store the same value
            emitter.branch(function.scalar("ne", failed, 0), Seq(()), report, None)
        function.finish(None)
        self.may_fail |= bool(failed)
        self.intrinsics |= dict.fromkeys(unit.intrinsics)
        return function


def _without_unit_loops(stmt: Stmt) -> Stmt:
    if isinstance(stmt, Loop) and stmt.extent == 1 and not axis_of(stmt):
        return _without_unit_loops(substitute_in(stmt.body, {stmt.var: stmt.start}))
    return map_children(stmt, _without_unit_loops)


def _for_one_thread(stmt: Stmt, ranges: Ranges) -> Stmt:
    """A thread has no lanes. Also notes which factors of the tensor cores lie in rows of shared memory."""
    if isinstance(stmt, Block) and stmt.name == MMA:
        loops, store = perfect_nest(stmt.body.then if isinstance(stmt.body, If) else stmt.body)
        assert isinstance(store, Store)
        notes = {
            f"{IN_ROWS} {number}": True
            for number, (factor,) in enumerate(widened.args for widened in store.value.args)
            if isinstance(factor, Load) and factor.buffer.scope == "shared" and is_chunked(factor, loops[2].var, ranges)
        }
        return replace(stmt, annotations={**stmt.annotations, **notes})
    if isinstance(stmt, Loop) and not axis_of(stmt):
        is_unrolled = stmt.kind in ("unrolled", "vectorized") and "lanes" not in stmt.annotations
        stmt = replace(stmt, kind="unrolled" if is_unrolled else "serial", annotations={})
        stmt = with_fixed_extent(stmt, ranges) if is_unrolled else stmt
    return map_children(stmt, lambda child: _for_one_thread(child, ranges))


def _require_limits(name: str, launch: Launch, shared: int, local: int, target: Target) -> None:
    limits: Mapping[str, int] = target.tables["gpu"]
    most = (*target.tables["gpu"]["grid"], *target.tables["gpu"]["block"])
    split, shrink = "Split the loop, and bind only a part.", "Use smaller tiles, or compute them further in."
    axes = zip(BLOCK_AXES + THREAD_AXES, launch.grid + launch.block, most, strict=True)
    for what, needed, limit, cure in (
        *((f"iterations on {axis}", extent, limit, split) for axis, extent, limit in axes),
        ("threads in a block", math.prod(launch.block), limits["threads"], split),
        ("bytes of shared memory", shared, limits["shared_bytes"], shrink),
        ("bytes for each thread", local, limits["local_bytes"], shrink),
    ):
        if needed > limit:
            raise ScheduleError(
                f"the kernel that writes {name} needs {needed:,} {what}, and {target.name} allows {limit:,}. {cure}"
            )
