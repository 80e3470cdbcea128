"""Emits one thread's code: the common emitter, with the thread's position and what a warp or a block does as one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce

from edgec.codegen.affine import Affine, Frame, Symbol, combine, of_symbol
from edgec.codegen.gpu.chunks import COPY
from edgec.codegen.gpu.fragments import MMA, SLOTS
from edgec.codegen.lanes import Vector
from edgec.codegen.statements import Emitter
from edgec.codegen.tiles import UnrolledTile
from edgec.intrinsics.registry import find_intrinsic
from edgec.ir.dtypes import INT32, INT64, UINT32, DType
from edgec.ir.expr import Expr, Load, Var
from edgec.ir.flatten import perfect_nest
from edgec.ir.gpu import CHUNK_BYTES, THREAD_AXES, axis_of
from edgec.ir.stmt import Block, If, Loop, Store
from edgec.vector_ir.nodes import Access, Product, Value

IN_ROWS = "in rows"  # annotates an MMA block, with the number of a factor that `ldmatrix` can load


class ThreadEmitter(Emitter):
    lane: Affine

    def _loop(self, loop: Loop, frame: Frame) -> None:
        if not (axis := axis_of(loop)):
            return super()._loop(loop, frame)
        position = self.function.convert(self.function.add(Value("position", INT32, detail=axis)), INT64)
        value = of_symbol(Symbol(position, 0, (loop.extent or 1) - 1))
        if axis == THREAD_AXES[0]:
            self.lane = value
        self.emit(loop.body, frame.bind(loop.var, value))

    def _load_invariants(self, loop: Loop, frame: Frame) -> None:
        """A load that is made ahead of its guard could race."""

    def _tensorized(self, block: Block, tile: UnrolledTile) -> None:
        for frame in tile.frames():
            self._marker(block, frame)

    def _marker(self, block: Block, frame: Frame) -> None:
        if block.name == MMA:
            return self._multiply(block, frame)
        self.registers.settle()
        self.memory.forget_loads()
        if block.name == COPY and isinstance(store := block.body, Store) and isinstance(store.value, Load):
            places = tuple(self._pointer(each, frame) for each in (Load(store.buffer, store.indices), store.value))
            self.function.add(Value("copy", INT32, 0, places))
        else:
            self.function.add(Value(block.name, INT32, 0, detail=block.annotations["count"]))

    def _address(self, element: Load, frame: Frame) -> Affine:
        address = self.evaluator.address(element.buffer, element.indices, frame.but())
        assert address is not None
        return address

    def _pointer(self, element: Load, frame: Frame) -> Value:
        return self.memory.pointer(element.buffer, *self._address(element, frame))

    def _members(self, whole: Value) -> list[Value]:
        return [self.function.pure("member", whole.dtype, 1, whole, detail=at) for at in range(whole.detail.ways)]

    def _multiply(self, block: Block, frame: Frame) -> None:
        if isinstance(block.body, If):
            inner = Block(MMA, (), block.body.then, annotations=block.annotations)
            return self.emit(If(block.body.condition, inner), frame)
        intrinsic = find_intrinsic(str(block.annotations["intrinsic"]))
        self.unit.intrinsics[intrinsic.name] = intrinsic
        (i, j, k), store = perfect_nest(block.body)
        assert isinstance(store, Store)
        factors, operands = [factor.args[0] for factor in store.value.args], list[Value]()
        for number, (factor, rows) in enumerate(zip(factors, (i, j), strict=True)):
            at = partial(self._at, frame, rows.var, k.var)
            load = self._matrices if f"{IN_ROWS} {number}" in block.annotations else self._gathered
            operands += load(factor, at, 2 - number)
        sums = Load(store.buffer, store.indices)
        slots = [self._at(frame, i.var, j.var, Affine((), at // 2 * 8), Affine((), at % 2)) for at in range(SLOTS)]
        operands += [self._scalar(self.evaluator.value(sums, slot)) for slot in slots]
        product = Value("mma", sums.dtype, 1, tuple(operands), Product(tuple(factor.dtype for factor in factors)))
        for slot, result in zip(slots, self._members(self.function.add(product)), strict=True):
            self._write(sums.buffer, self._address(sums, slot), slot, Vector(sums.dtype, result.lanes))

    @staticmethod
    def _at(frame: Frame, first: Var, second: Var, one: Affine, other: Affine) -> Frame:
        return frame.bind(first, one).bind(second, other)

    def _digits(self, number: Affine, base: int) -> tuple[Affine, Affine]:
        high = self.indices.quotient(number, base)
        assert high is not None
        return high, self.indices.remainder(number, high, base)

    def _scalar(self, value: Vector) -> Value:
        return self.evaluator.arithmetic.shuffler.gather(value.dtype, value.lanes, 1)

    def _matrices(self, factor: Expr, at: Callable[[Affine, Affine], Frame], eights: int) -> Sequence[Value]:
        """Each lane names one row of 16 bytes: first those of the left half, and then those of the right."""
        assert isinstance(factor, Load)
        half, row = self._digits(self._digits(self.lane, 16 * eights)[1], 8 * eights)
        frame = at(row, combine([(half, CHUNK_BYTES // factor.dtype.nbytes())]))

        def load() -> Value:
            access = Access(ways=2 * eights)
            return self.function.add(Value("load_matrices", UINT32, 1, (self._pointer(factor, frame),), access))

        return self._members(self.memory.once((factor.buffer, self._address(factor, frame), eights), load))

    def _gathered(self, factor: Expr, at: Callable[[Affine, Affine], Frame], eights: int) -> Sequence[Value]:
        """The same registers, an element at a time. Lane `4 * g + t` has word `t` of row `g` of each matrix."""
        (group, word), bits, arithmetic = self._digits(self.lane, 4), factor.dtype.bits, self.evaluator.arithmetic
        count, registers = 32 // bits, []
        for half, eight in ((half, eight) for half in range(2) for eight in range(eights)):
            parts = []
            for place in range(count):
                frame = at(combine([(group, 1)], 8 * eight), combine([(word, count)], 4 * count * half + place))
                raw = arithmetic.reinterpret(self.evaluator.value(factor, frame), DType.of("uint", bits))
                wide = self._scalar(arithmetic.cast(raw, UINT32))
                parts.append(self.function.scalar("shl", wide, bits * place, hoist=False))
            registers.append(reduce(partial(self.function.scalar, "or", hoist=False), parts))
        return registers
