"""Emits a tensorized block: an instruction on gathered lanes, or a call of a user's routine."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgec.codegen.affine import Frame, Mask
from edgec.codegen.expressions import Evaluator
from edgec.codegen.lanes import Vector
from edgec.codegen.registers import NeedsAddress
from edgec.intrinsics.fitting import Fit, Tile
from edgec.intrinsics.record import Intrinsic, Routine
from edgec.ir.dtypes import INT64
from edgec.ir.expr import Const, Expr, Load
from edgec.ir.interpreter import evaluate
from edgec.ir.simplify import flat_index


class _Layout(NamedTuple):
    """How the points of an intrinsic's tile, in loop order, relate to one operand's elements."""

    element_of: NDArray[np.int64]
    point_of: NDArray[np.int64]  # the first that touches each element

    def touched(self, points: Mask | None) -> Mask | None:
        return None if points is None else np.isin(np.arange(len(self.point_of)), self.element_of[points])


@cache
def _layouts(intrinsic: Intrinsic) -> list[_Layout]:
    """The output's, then each input's."""
    pattern, layouts = intrinsic.pattern, []
    points = [dict(zip(pattern.variables, point, strict=True)) for point in np.ndindex(*pattern.extents)]
    for load in (pattern.output, *pattern.inputs):
        offset = flat_index(load).expr()
        element_of = np.array([int(evaluate(offset, point, {})) for point in points])
        layouts.append(_Layout(element_of, np.unique(element_of, return_index=True)[1]))
    return layouts


def run_instruction(evaluator: Evaluator, intrinsic: Intrinsic, found: Fit, tile: Frame) -> tuple[Frame, Vector] | None:
    """The output's lanes and their new values. `tile` has a lane for each point. None if its mask cannot be met."""
    assert intrinsic.emit is not None
    output, *inputs = _layouts(intrinsic)

    def operand(expr: Expr, layout: _Layout) -> tuple[Frame, Vector]:
        frame = tile.pick(layout.point_of, layout.touched(tile.active))
        frame.pinned = True
        frame.load_bytes = frame.load_bytes if layout is output else intrinsic.load_bytes
        return frame, evaluator.value(expr, frame)

    written = output.touched(tile.active)
    if tile.active is not None and written is not None and (skipped := written[output.element_of] & ~tile.active).any():
        # Terms that a guard leaves out are multiplied by 0, which needs an element that no other term uses.
        spared = [layout.touched(tile.active) for layout in inputs]
        dropped = [~used[layout.element_of] for used, layout in zip(spared, inputs, strict=True) if used is not None]
        if not (found.store.buffer.dtype.is_integer and np.any(dropped, axis=0)[skipped].all()):
            return None
        values = [operand(*pair)[1] for pair in zip(found.inputs, inputs, strict=True)]
        values = [Vector(v.dtype, [lane or Const(0, v.dtype) for lane in v.lanes]) for v in values]
    else:
        values = [operand(*pair)[1] for pair in zip(found.inputs, inputs, strict=True)]
    frame, before = operand(Load(found.store.buffer, found.store.indices), output)
    if before.dtype.is_integer and any(value.is_zero() for value in values):
        return frame, before
    after = intrinsic.emit(evaluator.arithmetic, before, *values)
    assert isinstance(after, Vector)
    return frame, after


def call_routine(evaluator: Evaluator, routine: Routine, tiles: list[Tile], frame: Frame) -> None:
    evaluator.registers.settle()
    evaluator.memory.forget_loads()
    arguments = []
    for tile in tiles:
        if tile.buffer.scope == "register":
            raise NeedsAddress(tile.buffer)
        origin = evaluator.affine(tile.origin, frame)
        assert origin is not None
        arguments.append(evaluator.memory.pointer(tile.buffer, origin.terms, origin.offset))
    function = evaluator.function
    strides = (function.constant(INT64, stride) for tile in tiles for stride in tile.strides)
    function.call(function.address_of(routine.symbol), *arguments, *strides)
