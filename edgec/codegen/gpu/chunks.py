"""What moves 16 bytes at a time: asynchronous copies, the rows of `ldmatrix`, and swizzled layouts."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from edgec.analysis.facts import slack
from edgec.ir.expr import Buffer, Call, Const, Expr, Load, Var, call, conjoin, conjuncts
from edgec.ir.gpu import CHUNK_BYTES
from edgec.ir.linear import Ranges
from edgec.ir.simplify import flat_index, simplify
from edgec.ir.sizes import largest
from edgec.ir.stmt import Block, If, Loop, Stmt, Store
from edgec.ir.visit import map_children, redirect, substitute, substitute_in

COPY = "copy"  # names a block around the store of a chunk's first element
_BANK_CHUNKS = 8


def is_chunked(element: Load, var: Var, ranges: Ranges) -> bool:
    """Whether `var` steps through adjacent elements, from a multiple of 16 bytes."""
    form, count = flat_index(element, ranges=ranges), CHUNK_BYTES // element.dtype.nbytes()
    others = {atom: scale for atom, scale in form.terms.items() if atom is not var}
    is_aligned = all(scale % count == 0 for scale in (*others.values(), form.constant))
    is_plain = not any(var in atom.variables or atom.reads_memory for atom in others)
    return form.terms.get(var) == 1 and ranges[var][0] == 0 and is_aligned and is_plain


def with_chunk_copies(stmt: Stmt, aligned: Container[Buffer], ranges: Ranges) -> Stmt:
    """Each vectorized loop that copies one chunk from an `aligned` buffer becomes one asynchronous copy."""
    if not (isinstance(stmt, Loop) and stmt.kind == "vectorized" and isinstance(stmt.body, Store | If)):
        return map_children(stmt, lambda child: with_chunk_copies(child, aligned, ranges))
    loop, var, count = stmt, stmt.var, stmt.extent or 0

    def common(condition: Expr) -> Expr | None:
        """The condition, if it is the same for the whole chunk."""
        for test in (test for test in conjuncts(condition) if var in test.variables):
            if (form := slack(test)) is None or var in simplify(form.expr() // count, ranges).variables:
                return None
        return conjoin(substitute(test, {var: loop.start}) for test in conjuncts(condition))

    def convert(inner: Stmt) -> Stmt:
        if isinstance(inner, If) and inner.otherwise is None and (test := common(inner.condition)):
            return If(test, convert(inner.then))
        if isinstance(inner, Store) and inner.buffer.dtype.nbytes(count) == CHUNK_BYTES:
            value, written = inner.value, Load(inner.buffer, inner.indices)
            if isinstance(value, Call) and value.op == "select" and (test := common(value.args[0])):
                return If(test, *(convert(replace(inner, value=side)) for side in value.args[1:]))
            if isinstance(value, Const):
                return replace(loop, body=inner, kind="unrolled")
            is_source = isinstance(value, Load) and value.buffer in aligned and is_chunked(value, var, ranges)
            if is_source and is_chunked(written, var, ranges):
                return Block(COPY, (), substitute_in(inner, {var: loop.start}))
        return replace(loop, body=inner, kind="serial")

    return convert(stmt.body) if count else stmt


def swizzled(body: Stmt, buffer: Buffer, ranges: Ranges) -> Stmt:
    """XORs each chunk's place in its row with the number of its line of 128 bytes, or of its row if that is longer."""
    count = CHUNK_BYTES // buffer.dtype.nbytes()
    chunks, rest = divmod(largest(buffer.shape[-1]), count) if len(buffer.shape) > 1 else (0, 0)
    if rest or chunks < 2 or chunks.bit_count() > 1:
        return body

    def moved(indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        *outer, row, column = indices
        line = simplify(row // max(_BANK_CHUNKS // chunks, 1) % min(chunks, _BANK_CHUNKS), ranges)
        chunk, within = simplify(column // count % chunks, ranges), simplify(column % count, ranges)
        return (*outer, row, call("xor", chunk, line) * count + within)

    return redirect(body, buffer, buffer, moved)
