"""Separates the part of a program that reads only constants, which the compiler runs: that is weight packing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from edgec.errors import UsageError
from edgec.ir.expr import Buffer
from edgec.ir.interpreter import interpret
from edgec.ir.stmt import Allocate, PrimFunc, Seq, Stmt, allocate, seq
from edgec.ir.visit import buffers_read, buffers_written


@dataclass(frozen=True)
class Packer:
    """Makes the constants that a kernel reads from those that its program was given."""

    program: PrimFunc
    results: tuple[Buffer, ...]

    def pack(self, constants: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        given = [buffer.name for buffer in self.program.params if buffer.scope == "constant"]
        if missing := [name for name in given if name not in constants]:
            raise UsageError(f"{missing[0]} is declared constant but has no contents; pass it in constants=")
        arrays = {name: constants[name] for name in given}
        if buffers_written(self.program.body):
            arrays.update(interpret(self.program, arrays))
        return [arrays[buffer.name] for buffer in self.results]


def fold_constants(program: PrimFunc) -> tuple[Stmt, Packer]:
    """The body that is left for run time, and the packer of the constants that it reads."""
    body = program.body
    local, body = (body.buffers, body.body) if isinstance(body, Allocate) else ((), body)
    nests: list[Stmt] = list(body.stmts) if isinstance(body, Seq) else [body]
    effects = {nest: (set(buffers_read(nest)), set(buffers_written(nest))) for nest in nests}
    given = [buffer for buffer in program.params if buffer.scope == "constant"]
    known = {*given, *(buffer for buffer in local if buffer.scope != "register")}
    early = [nest for nest in nests if effects[nest][0]]
    while True:
        known -= {buffer for nest in nests if nest not in early for buffer in effects[nest][1]}
        still = [nest for nest in early if effects[nest][0] | effects[nest][1] <= known]
        # Run-time code sees only the final contents, so it must come after every write.
        still = [nest for nest in still if not _read_before(nest, nests, still, effects)]
        if len(still) == len(early):
            break
        early = still
    late = seq(nest for nest in nests if nest not in early)
    computed = {buffer for nest in early for buffer in effects[nest][1]}
    results = tuple(buffer for buffer in buffers_read(late) if buffer in computed or buffer in given)
    params = (*given, *(buffer for buffer in results if buffer in computed))
    packing = allocate((buffer for buffer in local if buffer in computed and buffer not in results), seq(early))
    remaining = allocate((buffer for buffer in local if buffer not in computed), late)
    return remaining, Packer(PrimFunc("pack", params, packing), results)


def _read_before(
    nest: Stmt, nests: list[Stmt], early: list[Stmt], effects: Mapping[Stmt, tuple[set[Buffer], set[Buffer]]]
) -> bool:
    return any(other not in early and effects[other][0] & effects[nest][1] for other in nests[: nests.index(nest)])
