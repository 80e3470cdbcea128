"""Reads constants whose elements have fewer than 8 bits, in the layout of `edgec.ir.packed`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgec.codegen.affine import Affine, Frame, combine
from edgec.codegen.lanes import Lane, Vector
from edgec.codegen.memory import Memory, lane_offsets
from edgec.ir.dtypes import INT32
from edgec.ir.expr import Buffer, Const
from edgec.ir.packed import RUN


def load_fields(memory: Memory, buffer: Buffer, address: Affine, frame: Frame, fill: Const | None) -> Vector | None:
    """None when only the run knows which lanes lie in one run. `fill` is what a guarded load reads instead."""
    indices, fields = memory.indices, 8 // buffer.bits
    runs = indices.quotient(address, RUN)
    if runs is None:
        return None
    places, own = indices.remainder(address, runs, RUN), lane_offsets(runs, frame)
    lanes: list[Lane] = [None] * frame.count
    for run in dict.fromkeys(offset for offset in own if offset is not None):
        row, inside = indices.quotient(Affine(runs.terms, run), fields), [offset == run for offset in own]
        assert row is not None
        if places.terms:
            sources: Sequence[int | None] = range(frame.count)
            held = memory.load(
                buffer, combine([(row, RUN), (places, 1)]), frame.only(np.array(inside)), fill, lambda: 0
            )
        else:
            sources, held = lane_offsets(places, frame), memory.run(buffer, combine([(row, RUN)]), RUN, frame, fill)
        found = _field(memory, held, indices.remainder(Affine(runs.terms, run), row, fields), buffer.bits).lanes
        lanes = [found[at or 0] if is_in else lane for lane, at, is_in in zip(lanes, sources, inside, strict=True)]
    return Vector(buffer.dtype, lanes)


def _field(memory: Memory, held: Vector, field: Affine, bits: int) -> Vector:
    def apply(op: str, value: Vector, number: Lane | int) -> Vector:
        lane = Const(number, held.dtype) if isinstance(number, int) else number
        return value if number == 0 else memory.arithmetic.apply(op, value, Vector(held.dtype, [lane] * len(held)))

    above = combine([(field, -bits)], 8 - bits)
    if above.terms:
        amount = Vector(INT32, [(memory.function.convert(memory.indices.scalar(above), INT32), 0)])
        return apply("shr", apply("shl", held, memory.arithmetic.cast(amount, held.dtype).lanes[0]), 8 - bits)
    if field.offset == 0 and not held.dtype.is_signed:
        return apply("and", held, (1 << bits) - 1)
    return apply("shr", apply("shl", held, above.offset), 8 - bits)
