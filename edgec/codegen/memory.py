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
from edgec.ir.dtypes import BOOL, UINT8, UINT64, DType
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
        self._held: dict[tuple[Any, ...], Value] = {}  # what the loops that are open loaded before they began
        self.shuffles_overlaps = False  # whether a shuffle is cheaper than a load
        self._put_off: dict[Value, Buffer] = {}
        self._fill_origins: dict[tuple[Any, ...], int] = {}

    def is_packed(self, buffer: Buffer) -> bool:
        """If so, places in it count bytes. A buffer of the kernel's own has a byte for each element."""
        return bool(buffer.bits) and buffer in self.parameters

    def pointer(self, buffer: Buffer, terms: Terms, offset: int) -> Value:
        start, size = self.pointers[buffer], buffer.dtype.nbytes()
        moving = self.once((start, terms, size), lambda: self.indices.advance(start, terms, size))
        return self.function.advance(moving, offset * size, False)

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
        symbol, tables = f"fill.{element.hex()}", self.function.tables
        tables[symbol] = max(tables.get(symbol, b""), element * (-(-count // 64) * 64), key=len)
        return self.function.address_of(symbol)

    def load_constant(self, value: Const, count: int) -> Vector:
        """In registers that nothing else reads."""
        width, size, tables = self.isa.lanes(value.dtype), self.isa.vector_bytes, self.function.tables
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
        if not (fill or frame.pinned) and buffer.dtype != BOOL and _is_clamped(offsets):
            return self._clamped(buffer, address, frame, room_after)
        if not (fill or frame.pinned):
            lanes |= self._interleaved(buffer, address.terms, wanted, room_after)
        position = len(lanes) - 1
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
        result = [lanes[offset] for offset in offsets]
        for at in range(0, len(offsets), full) if len(wanted) < len(offsets) and not (fill or frame.pinned) else ():
            # Windows that overlap are each loaded whole, in place of being shuffled together.
            first, own = offsets[at], result[at : at + full]
            is_run = first is not None and offsets[at : at + full] == [*range(first, first + full)]
            if first is not None and is_run and not (isinstance(own[0], tuple) and own == own[0][0].lanes):
                result[at : at + full] = self._window(buffer, address.terms, first, full, frame, None).lanes
        return self.arithmetic.cast(Vector(UINT8 if buffer.dtype == BOOL else buffer.dtype, result), buffer.dtype)

    def run(self, buffer: Buffer, start: Affine, count: int, frame: Frame, fill: Const | None) -> Vector:
        """Neighbouring elements that are known to lie in the buffer."""
        register = self._window(buffer, start.terms, start.offset, count, frame, fill)
        return Vector(buffer.dtype, [(register, at) for at in range(count)])

    def load_in_words(self, buffer: Buffer, address: Affine, frame: Frame) -> Vector | None:
        """Adjacent integers, each in a general register. None unless they fill whole words."""
        dtype, offsets, function = buffer.dtype, lane_offsets(address, frame), self.function
        count, first, lanes = UINT64.bits // dtype.bits, offsets[0], list[Lane]()
        if first is None or count == 1 or len(offsets) % count or offsets != [*range(first, first + len(offsets))]:
            return None
        for start in range(first, first + len(offsets), count):
            key, access = (
                (buffer, address.terms, start, UINT64),
                Access(self._region(buffer), 0, False, buffer in self.read_only),
            )
            if key not in self._loaded:
                self._loaded[key] = function.add(
                    Value("load", UINT64, 1, (self.pointer(buffer, address.terms, start),), access)
                )
            for shift in range(0, UINT64.bits, dtype.bits):
                word = function.scalar("shr", self._loaded[key], shift, hoist=False) if shift else self._loaded[key]
                lanes += function.convert(word, dtype).lanes
        return Vector(dtype, lanes)

    def _overlap(self, buffer: Buffer, terms: Terms, start: int, count: int) -> Value | None:
        """A whole register's worth, from two that are loaded already."""
        for lower in range(start - count + 1, start) if count == self.isa.lanes(buffer.dtype) else ():
            low, high = (self._loaded.get((buffer, terms, at, count, None, None)) for at in (lower, lower + count))
            if low and high:
                return self.arithmetic.shuffler.shuffle(low, high, range(start - lower, start - lower + count))
        return None

    def _clamped(self, buffer: Buffer, address: Affine, frame: Frame, room_after: Callable[[], int]) -> Vector:
        """A register at a time, so that only the one at the border is shuffled."""
        full, result = self.isa.lanes(buffer.dtype), Vector(buffer.dtype, [])
        for start in range(0, frame.count, full):
            places, own = np.unique(address.offset[start : start + full], return_inverse=True)
            beyond = int(address.offset[-1] - places[-1])
            room = partial(lambda after: after + room_after(), beyond)
            part = self.load(buffer, Affine(address.terms, places), Frame(count=len(places)), None, room)
            width, lanes = self.isa.legal_width(buffer.dtype, len(own)), [part.lanes[at] for at in own]
            result.lanes += self.arithmetic.shuffler.gather(buffer.dtype, lanes, width).lanes[: len(own)]
        return result

    def _interleaved(
        self, buffer: Buffer, terms: Terms, wanted: Sequence[int], room_after: Callable[[], int]
    ) -> dict[int | None, Lane]:
        """As many of the first offsets as loads that take two, three or four interleaved vectors apart can give."""
        dtype = UINT8 if buffer.dtype == BOOL else buffer.dtype
        full, found = self.isa.lanes(dtype), dict[int | None, Lane]()
        ways = wanted[1] - wanted[0] if len(wanted) > 1 else 0
        if not 2 <= ways <= self.isa.most_interleaved:
            return found
        # Where whole groups tile the buffer, the loads of their members are one.
        is_tiled = not buffer.layout and buffer.shape[-1] % ways == 0 and all(scale % ways == 0 for _, scale in terms)
        while (width := full if len(wanted) - len(found) >= full else full // 2) > 1:
            part = wanted[len(found) : len(found) + width]
            if not part or list(part) != list(range(part[0], part[0] + width * ways, ways)):
                break
            member = part[0] % ways if is_tiled else 0
            if not is_tiled and part[-1] + ways - 1 - wanted[-1] > room_after():
                break
            key = (buffer, terms, part[0] - member, width, ways)
            if key not in self._loaded:
                access = Access(self._region(buffer), invariant=buffer in self.read_only, ways=ways)
                pointer = self.pointer(buffer, terms, part[0] - member)
                self._loaded[key] = self.function.add(Value("load", dtype, width, (pointer,), access))
            found |= zip(
                part, self.function.pure("member", dtype, width, self._loaded[key], detail=member).lanes, strict=True
            )
        return found

    def _window(self, buffer: Buffer, terms: Terms, start: int, count: int, frame: Frame, fill: Const | None) -> Value:
        guard = frame.guard if fill else None
        key = (buffer, terms, start, count, guard, fill)
        if not frame.unshared and (known := self._held.get(key) or self._loaded.get(key)):
            return known
        if (
            self.shuffles_overlaps
            and not (frame.pinned or fill)
            and (made := self._overlap(buffer, terms, start, count))
        ):
            return made
        dtype = UINT8 if buffer.dtype == BOOL else buffer.dtype
        width = 1 if count == 1 else self.isa.legal_width(dtype, count)
        # LLVM hoists plain loads to the top of a long body and then spills them; it leaves pinned ones alone.
        access = Access(self._region(buffer), count % width, frame.pinned, buffer in self.read_only)
        load = self._loaded[key] = Value("load", dtype, width, (), access)
        if guard and fill:
            load.deferred = partial(self._guarded_pointer, buffer, terms, start, count, guard, fill)
        else:
            load.deferred = partial(self.pointer, buffer, terms, start)
        self._put_off[load] = buffer
        return load

    def store(
        self, buffer: Buffer, terms: Terms, offsets: Sequence[int | None], value: Vector, pinned: bool = False
    ) -> None:
        value = self.arithmetic.cast(value, UINT8) if value.dtype == BOOL else value
        lanes = {offset: lane for offset, lane in zip(offsets, value.lanes, strict=True) if offset is not None}
        # Every operand is in a register before the first store can change what it would load.
        pieces = list(self._pieces(value.dtype, lanes))
        self.function.settle(*(piece for _, values in pieces for piece in values))
        for start, values in pieces:
            self.function.store(
                self.pointer(buffer, terms, start),
                *values,
                access=Access(self._region(buffer), pinned=pinned and start == pieces[-1][0]),
            )
        self._loaded = {key: register for key, register in self._loaded.items() if key[0] is not buffer}

    def _region(self, buffer: Buffer) -> str:
        """A kernel's own buffers count as one, since they take one another's places."""
        return f"p{self.parameters.index(buffer)}" if buffer in self.parameters else "scratch"

    def _pieces(self, dtype: DType, lanes: Mapping[int, Lane]) -> Iterator[tuple[int, list[Value]]]:
        """Each store's offset and values: an adjacent run whose length is a power of two, or vectors to interleave."""
        offsets, position, full = sorted(lanes), 0, self.isa.lanes(dtype)
        shapes = [(ways, n) for n in (full, full // 2) if n > 1 for ways in range(self.isa.most_interleaved, 1, -1)]
        shapes += [(1, full >> halvings) for halvings in range(full.bit_length())]
        while position < len(offsets):
            start = offsets[position]
            for ways, count in shapes:
                end = position + ways * count
                if end <= len(offsets) and offsets[end - 1] == start + ways * count - 1:
                    run = [lanes[offset] for offset in offsets[position:end]]
                    if ways == 1 or _is_interleaved(run, ways):
                        break
            yield start, [self._piece(dtype, run[way::ways]) for way in range(ways)]
            position = end

    def _piece(self, dtype: DType, run: list[Lane]) -> Value:
        shuffler, count = self.arithmetic.shuffler, len(run)
        width = 1 if count == 1 else self.isa.legal_width(dtype, count)
        if count == width:
            return shuffler.gather(dtype, run, width)
        skipped = run[0][1] % width // count if isinstance(run[0], tuple) else 0
        holder = shuffler.gather(dtype, [*[None] * (skipped * count), *run], width)
        wide = self.function.bitcast(holder, DType.of("int", dtype.bits * count))
        return shuffler.gather(wide.dtype, [(wide, skipped)], 1)

    @contextmanager
    def holding(self, load: Callable[[], object]) -> Iterator[None]:
        """Keeps what `load` loads, which nothing inside may write."""
        self._loaded, before = {}, self._held
        load()
        self.function.settle(*self._loaded.values())
        self._held, self._loaded = before | self._loaded, {}
        yield
        self._held, self._loaded = before, {}

    def once(self, key: tuple[Any, ...], make: Callable[[], Value]) -> Value:
        """Shares a value within straight-line code. If `key` starts with a buffer, a store to that ends the sharing."""
        if key not in self._loaded:
            self._loaded[key] = make()
        return self._loaded[key]

    def put_off(self) -> set[Buffer]:
        """Those with a load that still waits for its first use."""
        self._put_off = {load: buffer for load, buffer in self._put_off.items() if load.deferred}
        return set(self._put_off.values())

    def forget_loads(self) -> None:
        self._loaded = {}

    @contextmanager
    def own_loads(self) -> Iterator[None]:
        """Loads made inside are not offered to the code after, so their registers come free."""
        before = set(self._loaded)
        yield
        self._loaded = {key: register for key, register in self._loaded.items() if key in before}


def _is_clamped(offsets: Sequence[int | None]) -> bool:
    """Whether they count up, but for a few at an end that stand still."""
    if len(offsets) < 4 or None in offsets or (offsets[0] != offsets[1] and offsets[-1] != offsets[-2]):
        return False
    steps = np.diff(np.array(offsets))
    return bool(np.isin(steps, (0, 1)).all() and steps.sum() > 0 and np.count_nonzero(np.diff(steps)) <= 2)


def _is_interleaved(run: Sequence[Lane], ways: int) -> bool:
    """Whether neighbours come from different registers, and every so many from one."""
    sources = [[lane[0] if isinstance(lane, tuple) else None for lane in run[way::ways]] for way in range(ways)]
    firsts = [own[0] for own in sources if own[0]]
    return len(set(firsts)) == len(firsts) > (ways == 2) and all(own[0] is own[1] for own in sources) and bool(firsts)
