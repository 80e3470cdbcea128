"""Says which loops of a scheduled program run one iteration at a time, and why."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from edgec.analysis.lanes import LANES, REDUCES, lane_conflict
from edgec.analysis.sites import Context
from edgec.ir.stmt import Block, Loop, Stmt
from edgec.ir.visit import blocks, children, loops

_FEWEST = 4  # iterations that are worth a word


def scalar_loops(stmt: Stmt, context: Context | None = None) -> Iterator[str]:
    """The innermost ones that lie in no vectorized loop and hold no intrinsic."""
    context = context or Context()
    if isinstance(stmt, Block) and "intrinsic" in stmt.annotations:
        return
    if isinstance(stmt, Loop):
        if stmt.kind == "vectorized" or (stmt.kind == "parallel" and LANES in stmt.annotations):
            return
        if not loops(stmt.body) and (stmt.extent is None or stmt.extent >= _FEWEST):
            names = ", ".join(block.name for block in blocks(stmt) or context.blocks[-1:])
            yield f"loop {stmt.var.name} of {names} is scalar: {_reason(stmt, context)}"
    for child in children(stmt):
        yield from scalar_loops(child, context.enter(stmt, child))


def _reason(loop: Loop, context: Context) -> str:
    if loop.is_while:
        return "data decide when it ends"
    if conflict := lane_conflict(replace(loop, kind="serial", annotations={REDUCES: True}), context):
        return str(conflict)
    return "it could be vectorized, but the schedule does not ask for that, or found it no faster"
