"""Names for the parts of a program that stay good as primitives rewrite it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from edgec.ir.expr import Var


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
