"""Loads and stores of lanes at constant distances from one address. None leaves its buffer."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from edgec.codegen.affine import Affine, Frame, IndexArithmetic, Terms, span
from edgec.codegen.arithmetic import Arithmetic
from edgec.codegen.lanes import Lane, Vector
from edgec.ir.dtypes import BOOL, UINT8, DType
from edgec.ir.expr import Buffer, Const
from edgec.vector_ir.nodes import Access, Value

_MOST_FILL_BYTES = 4096


def lane_offsets(address: Affine, frame: Frame) -> list[int | None]:
    """Each lane's constant distance, in elements; None for a lane that does not count."""
    offsets: list[int | None] = [address.offset] * frame.count if address.is_uniform else address.offset.tolist()
    if frame.active is None:
        return offsets
    return [offset if live else None for offset, live in zip(offsets, frame.active.tolist(), strict=True)]


class Memory:
    def __init__(
        self,
        arithmetic: Arithmetic,
        indices: IndexArithmetic,
        parameters: Sequence[Buffer],
        read_only: frozenset[Buffer],
    ) -> None:
        self.function, self.arithmetic, self.indices = arithmetic.function, arithmetic, indices
        self.isa = arithmetic.isa
        self.pointers: dict[Buffer, Value] = {}
        self.parameters, self.read_only = parameters, read_only
        self._loaded: dict[tuple[Any, ...], Value] = {}
        self._ever_loaded: set[Buffer] = set()
        self._fill_origins: dict[tuple[Any, ...], int] = {}

    def is_packed(self, buffer: Buffer) -> bool:
        """If so, places in it count bytes. A buffer of the kernel's own has a byte for each element."""
        return bool(buffer.bits) and buffer in self.parameters

    def pointer(self, buffer: Buffer, terms: Terms, offset: int) -> Value:
        size = buffer.dtype.nbytes()
        return self.function.advance(self.indices.advance(self.pointers[buffer], terms, size), offset * size, False)

    def _guarded_pointer(
        self, buffer: Buffer, terms: Terms, offset: int, count: int, guard: Value, fill: Const
    ) -> Value:
        """Points at the data where the guard holds, and at a run of the fill value elsewhere.

        The choice is made outside the loops that the guard does not depend on, so a border costs no copy and next
        to nothing in the inner loop.
        """
        size, split = buffer.dtype.nbytes(), len(terms)
        while split and terms[split - 1][0].value.depth > guard.depth:
            low, high = span(terms[split - 1 :])
            if (high - low) * size > _MOST_FILL_BYTES:
                break
            split -= 1
        outer, inner = terms[:split], terms[split:]
        low, high = span(inner)
        origin = self._fill_origins.get((buffer, outer, guard, fill))
        if origin is None or not 0 <= (offset + low - origin) * size <= _MOST_FILL_BYTES:
            origin = self._fill_origins[buffer, outer, guard, fill] = offset + low
        data = self.function.advance(self.indices.advance(self.pointers[buffer], outer, size), origin * size)
        chosen = self.function.scalar("select", guard, data, self._fill(fill, offset + high + count - origin))
        return self.function.advance(self.indices.advance(chosen, inner, size), (offset - origin) * size, False)

    def _fill(self, value: Const, count: int) -> Value:
        element = np.array(value.value, value.dtype).tobytes()
        symbol, tables = f"fill.{element.hex()}", self.function.module.tables
        tables[symbol] = max(tables.get(symbol, b""), element * (-(-count // 64) * 64), key=len)
        return self.function.address_of(symbol)

    def load_constant(self, value: Const, count: int) -> Vector:
        """In registers that nothing else reads."""
        width, size, tables = self.isa.lanes(value.dtype), self.isa.vector_bytes, self.function.module.tables
        entry, table = np.full(width, value.value, value.dtype).tobytes(), tables.get("constants", b"")
        start = next((at for at in range(0, len(table), size) if table.startswith(entry, at)), len(table))
        tables["constants"] = table if start < len(table) else table + entry
        pointer, lanes = self.function.advance(self.function.address_of("constants"), start, False), list[Lane]()
        while len(lanes) < count:
            access = Access("constants", 0, True, True)
            lanes += self.function.add(Value("load", value.dtype, width, (pointer,), access)).lanes
        return Vector(value.dtype, lanes[:count])

    def load(
        self, buffer: Buffer, address: Affine, frame: Frame, fill: Const | None, room_after: Callable[[], int]
    ) -> Vector:
        """With a `fill`, lanes take it where the frame's guard is false.

        `room_after` gives how many elements are sure to follow the last one wanted.
        """
        offsets = lane_offsets(address, frame)
        wanted = sorted({offset for offset in offsets if offset is not None})
        full, lanes = (
            (frame.load_bytes or self.isa.vector_bytes) // buffer.dtype.nbytes(),
            dict[int | None, Lane]({None: None}),
        )
        position = 0
        while position < len(wanted):
            start = wanted[position]
            last = max(offset for offset in wanted[position : position + full] if offset < start + full)
            count = 1 << (last - start).bit_length()
            excess = start + count - 1 - wanted[-1]
            if excess > 0 and excess > room_after():
                if wanted[-1] - count >= wanted[0] - 1:
                    start -= excess
                else:
                    count //= 2
            register = self._window(buffer, address.terms, start, count, frame, fill)
            while position < len(wanted) and wanted[position] < start + count:
                lanes[wanted[position]] = (register, wanted[position] - start)
                position += 1
        if buffer.dtype != BOOL:
            return Vector(buffer.dtype, [lanes[offset] for offset in offsets])
        return self.arithmetic.cast(Vector(UINT8, [lanes[offset] for offset in offsets]), BOOL)

    def run(self, buffer: Buffer, start: Affine, count: int, frame: Frame, fill: Const | None) -> Vector:
        """Neighbouring elements that are known to lie in the buffer."""
        register = self._window(buffer, start.terms, start.offset, count, frame, fill)
        return Vector(buffer.dtype, [(register, at) for at in range(count)])

    def _window(self, buffer: Buffer, terms: Terms, start: int, count: int, frame: Frame, fill: Const | None) -> Value:
        guard = frame.guard if fill else None
        key = (buffer, terms, start, count, guard, fill)
        if not frame.unshared and key in self._loaded:
            return self._loaded[key]
        dtype = UINT8 if buffer.dtype == BOOL else buffer.dtype
        width = 1 if count == 1 else self.isa.legal_width(dtype, count)
        # LLVM hoists plain loads to the top of a long body and then spills them; it leaves pinned ones alone.
        access = Access(self._region(buffer), count % width, frame.pinned, buffer in self.read_only)
        load = self._loaded[key] = Value("load", dtype, width, (), access)
        if guard and fill:
            load.deferred = partial(self._guarded_pointer, buffer, terms, start, count, guard, fill)
        else:
            load.deferred = partial(self.pointer, buffer, terms, start)
        self._ever_loaded.add(buffer)
        return load

    def store(self, buffer: Buffer, address: Affine, frame: Frame, value: Vector) -> None:
        value = self.arithmetic.cast(value, UINT8) if value.dtype == BOOL else value
        pairs = zip(lane_offsets(address, frame), value.lanes, strict=True)
        lanes = {offset: lane for offset, lane in pairs if offset is not None}
        # Every operand is in a register before the first store can change what it would load.
        pieces = [(start, self._piece(value.dtype, run)) for start, run in _runs(lanes, self.isa.lanes(value.dtype))]
        self.function.settle(*(piece for _, piece in pieces))
        for start, piece in pieces:
            pointer = self.pointer(buffer, address.terms, start)
            self.function.store(pointer, piece, access=Access(self._region(buffer)))
        self._loaded = {key: register for key, register in self._loaded.items() if key[0] is not buffer}

    def _region(self, buffer: Buffer) -> str:
        """A kernel's own buffers count as one, since they take one another's places."""
        return f"p{self.parameters.index(buffer)}" if buffer in self.parameters else "scratch"

    def _piece(self, dtype: DType, run: list[Lane]) -> Value:
        shuffler, count = self.arithmetic.shuffler, len(run)
        width = 1 if count == 1 else self.isa.legal_width(dtype, count)
        if count == width:
            return shuffler.gather(dtype, run, width)
        skipped = run[0][1] % width // count if isinstance(run[0], tuple) else 0
        holder = shuffler.gather(dtype, [*[None] * (skipped * count), *run], width)
        wide = self.function.bitcast(holder, DType.of("int", dtype.bits * count))
        return shuffler.gather(wide.dtype, [(wide, skipped)], 1)

    def has_loaded(self, buffer: Buffer) -> bool:
        """Whether a load of this buffer may still be put off."""
        return buffer in self._ever_loaded

    def forget_loads(self) -> None:
        self._loaded = {}

    @contextmanager
    def own_loads(self) -> Iterator[None]:
        """Loads made inside are not offered to the code after, so their registers come free."""
        before = set(self._loaded)
        yield
        self._loaded = {key: register for key, register in self._loaded.items() if key in before}


def _runs(lanes: Mapping[int, Lane], longest: int) -> Iterator[tuple[int, list[Lane]]]:
    """Splits the offsets into adjacent runs whose lengths are powers of two."""
    offsets, position = sorted(lanes), 0
    while position < len(offsets):
        start, count = offsets[position], longest
        while position + count > len(offsets) or offsets[position + count - 1] != start + count - 1:
            count //= 2
        yield start, [lanes[start + step] for step in range(count)]
        position += count
