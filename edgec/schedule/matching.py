"""Finds how a block's loops can map onto an intrinsic's.

The scalar expression is matched first. Loops are then grouped by which of the output and the inputs they index, and
each of the intrinsic's loops needs a loop of its own group.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from edgec.analysis.sites import Context, Path
from edgec.intrinsics.fitting import bind_operands
from edgec.intrinsics.record import Intrinsic
from edgec.intrinsics.registry import all_intrinsics
from edgec.ir.expr import Const, Expr, Load, Var
from edgec.ir.linear import Ranges
from edgec.ir.simplify import flat_index, simplify
from edgec.ir.stmt import Block, Loop, Store
from edgec.ir.visit import loads, substitute
from edgec.schedule.handles import LoopHandle
from edgec.schedule.tree import block_at
from edgec.target import Target

Signature: TypeAlias = tuple[bool, ...]  # whether a loop indexes the output, then each input


@dataclass(frozen=True)
class Nest:
    """A block of one store, in terms of loop variables. `extents` holds the rectangular loops that are its alone.

    For a loop whose length the run chooses, that is a typical one.
    """

    block: Block
    extents: dict[LoopHandle, int]
    store: Store
    ranges: Ranges
    open: frozenset[LoopHandle] = frozenset()  # those whose length the run chooses

    @staticmethod
    def at(path: Path) -> Nest | None:
        block, context = block_at(path), Context.around(path)
        if not isinstance(block.body, Store):
            return None
        own: list[Loop] = []
        for stmt in reversed(path[:-1]):
            if not (isinstance(stmt, Loop) and stmt.typical):
                break
            own.insert(0, stmt)
        values = {it.var: it.binding for it in block.iterators}
        indices = tuple(simplify(substitute(index, values), context.ranges) for index in block.body.indices)
        store = Store(block.body.buffer, indices, simplify(substitute(block.body.value, values), context.ranges))
        open_loops = frozenset(LoopHandle(loop.var) for loop in own if loop.extent is None)
        return Nest(block, {LoopHandle(loop.var): loop.typical for loop in own}, store, context.ranges, open_loops)

    @cached_property
    def output(self) -> Load:
        return Load(self.store.buffer, self.store.indices)

    @property
    def spatial(self) -> list[LoopHandle]:
        """Here and in `reducing`, loops of one iteration are left out."""
        return [loop for loop in self.extents if loop.var in self.output.variables]

    @property
    def reducing(self) -> list[LoopHandle]:
        return [loop for loop, extent in self.extents.items() if extent > 1 and loop.var not in self.output.variables]

    @property
    def runs(self) -> int:
        """How often, at most, the loops around it run the nest."""
        return math.prod(
            min(high - low + 1, 1 << 16)
            for var, (low, high) in self.ranges.items()
            if LoopHandle(var) not in self.extents
        )

    @property
    def units(self) -> list[LoopHandle]:
        return [loop for loop, extent in self.extents.items() if extent == 1]


def stride(operand: Expr, loop: LoopHandle) -> int | None:
    """How many elements apart consecutive iterations read; None if that varies, or the operand's loads disagree."""
    found = set()
    for form in map(flat_index, loads(operand)):
        if any(atom is not loop.var and loop.var in atom.variables for atom in form.terms):
            return None
        found.add(form.terms.get(loop.var, 0))
    return max(found, default=0) if len(found) < 2 else None


def signature(var: Var, output: Expr, inputs: Sequence[Expr]) -> Signature:
    return tuple(var in operand.variables for operand in (output, *inputs))


@dataclass(frozen=True)
class Match:
    intrinsic: Intrinsic
    inputs: tuple[Expr, ...]
    groups: dict[Signature, list[LoopHandle]]
    variant: int  # which of the ways in which the expression fits

    def wanted(self) -> dict[Signature, list[int]]:
        """The positions of the intrinsic's own loops in each group."""
        pattern, found = self.intrinsic.pattern, dict[Signature, list[int]]()
        for position, var in enumerate(pattern.variables):
            found.setdefault(signature(var, pattern.output, pattern.inputs), []).append(position)
        return found

    @property
    def is_complete(self) -> bool:
        return all(group in self.groups for group in self.wanted())

    def size(self, group: Signature) -> int:
        """How many iterations of a group's loops the intrinsic covers."""
        return math.prod(self.intrinsic.pattern.extents[position] for position in self.wanted()[group])

    def fills_a_tile(self, nest: Nest) -> bool:
        return self.is_complete and all(
            max(nest.extents[loop] for loop in self.groups[group]) >= self.size(group) for group in self.wanted()
        )


def matches(nest: Nest, intrinsic: Intrinsic) -> Iterator[Match]:
    """One for each way in which the expression fits, whether or not the loops do."""
    for variant, inputs in enumerate(bind_operands(intrinsic.pattern, nest.store)):
        if all(not isinstance(operand, Const) for operand in inputs):
            groups: dict[Signature, list[LoopHandle]] = {}
            for loop, extent in nest.extents.items():
                if extent > 1:
                    groups.setdefault(signature(loop.var, nest.output, inputs), []).append(loop)
            yield Match(intrinsic, inputs, groups, variant)


def usable_intrinsics(target: Target) -> list[Intrinsic]:
    return [each for each in all_intrinsics() if each.semantics is not None and each.features <= target.features]


def obstacle(nest: Nest | None, intrinsics: Sequence[Intrinsic]) -> str | None:
    """Why none of the intrinsics fits, or None if one does."""
    if nest is None:
        return "its body is not a single store"
    found = [match for intrinsic in intrinsics for match in matches(nest, intrinsic)]
    if any(match.is_complete for match in found):
        return None
    if not found:
        types = ", ".join(
            f"{load.buffer.name} is {load.dtype}" for load in dict.fromkeys([nest.output, *loads(nest.store.value)])
        )
        return (
            f"no intrinsic computes its expression ({types}). The built-in ones add a product to the output, "
            "C[..] + A[..] * B[..], with 8- or 16-bit factors cast to int32, or with float32 or float16 throughout"
        )
    match = found[0]
    lacking = next(group for group in match.wanted() if group not in match.groups)
    names = [nest.store.buffer.name, *(" and ".join(load.buffer.name for load in loads(each)) for each in match.inputs)]
    indexed = " and ".join(name for name, has in zip(names, lacking, strict=True) if has)
    return (
        f"{match.intrinsic.name} needs a rectangular loop of more than one iteration that indexes just {indexed}, "
        "and holds this block alone. rfactor makes such a loop out of a long sum"
    )
