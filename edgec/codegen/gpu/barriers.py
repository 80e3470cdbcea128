"""Joins pieces of one thread's code, with a barrier wherever other threads may touch the same buffer."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from edgec.ir.expr import Buffer
from edgec.ir.stmt import Block, Seq, Stmt, seq

# Blocks with no body stand for these operations of the vector IR.
BARRIER, COMMIT, WAIT = "barrier", "commit", "wait"


def signal(name: str, count: int = 0) -> Block:
    return Block(name, (), Seq(()), annotations={"count": count})


class Touch(NamedTuple):
    buffer: Buffer
    writes: bool
    is_spread: bool = False  # over other threads than the one that runs the statements around it


@dataclass(frozen=True)
class Piece:
    code: Stmt
    head: frozenset[Touch] = frozenset()  # what may come before its first barrier
    tail: frozenset[Touch] = frozenset()  # and after its last
    waits: bool = False  # whether it is sure to have a barrier

    def spread(self) -> Piece:
        head, tail = (frozenset(touch._replace(is_spread=True) for touch in side) for side in (self.head, self.tail))
        return replace(self, head=head, tail=tail)


WAITING = Piece(signal(BARRIER), waits=True)


def contested(earlier: frozenset[Touch], later: frozenset[Touch]) -> set[Buffer]:
    pairs = ((a, b) for a in earlier for b in later if a.buffer is b.buffer)
    return {a.buffer for a, b in pairs if (a.writes or b.writes) and (a.is_spread or b.is_spread)}


def in_order(pieces: Iterable[Piece]) -> Piece:
    whole = Piece(Seq(()))
    for piece in pieces:
        for each in (WAITING, piece) if contested(whole.tail, piece.head) else (piece,):
            head = whole.head if whole.waits else whole.head | each.head
            tail = each.tail if each.waits else whole.tail | each.tail
            whole = Piece(seq([whole.code, each.code]), head, tail, whole.waits or each.waits)
    return whole
