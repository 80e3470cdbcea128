"""Emits lowered statements. Unrolled loops run here, in the compiler; vectorized ones become lanes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np

from edgec.analysis.updates import folded_into
from edgec.codegen.affine import Affine, Frame, Symbol, combine, of_symbol
from edgec.codegen.bounds import IN_RANGE, TRUSTED, UNCHECKED
from edgec.codegen.buffers import is_inside
from edgec.codegen.expressions import Evaluator, Test
from edgec.codegen.lanes import Vector
from edgec.codegen.memory import lane_offsets
from edgec.codegen.narrowing import narrowed
from edgec.codegen.peeling import Guards, find_guards
from edgec.codegen.prefetching import prefetch
from edgec.codegen.registers import NeedsAddress
from edgec.codegen.scratch import Scratch
from edgec.codegen.straight import interleaved_stores
from edgec.codegen.sums import fold_lanes
from edgec.codegen.tensorized import InstructionCalls, call_routine
from edgec.codegen.tiles import UnrolledTile
from edgec.intrinsics.fitting import Fit, fit, routine_tiles
from edgec.intrinsics.record import Intrinsic
from edgec.intrinsics.registry import find_intrinsic
from edgec.ir.dtypes import INT32
from edgec.ir.expr import Buffer, Call, Const, Expr, Load, conjuncts
from edgec.ir.linear import Ranges
from edgec.ir.stmt import Allocate, Block, If, Loop, Seq, Stmt, Store
from edgec.ir.visit import buffers_written, loads, statements
from edgec.target import Target
from edgec.vector_ir.function import Function
from edgec.vector_ir.nodes import Value

_EXPANDED = ("unrolled", "vectorized")


@dataclass
class Unit:
    """What the functions of one kernel share."""

    target: Target
    scratch: Scratch
    parameters: list[Buffer]
    read_only: frozenset[Buffer]
    accumulators: frozenset[Buffer]
    ranges: Ranges  # of the loops
    proved: Collection[Load] = ()
    tiles: Collection[str] = ()  # the buffers with axes that the schedule itself put in registers
    intrinsics: dict[str, Intrinsic] = field(default_factory=dict)  # those emitted
    is_vectorized: bool = False
    scalar_parts: dict[str, None] = field(default_factory=dict)
    gathers: dict[str, None] = field(default_factory=dict)
    guards: dict[Loop, Guards] = field(default_factory=dict)
    fits: dict[Block, Fit] = field(default_factory=dict)
    interleaved: Callable[[Stmt], list[list[Store]]] = field(default_factory=lambda: cache(interleaved_stores))


class Emitter:
    """Writes one function. `fork` takes over each parallel loop; without it they run in order."""

    def __init__(
        self, function: Function, unit: Unit, scratch: Value, fork: Callable[[Emitter, Loop, Frame], None] | None
    ) -> None:
        self.function, self.unit, self.scratch, self.fork = function, unit, scratch, fork
        self.evaluator = Evaluator(function, unit.target.isa, unit.parameters, unit.read_only, unit.ranges)
        self.memory, self.registers, self.indices = (
            self.evaluator.memory,
            self.evaluator.registers,
            self.evaluator.indices,
        )
        self.evaluator.proved = unit.proved
        self.evaluator.memory.shuffles_overlaps = unit.target.in_order
        self.evaluator.reloads_addends = not unit.target.in_order
        self.task_offset = Affine((), unit.scratch.shared_bytes)
        self.shared_loop: tuple[Loop, int] | None = None  # the loop of a task, and how many share it

    def status(self) -> Value | None:
        """None where the function cannot fail."""
        self.unit.gathers |= self.evaluator.gathered
        return self.evaluator.status and self.function.load(INT32, self.evaluator.status)

    def emit(self, stmt: Stmt, frame: Frame) -> None:
        match stmt:
            case Store():
                self._store(stmt, frame)
            case Seq() | Loop() if frame.count > 1 and (stores := self.unit.interleaved(stmt)):
                for group in stores:
                    self._store_together(group, frame)
            case Loop():
                self._loop(stmt, frame)
            case Seq():
                for inner in stmt.stmts:
                    self.emit(inner, frame)
            case If():
                self._condition(stmt, frame)
            case Allocate():
                self._allocate(stmt, frame)
            case _ if frame.count > 1:
                self._lane_by_lane(stmt, frame, "an intrinsic is called for each lane")
            case Block():
                self._tensorized(stmt, UnrolledTile(frame))

    def _lane_by_lane(self, stmt: Stmt, frame: Frame, reason: str) -> None:
        names = ", ".join(dict.fromkeys(buffer.name.partition(".")[0] for buffer in buffers_written(stmt)))
        self.unit.scalar_parts[f"what writes {names} runs lane by lane: {reason}"] = None
        for lane in frame.active_lanes():
            self.emit(stmt, frame.lane(lane))

    def _store(self, store: Store, frame: Frame) -> None:
        staging = store.buffer.scope == "register" and store.buffer.name in self.unit.tiles
        # Where loads have their own pipes, loading each accumulator's first value beats copying it.
        unshared = staging and store.buffer in self.unit.accumulators and not self.unit.target.in_order
        frame = Frame(frame.values, frame.count, frame.lane_variables, frame.active, None, staging, unshared)
        address = self.evaluator.address(store.buffer, store.indices, frame)
        if address is None:
            if (apart := self.evaluator.scattering(Load(store.buffer, store.indices), frame)) != frame.lane_variables:
                for _, part in frame.parts(apart):
                    self._store(store, part)
                return
            return self._lane_by_lane(store, frame, "where it stores depends on data")
        if frame.count == 1:
            return self._write(store.buffer, address, frame, self.evaluator.value(store.value, frame))
        self.unit.is_vectorized, element = True, Load(store.buffer, store.indices)
        if store.buffer in self.unit.accumulators and element in loads(store.value) and not _is_apart(address, frame):
            if not (update := folded_into(store.value, element)):
                return self._lane_by_lane(store, frame, "its lanes share an element")
            offsets = lane_offsets(address, frame)
            frame, value = fold_lanes(self.evaluator, element, update, offsets, frame, self.unit.target)
            address = self.evaluator.address(store.buffer, store.indices, frame)
            assert address is not None
        else:
            value = self.evaluator.value(narrowed(store.value), frame)
        self._write(store.buffer, address, frame, value)

    def _store_together(self, stores: Sequence[Store], frame: Frame) -> None:
        """Stores that fill one another's gaps become whole vectors."""
        buffer, frame = stores[0].buffer, frame.but()
        addresses = [found for store in stores if (found := self.evaluator.address(buffer, store.indices, frame))]
        if len(addresses) < max(2, len(stores)) or len({address.terms for address in addresses}) > 1:
            for store in stores:
                self._store(store, frame)
            return
        offsets = np.concatenate([np.broadcast_to(address.offset, frame.count) for address in addresses])
        lanes = [lane for store in stores for lane in self.evaluator.value(narrowed(store.value), frame).lanes]
        every = Frame(count=len(lanes), active=None if frame.active is None else np.tile(frame.active, len(stores)))
        self.unit.is_vectorized = True
        self._write(buffer, Affine(addresses[0].terms, offsets), every, Vector(buffer.dtype, lanes))

    def _write(self, buffer: Buffer, address: Affine, frame: Frame, value: Vector) -> None:
        if buffer.scope == "register":
            self.registers.write(buffer, address, frame, value)
        else:
            # A buffer in the workspace may take the place of one whose loads are still put off.
            if any(self.unit.scratch.overlap(buffer, other) for other in self.memory.put_off()):
                self.registers.settle()
            # LLVM would step the pointer in the last store, for which the next iteration's loads of it then wait.
            in_place = buffer in self.unit.accumulators and frame.count > 1 and not self.unit.target.in_order
            self.memory.store(buffer, address.terms, lane_offsets(address, frame), value, in_place)

    def _allocate(self, allocation: Allocate, frame: Frame) -> None:
        scratch, tiles = self.unit.scratch, [buffer for buffer in allocation.buffers if buffer.scope == "register"]
        for buffer in allocation.buffers:
            if buffer.scope == "register":
                self.registers.allocate(buffer)
            elif buffer in scratch.offsets:
                base = self.task_offset if buffer in scratch.in_task else Affine()
                offset = self.indices.scalar(combine([(base, 1)], scratch.offsets[buffer]))
                self.memory.pointers[buffer] = self.function.advance(self.scratch, offset)
            elif buffer not in self.memory.pointers:
                self.memory.pointers[buffer] = self.function.stack_slot(max(buffer.nbytes, 1))
        with self.memory.own_loads() if tiles else nullcontext():
            self.emit(allocation.body, frame)
        for buffer in tiles:
            self.registers.release(buffer)

    # Conditions

    def _condition(self, stmt: If, frame: Frame) -> None:
        test = self.evaluator.test(stmt.condition, frame.but())
        if test is not None:
            otherwise = partial(self.emit, stmt.otherwise) if stmt.otherwise else None
            return self._where(test, frame, stmt, partial(self.emit, stmt.then), otherwise)
        apart = partial(
            self._lane_by_lane, stmt, frame, "its condition differs between lanes, and guards more than selects can"
        )
        if flag := self._in_every_lane(stmt.condition, frame):
            return self.branch(flag, stmt, partial(self.emit, stmt.then, frame), apart)
        apart()

    def _where(
        self,
        test: Test,
        frame: Frame,
        stmt: Stmt,
        then: Callable[[Frame], None],
        otherwise: Callable[[Frame], None] | None,
    ) -> None:
        inside, outside = test.sides(frame)
        if inside:
            if test.flag:
                self.branch(test.flag, stmt, partial(then, inside), otherwise and partial(otherwise, inside))
            else:
                then(inside)
        if otherwise and outside:
            otherwise(outside)

    def _in_every_lane(self, condition: Expr, frame: Frame) -> Value | None:
        flag = None
        for part in conjuncts(condition):
            gap = self.evaluator.margin(part, frame.but())
            if gap is None or not (isinstance(part, Call) and part.op in ("lt", "le")):
                return None
            least = Affine((), gap.offset).bounds(frame.active)[0]
            flag = self.indices.both(flag, self.indices.non_negative(Affine(gap.terms, least)))
        return flag

    def branch(
        self, flag: Value, stmt: Stmt, then: Callable[[], object], otherwise: Callable[[], object] | None
    ) -> None:
        """`stmt` holds all that the two sides may write."""
        carried = self.registers.carry(buffers_written(stmt))
        before = self.registers.current(carried)

        def side(emit: Callable[[], object] | None) -> list[Value]:
            self.memory.forget_loads()
            self.registers.assume(carried, before)
            if emit:
                emit()
            return self.registers.current(carried)

        self.registers.assume(carried, self.function.branch(flag, partial(side, then), partial(side, otherwise)))
        self.memory.forget_loads()

    # Loops

    def _loop(self, loop: Loop, frame: Frame) -> None:
        start, stop = (self.evaluator.affine(bound, frame.but()) for bound in (loop.start, loop.stop))
        if (
            start is None
            or stop is None
            or not (start.is_uniform and stop.is_uniform)
            or (frame.count > 1 and loop.is_while)
        ):
            return self._lane_by_lane(loop, frame, f"the bounds of loop {loop.var.name} differ between lanes")
        length = stop.minus(start)
        if UNCHECKED in loop.annotations:
            reason = "its bounds come from data, and no range of them is sure to keep its indices in their buffers"
            self.unit.scalar_parts[f"loop {loop.var.name} is scalar: {reason}"] = None
        if isinstance(extent := loop.annotations.get(IN_RANGE), int):
            self.evaluator.checked[str(loop.annotations[TRUSTED])] = extent
            self.emit(loop.body, frame)
            return self.evaluator.checked.clear()
        if TRUSTED in loop.annotations:
            start = Affine(tuple((symbol._replace(from_data=False), n) for symbol, n in start.terms), start.offset)
        if length.is_constant and length.offset <= 0:
            return
        if length.is_constant and (loop.kind in _EXPANDED or length.offset == 1):
            self._tile(loop.body, _expanded(UnrolledTile(frame), loop, start, length.offset))
        elif loop.kind == "parallel" and self.fork and frame.count == 1:
            self.fork(self, loop, frame)
        else:
            self.run(loop, start, stop, frame)

    def _tile(self, stmt: Stmt, tile: UnrolledTile) -> None:
        """Takes the loops and guards that come next into the tile, and emits each copy of what they hold."""
        if isinstance(stmt, Loop) and _is_fixed(stmt) and not (tile.first.count > 1 and self.unit.interleaved(stmt)):
            assert isinstance(stmt.start, Const) and stmt.extent
            self._tile(stmt.body, _expanded(tile, stmt, Affine((), stmt.start.value), stmt.extent))
        elif isinstance(stmt, If) and not stmt.otherwise and tile.steps and (inside := tile.only(stmt.condition)):
            if inside.copies:
                self._tile(stmt.then, inside)
        elif isinstance(stmt, Block) and tile.first.count == 1:
            self._tensorized(stmt, tile)
        else:
            for frame in tile.frames():
                self.emit(stmt, frame)

    def run(self, loop: Loop, start: Affine, stop: Affine, frame: Frame) -> None:
        """Runs the loop's body from `start` to `stop`, in pieces on which its guards are settled."""
        if loop not in self.unit.guards:
            self.unit.guards[loop] = find_guards(loop)
        outer = {var: value.bounds() for var, value in frame.values.items()}
        least, most = start.bounds()[0], stop.bounds()[1]
        if least >= most:
            return
        for first, last in self.unit.guards[loop].pieces(loop, least, most, outer):
            low, high = (
                self.indices.extreme("max", start, Affine((), first)),
                self.indices.extreme("min", stop, Affine((), last)),
            )
            assert low is not None and high is not None
            if last - first == 1:
                body = partial(self.emit, loop.body, frame.bind(loop.var, Affine((), first)))
            else:
                body = partial(self._repeat, loop, low, high, frame)
            spare = combine([(high, 1), (low, -1)], -1)
            if spare.bounds()[0] >= 0:
                body()
            elif spare.bounds()[1] >= 0:
                self.branch(self.indices.non_negative(spare), loop, body, None)

    def _repeat(self, loop: Loop, start: Affine, stop: Affine, frame: Frame) -> None:
        """A loop that runs at least once."""
        carried = self.registers.carry(buffers_written(loop))
        initial, (fewest, most) = self.registers.current(carried), stop.minus(start).bounds()
        trips = 1 if start.from_data or stop.from_data else (max(fewest, 1) + most) / 2
        trips = most / self.shared_loop[1] if self.shared_loop and self.shared_loop[0] is loop else trips
        with (
            self.memory.holding(partial(self._load_invariants, loop, frame)),
            self.function.repeat(self.indices.scalar(start), self.indices.scalar(stop), trips, initial) as repeat,
        ):
            self.registers.assume(carried, repeat.carried)
            from_data = start.from_data or stop.from_data
            symbol = Symbol(repeat.counter, start.bounds()[0], stop.bounds()[1] - 1, from_data)
            inside = frame.bind(loop.var, of_symbol(symbol))
            prefetch(self.evaluator, loop, inside)
            if loop.condition is None or frame.count > 1 or not isinstance(loop.body, If):
                self.emit(loop.body, inside)
            elif (test := self.evaluator.test(loop.condition, inside.but())) is not None:
                repeat.going = test.flag
                self._where(test, inside, loop.body, partial(self.emit, loop.body.then), None)
            repeat.final = self.registers.current(carried)
        self.registers.assume(carried, repeat.final)

    def _load_invariants(self, loop: Loop, frame: Frame) -> None:
        """LLVM can then hoist what follows from them. It could not tell that the loop's stores leave them alone."""
        stores = [stmt for stmt in statements(loop) if isinstance(stmt, Store)]
        written, ranges = {store.buffer for store in stores}, {var: at.bounds() for var, at in frame.values.items()}
        if any(isinstance(stmt, Block) for stmt in statements(loop)):
            return
        found = [
            load
            for load in loads(*(store.value for store in stores))
            if load.variables <= ranges.keys()
            and load.buffer not in written
            and load.buffer.scope != "register"
            and not any(at.reads_memory for at in load.indices)
            and is_inside(load, ranges)
        ]
        for load in found[: self.unit.target.isa.registers // 2]:
            self.evaluator.value(load, frame.but())

    # Intrinsics

    def _tensorized(self, block: Block, tile: UnrolledTile) -> None:
        intrinsic = find_intrinsic(str(block.annotations["intrinsic"]))
        self.unit.intrinsics[intrinsic.name] = intrinsic
        if intrinsic.routine:
            operands = routine_tiles(intrinsic, block.body)
            for frame in tile.frames():
                origins = [self.evaluator.affine(operand.origin, frame.but()) for operand in operands]
                if any(origin is None or origin.from_data for origin in origins):
                    self.emit(block.body, frame)  # each access then has its index checked
                else:
                    call_routine(self.evaluator, intrinsic.routine, operands, frame.but())
            return
        if block not in self.unit.fits and not buffers_written(block):
            return
        if block not in self.unit.fits:
            self.unit.fits[block] = fit(intrinsic, block.body)
        calls = InstructionCalls(self.evaluator, intrinsic, self.unit.fits[block], tile)
        for number, frame in enumerate(tile.frames()):
            self._call(block, calls, number, frame)

    def _call(self, block: Block, calls: InstructionCalls, number: int, frame: Frame) -> None:
        """One copy of a block. Where the instruction cannot serve, its scalar body does."""
        store, guard, every = calls.fit.store, calls.fit.guard, calls.points.frame(number)
        scalar = partial(self.emit, block.body, frame)

        def instruction(points: Frame) -> None:
            result = calls.run(number, points.active)
            address = result and self.evaluator.address(store.buffer, store.indices, result[0])
            if result and address is not None and _is_apart(address, result[0]):
                self._write(store.buffer, address, *result)
            elif store.buffer.scope == "register" and result and address is None:
                raise NeedsAddress(store.buffer)
            else:
                scalar()

        if (test := self.evaluator.test(guard, every)) is not None:
            self._where(test, every, block, instruction, None)
        elif flag := self._in_every_lane(guard, every):
            self.branch(flag, block, partial(instruction, every), scalar)
        else:
            scalar()


def _is_fixed(loop: Loop) -> bool:
    """Whether it can join a tile: its extent is known, and no note on bounds or threads needs `_loop`."""
    if loop.kind in _EXPANDED:
        return bool(loop.extent) and {IN_RANGE, TRUSTED, UNCHECKED}.isdisjoint(loop.annotations)
    return loop.extent == 1 and not loop.annotations


def _expanded(tile: UnrolledTile, loop: Loop, start: Affine, extent: int) -> UnrolledTile:
    return (tile.spread if loop.kind == "vectorized" else tile.unrolled)(loop.var, start, extent)


def _is_apart(address: Affine, frame: Frame) -> bool:
    """Whether each active lane has an element of its own."""
    offsets = [offset for offset in lane_offsets(address, frame) if offset is not None]
    return len(set(offsets)) == len(offsets)
