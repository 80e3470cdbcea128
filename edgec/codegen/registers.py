"""Buffers in register scope: each element is a lane of some value, and never has an address."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from edgec.codegen.affine import Affine, Frame, Terms
from edgec.codegen.lanes import Lane, Shuffler, Vector
from edgec.codegen.memory import lane_offsets
from edgec.ir.expr import Buffer
from edgec.vector_ir.nodes import Value

Group: TypeAlias = tuple[int | None, ...]  # the offsets of the elements that share a register


class NeedsAddress(Exception):
    """The buffer is used in a way that registers cannot follow, such as with an index known only at run time."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer


@dataclass
class _Tile:
    depth: int
    terms: Terms | None = None  # the run-time part of the address, which every access must share
    lanes: dict[int, Lane] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)


@dataclass
class Carried:
    """The registers that a loop or a branch may change."""

    slots: list[tuple[Buffer, Group]]
    before: dict[Buffer, _Tile]


class RegisterFile:
    def __init__(self, shuffler: Shuffler) -> None:
        self.shuffler = shuffler
        self._tiles: dict[Buffer, _Tile] = {}

    def allocate(self, buffer: Buffer) -> None:
        self._tiles[buffer] = _Tile(self.shuffler.function.depth)

    def release(self, buffer: Buffer) -> None:
        del self._tiles[buffer]

    def _tile(self, buffer: Buffer, address: Affine) -> _Tile:
        tile = self._tiles.get(buffer)
        if tile is None or address.depth > tile.depth or tile.terms not in (None, address.terms):
            raise NeedsAddress(buffer)
        tile.terms = address.terms
        return tile

    def read(self, buffer: Buffer, address: Affine, frame: Frame) -> Vector:
        lanes = self._tile(buffer, address).lanes
        try:
            return Vector(buffer.dtype, [None if at is None else lanes[at] for at in lane_offsets(address, frame)])
        except KeyError:
            raise NeedsAddress(buffer) from None

    def write(self, buffer: Buffer, address: Affine, frame: Frame, value: Vector) -> None:
        tile, offsets, step = (
            self._tile(buffer, address),
            lane_offsets(address, frame),
            self.shuffler.isa.lanes(buffer.dtype),
        )
        for start in range(0, len(offsets), step):
            group = [None if offset in tile.lanes else offset for offset in offsets[start : start + step]]
            while group and group[-1] is None:
                group.pop()
            if group:
                tile.groups.append(tuple(group))
        tile.lanes.update((at, lane) for at, lane in zip(offsets, value.lanes, strict=True) if at is not None)

    def settle(self) -> None:
        """Makes the loads that were put off, before memory changes or control flow parts."""
        for tile in self._tiles.values():
            self.shuffler.function.settle(*{lane[0]: None for lane in tile.lanes.values() if isinstance(lane, tuple)})

    def carry(self, written: Collection[Buffer]) -> Carried:
        self.settle()
        before = {
            buffer: _Tile(tile.depth, tile.terms, dict(tile.lanes), list(tile.groups))
            for buffer, tile in self._tiles.items()
            if buffer in written
        }
        return Carried([(buffer, group) for buffer, tile in before.items() for group in tile.groups], before)

    def current(self, carried: Carried) -> list[Value]:
        registers = []
        for buffer, group in carried.slots:
            lanes = [None if offset is None else self._tiles[buffer].lanes[offset] for offset in group]
            width = 1 if len(group) == 1 else self.shuffler.isa.legal_width(buffer.dtype, len(group))
            registers.append(self.shuffler.gather(buffer.dtype, lanes, width))
            self.shuffler.function.settle(registers[-1])
        return registers

    def assume(self, carried: Carried, registers: Sequence[Value]) -> None:
        """The carried elements are now in these registers, and any first written since are lost."""
        for buffer, tile in carried.before.items():
            self._tiles[buffer] = _Tile(tile.depth, tile.terms, {}, list(tile.groups))
        for (buffer, group), register in zip(carried.slots, registers, strict=True):
            lanes = self._tiles[buffer].lanes
            lanes.update((offset, (register, at)) for at, offset in enumerate(group) if offset is not None)
