"""Emits a tensorized block: an instruction on gathered lanes, or a call of a user's routine."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgec.codegen.affine import Affine, Frame, Mask
from edgec.codegen.expressions import Evaluator
from edgec.codegen.lanes import Vector
from edgec.codegen.registers import NeedsAddress
from edgec.codegen.stamps import Recipe, stamped
from edgec.codegen.tiles import UnrolledTile
from edgec.intrinsics.fitting import Fit, Tile
from edgec.intrinsics.record import Intrinsic, Routine
from edgec.ir.dtypes import INT64
from edgec.ir.expr import Const, Load
from edgec.ir.interpreter import evaluate
from edgec.ir.simplify import flat_index


class _Layout(NamedTuple):
    """How the points of an intrinsic's tile, in loop order, relate to one operand's elements."""

    element_of: NDArray[np.int64]
    point_of: NDArray[np.int64]  # the first that touches each element

    def touched(self, points: Mask) -> Mask:
        return np.bincount(self.element_of, points) > 0

    def reached(self, points: Mask) -> Mask:
        """The points that share an element with one of these."""
        return self.touched(points)[self.element_of]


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


class InstructionCalls:
    """An instruction in each copy of a tile. `points` has a lane for each point of the instruction's own loops."""

    def __init__(self, evaluator: Evaluator, intrinsic: Intrinsic, fit: Fit, tile: UnrolledTile) -> None:
        assert intrinsic.emit is not None
        self.fit, self._evaluator, self._recipe = fit, evaluator, Recipe(intrinsic.emit)
        for loop in fit.loops:
            assert isinstance(loop.start, Const) and loop.extent
            tile = tile.spread(loop.var, Affine((), loop.start.value), loop.extent)
        self.points, self._layouts = tile, _layouts(intrinsic)
        self._operands = Load(fit.store.buffer, fit.store.indices), *fit.inputs
        self._tiles = [tile.pick(layout.point_of) for layout in self._layouts]
        self._load_bytes = intrinsic.load_bytes

    def _operand(self, position: int, number: int, points: Mask | None) -> tuple[Frame, Vector]:
        frame = self._tiles[position].frame(number)
        frame = frame if points is None else frame.only(self._layouts[position].touched(points))
        frame.pinned, frame.load_bytes = True, self._load_bytes if position else 0
        return frame, self._evaluator.value(self._operands[position], frame)

    def run(self, number: int, points: Mask | None) -> tuple[Frame, Vector] | None:
        """The output's lanes in one copy, and their new values. None if it cannot be kept to these points."""
        output, *inputs = self._layouts
        has_gaps = False
        if points is not None and (skipped := output.reached(points) & ~points).any():
            # Terms that a guard leaves out are multiplied by 0, which needs an element that no other term uses.
            dropped = np.any([~layout.reached(points) for layout in inputs], axis=0)
            if not (self.fit.store.buffer.dtype.is_integer and dropped[skipped].all()):
                return None
            has_gaps = True
        values = [self._operand(position, number, points)[1] for position in range(1, len(self._operands))]
        if has_gaps:
            values = [Vector(v.dtype, [lane or Const(0, v.dtype) for lane in v.lanes]) for v in values]
        frame, before = self._operand(0, number, points)
        if before.dtype.is_integer and any(value.is_zero() for value in values):
            return frame, before
        return frame, stamped(self._evaluator.arithmetic, self._recipe, before, *values)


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
