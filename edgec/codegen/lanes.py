"""Vectors as lists of lanes that may live anywhere, and the shuffles that bring lanes into one register.

Slicing, repeating and transposing only rearrange the list. Instructions appear when an operation needs its lanes
side by side, so a permutation costs the zips that the hardware needs, once, and nothing if it is never used.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from edgec.ir.dtypes import BOOL, DType
from edgec.ir.expr import Const
from edgec.isa.base import Isa
from edgec.vector_ir.function import Function
from edgec.vector_ir.nodes import Value

Lane: TypeAlias = tuple[Value, int] | Const | None  # None: any value will do


@dataclass(slots=True)
class Vector:
    dtype: DType
    lanes: list[Lane]

    def __len__(self) -> int:
        return len(self.lanes)

    def __getitem__(self, part: slice) -> Vector:
        return Vector(self.dtype, self.lanes[part])

    def repeated(self, times: int) -> Vector:
        return Vector(self.dtype, self.lanes * times)

    def is_zero(self) -> bool:
        return all(lane is None or (isinstance(lane, Const) and lane.value == 0) for lane in self.lanes)


def _sources(lanes: Sequence[Lane]) -> list[Value]:
    return list({lane[0]: None for lane in lanes if isinstance(lane, tuple)})


class Shuffler:
    def __init__(self, function: Function, isa: Isa) -> None:
        self.function, self.isa = function, isa

    def gather(self, dtype: DType, lanes: Sequence[Lane], width: int) -> Value:
        """One register of `width` lanes that starts with these."""
        lanes = [*lanes, *[None] * (width - len(lanes))]
        sources = _sources(lanes)
        if not sources:
            return self._constant(dtype, lanes)
        first = sources[0]
        if first.width == width and all(lane is None or lane == (first, at) for at, lane in enumerate(lanes)):
            return first
        if width == 1:
            assert isinstance(lanes[0], tuple)
            return self.function.pure("extract", dtype, 1, first, detail=lanes[0][1])
        mixed = len(sources) > 1 or any(isinstance(lane, Const) for lane in lanes)
        if not mixed:
            return self._permute(first, [lane[1] if isinstance(lane, tuple) else None for lane in lanes])
        if len(sources) == 2 and first.width == sources[1].width == width // 2 > 1:
            joined = first.lanes + sources[1].lanes
            if all(lane is None or lane == whole for lane, whole in zip(lanes, joined, strict=True)):
                return self.shuffle(first, sources[1], range(width))  # which a narrowing instruction does in passing
        if dtype != BOOL and all(source.width > 1 for source in sources) and (found := self._zip_tree(dtype, lanes)):
            return self._permute(found[0], [(found[1] or 0) + at for at in range(width)])
        return self._blend(dtype, lanes, sources)

    def shuffle(self, left: Value, right: Value | None, picks: Sequence[int | None]) -> Value:
        right = right or self.function.undefined(left.dtype, left.width)
        return self.function.pure("shuffle", left.dtype, len(picks), left, right, detail=tuple(picks))

    def _constant(self, dtype: DType, lanes: Sequence[Lane]) -> Value:
        filler = next((lane for lane in lanes if isinstance(lane, Const)), Const(0, dtype))
        return self.function.constant(dtype, *((lane if isinstance(lane, Const) else filler).value for lane in lanes))

    def _permute(self, source: Value, picks: list[int | None]) -> Value:
        width, dtype = len(picks), source.dtype
        if source.width == 1:
            vector = self.function.pure("insert", dtype, width, self.function.undefined(dtype, width), source, detail=0)
            return self.shuffle(vector, None, [0] * width)
        at, pick = next((at, pick) for at, pick in enumerate(picks) if pick is not None)

        def fits(pattern: Sequence[int]) -> bool:
            return all(want is None or want == got for want, got in zip(picks, pattern, strict=True))

        run = range(pick - at, pick - at + width)
        if run.start >= 0 and fits(run):
            whole = run == range(source.width)
            return source if whole else self.shuffle(source, None, [i if i < source.width else None for i in run])
        for group in (1, 2, 4, 8):
            # A repeated group is a splat of one wider lane: the form from which LLVM selects by-lane instructions.
            start = pick - pick % group
            if group < width and dtype != BOOL and fits([start + i % group for i in range(width)]):
                if group == 1:
                    return self.shuffle(source, None, [start] * width)
                if group < source.width:
                    wide = self.function.bitcast(source, DType.of("int", dtype.bits * group))
                    return self.function.bitcast(self.shuffle(wide, None, [start // group] * (width // group)), dtype)
        return self.shuffle(source, None, picks)

    def _zip_tree(self, dtype: DType, lanes: Sequence[Lane]) -> tuple[Value, int | None] | None:
        """A full register that holds the lanes as one run, made by zips alone, and where the run starts.

        The start is None when any will do. Whole zips are emitted even for a short run, so that the other rows of a
        transposition find them already made.
        """
        full, sources = self.isa.lanes(dtype), _sources(lanes)
        constants = {lane for lane in lanes if isinstance(lane, Const)}
        if not sources:
            return (self._constant(dtype, [*constants] * full or [None] * full), None) if len(constants) < 2 else None
        if len(sources) == 1 and not constants:
            starts = {lane[1] - at for at, lane in enumerate(lanes) if isinstance(lane, tuple)}
            start = starts.pop()
            if starts or start < 0 or start % len(lanes):
                return None
            return self._permute(sources[0], [*range(full)]), start
        group = len(lanes) // 2
        while group:
            even, odd = ([lane for at, lane in enumerate(lanes) if at // group % 2 == side] for side in (0, 1))
            if set(_sources(even)).isdisjoint(_sources(odd)):
                left = self._zip_tree(dtype, even)
                right = left and self._zip_tree(dtype, odd)
                if left and right and len(starts := {s for s in (left[1], right[1]) if s is not None}) == 1:
                    half, start = divmod(starts.pop(), full // 2)
                    return self._zip(left[0], right[0], group, half), 2 * start
            group //= 2
        return None

    def _zip(self, left: Value, right: Value, group: int, half: int) -> Value:
        unit = DType.of("int", 8 * left.dtype.nbytes() * group)
        count = left.width // group
        picks = [half * count // 2 + at // 2 + at % 2 * count for at in range(count)]
        return self.function.bitcast(
            self.shuffle(self.function.bitcast(left, unit), self.function.bitcast(right, unit), picks), left.dtype
        )

    def _blend(self, dtype: DType, lanes: Sequence[Lane], sources: list[Value]) -> Value:
        """Any lanes at all, one source at a time."""
        width = len(lanes)
        filled = [at for at, lane in enumerate(lanes) if isinstance(lane, Const)]
        result = self._constant(dtype, lanes) if filled else self.function.undefined(dtype, width)
        if not filled and len(sources) == 2 and sources[0].width == sources[1].width > 1:
            base = {sources[0]: 0, sources[1]: sources[0].width}
            both = [base[lane[0]] + lane[1] if isinstance(lane, tuple) else None for lane in lanes]
            return self.shuffle(sources[0], sources[1], both)
        for source in sources:
            own = {at: lane[1] for at, lane in enumerate(lanes) if isinstance(lane, tuple) and lane[0] is source}
            if source.width == 1:
                for at in own:
                    result = self.function.pure("insert", dtype, width, result, source, detail=at)
            else:
                if source.width != width:
                    source = self.shuffle(source, None, [own.get(at) for at in range(width)])
                    own = {at: at for at in own}
                picks = [width + own[at] if at in own else at if at in filled else None for at in range(width)]
                result = self.shuffle(result, source, picks)
            filled += own
        return result
