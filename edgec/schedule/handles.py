"""The arguments of primitives: names for the parts of a program that stay good as it is rewritten, and numbers."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import TypeAlias

from edgec.analysis.sites import Path
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer, Var
from edgec.ir.stmt import Block, Loop, PrimFunc, Stmt
from edgec.ir.visit import children
from edgec.schedule.tree import block_at, is_tensorized, operands, path_to_block, path_to_loop, scope_start


@dataclass(frozen=True, slots=True)
class BlockHandle:
    name: str


@dataclass(frozen=True, slots=True)
class LoopHandle:
    var: Var

    @property
    def name(self) -> str:
        return self.var.name


BlockLike: TypeAlias = BlockHandle | str
BufferLike: TypeAlias = int | str | tuple[str, int]  # an index, a name, or ("read" | "write", index)


def integer(value: object, what: str, least: int = -(1 << 24), most: int = 1 << 30) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise ScheduleError(f"{what} must be an integer from {least} to {most}, not {value!r}.")
    return int(value)


def find_block(program: PrimFunc, block: BlockLike) -> Path:
    if not isinstance(block, BlockHandle | str):
        raise ScheduleError(f"expected a block from get_block, or a block's name, not {block!r}.")
    return path_to_block(program.body, block if isinstance(block, str) else block.name)


def block_of(program: PrimFunc, block: BlockLike) -> Block:
    return block_at(find_block(program, block))


def block_path(program: PrimFunc, block: BlockLike) -> Path:
    """The statements from the root down to a block that is to be changed."""
    return _open(find_block(program, block))


def loop_path(program: PrimFunc, loop: LoopHandle) -> Path:
    """The statements from the root down to a loop that is to be changed."""
    if not isinstance(loop, LoopHandle):
        raise ScheduleError(f"expected a loop from get_loops or from a primitive, not {loop!r}.")
    return _open(path_to_loop(program.body, loop.var))


def path_of(program: PrimFunc, handle: BlockLike | LoopHandle) -> Path:
    return loop_path(program, handle) if isinstance(handle, LoopHandle) else block_path(program, handle)


def _open(path: Path) -> Path:
    for stmt in path[:-1]:
        if isinstance(stmt, Block) and is_tensorized(stmt):
            raise ScheduleError(f"the inside of block {stmt.name} belongs to its intrinsic. Tensorize it last.")
    return path


def loops_of(program: PrimFunc, block: BlockLike) -> list[LoopHandle]:
    """The loops around a block, outermost first, as far out as the block that holds it."""
    path = find_block(program, block)
    return [LoopHandle(stmt.var) for stmt in path[scope_start(path) :] if isinstance(stmt, Loop)]


def child_blocks(parent: Stmt) -> list[BlockHandle]:
    """The outermost blocks inside a statement."""
    found = ([BlockHandle(each.name)] if isinstance(each, Block) else child_blocks(each) for each in children(parent))
    return [block for part in found for block in part]


def find_buffer(program: PrimFunc, block: BlockLike, buffer: BufferLike, role: str) -> Buffer:
    """One of a block's operands. A bare index counts among those of `role`, "read" or "write"."""
    node = block_of(program, block)
    if isinstance(buffer, str):
        touched = list(dict.fromkeys([*operands(node, "read"), *operands(node, "write")]))
        for candidate in touched:
            if candidate.name == buffer:
                return candidate
        names = ", ".join(candidate.name for candidate in touched)
        raise ScheduleError(f"block {node.name} uses no buffer named {buffer!r}. It uses: {names}.")
    index: object = buffer
    if isinstance(buffer, tuple | list) and len(buffer) == 2 and buffer[0] in ("read", "write"):
        role, index = buffer
    candidates = operands(node, role)
    if isinstance(index, bool) or not isinstance(index, numbers.Integral) or not 0 <= int(index) < len(candidates):
        listed = ", ".join(f"{place} is {candidate.name}" for place, candidate in enumerate(candidates)) or "none"
        raise ScheduleError(f"block {node.name} has no buffer {buffer!r} among those it {role}s: {listed}.")
    return candidates[int(index)]
