"""Spreads the tensor cores' sums over the lanes of a warp.

Of each 16 x 8 tile of a buffer in "fragment" scope, lane `4 * g + t` holds four elements:

                columns 2t, 2t + 1
    row g       slots   0,  1
    row g + 8   slots   2,  3
"""

from __future__ import annotations

from dataclasses import replace

from edgec.analysis.dependences import is_one_to_one
from edgec.analysis.sites import Context
from edgec.errors import ScheduleError
from edgec.intrinsics.fitting import fit
from edgec.intrinsics.ptx import COLUMNS, FEATURE, ROWS
from edgec.intrinsics.registry import find_intrinsic
from edgec.ir.dtypes import FLOAT16, FLOAT32
from edgec.ir.expr import ZERO, Buffer, Const, Expr, Load, Var, call, cast, conjoin, conjuncts
from edgec.ir.flatten import guarded, loop_ranges
from edgec.ir.gpu import THREAD, THREAD_AXES, WARP, axis_of
from edgec.ir.simplify import simplify
from edgec.ir.sizes import largest
from edgec.ir.stmt import Allocate, Block, If, Loop, Stmt, Store
from edgec.ir.visit import (
    accesses,
    allocated,
    buffers_read,
    buffers_written,
    loads,
    map_children,
    own_expressions,
    rewrite,
    substitute_in,
)

LANES = "warp"  # annotates the loop over a warp's lanes
MMA = "mma"  # names a block of loops i, j and k around `sums[slot] = left * right`, both widened, which it adds up
SLOTS = 4


def spread_fragments(body: Stmt) -> Stmt:
    """Puts each nest that uses a fragment in a loop over lanes, and gives the fragment a lane's own shape."""
    return _Spreader(body).visit(body, Context())


class _Spreader:
    def __init__(self, body: Stmt) -> None:
        self.ranges = loop_ranges(body)
        self.own = {buffer: _lane_buffer(buffer) for buffer in allocated(body) if buffer.scope == "fragment"}

    def visit(self, stmt: Stmt, context: Context) -> Stmt:
        chain, inner, inside = list[Loop | If](), stmt, context
        while (isinstance(inner, Loop) and not axis_of(inner)) or (isinstance(inner, If) and not inner.otherwise):
            chain.append(inner)
            inner = inner.body if isinstance(inner, Loop) else inner.then
            inside = inside.enter(chain[-1], inner)
        lane = Var("lane")
        if isinstance(inner, Block):
            spread = _wrapped(chain, self._instruction(inner))
        elif isinstance(inner, Store) and any(b in self.own for b in (inner.buffer, *buffers_read(inner))):
            spread = self._elementwise(chain, inner, lane, context, inside)
        else:
            for load in (load for load in loads(*own_expressions(stmt)) if load.buffer in self.own):
                raise ScheduleError(f"a condition or a bound reads fragment {load.buffer.name}. Copy it out first.")
            new = map_children(stmt, lambda child: self.visit(child, context.enter(stmt, child)))
            if isinstance(new, Allocate):
                return replace(new, buffers=tuple(self.own.get(buffer, buffer) for buffer in new.buffers))
            return new
        return Loop(lane, ZERO, Const(WARP), spread, "parallel", {THREAD: THREAD_AXES[0], LANES: True})

    def _place(self, element: Load) -> tuple[tuple[Expr, ...], Expr, Expr]:
        """The tile, and the row and the column in it."""
        *outer, row, column = element.indices
        parts = (row // ROWS, column // COLUMNS, row % ROWS, column % COLUMNS)
        *tile, row, column = (simplify(part, self.ranges) for part in parts)
        return (*outer, *tile), row, column

    def _instruction(self, block: Block) -> Block:
        intrinsic = find_intrinsic(str(block.annotations["intrinsic"]))
        if FEATURE not in intrinsic.features:
            raise ScheduleError(f"intrinsic {intrinsic.name} is for a CPU. On a GPU, use one whose name starts mma_.")
        found, refusal = fit(intrinsic, block.body), f"cannot run block {block.name} on the tensor cores"
        variables, sums = [loop.var for loop in found.loops], found.store.buffer
        if sums not in self.own or any(load.buffer in self.own for load in loads(*found.inputs, found.guard)):
            raise ScheduleError(f'{refusal}: its result, and nothing else, must have the scope "fragment".')
        if not found.guard.variables.isdisjoint(variables):
            raise ScheduleError(f"{refusal}: a guard cuts its tile. Pad it first, with as_matrices or pad_einsum.")
        tile, row, column = self._place(Load(sums, found.store.indices))
        if [row, column] != variables[:2] or any(not index.variables.isdisjoint(variables) for index in tile):
            raise ScheduleError(
                f"{refusal}: its tile must start at a multiple of 16 rows and 8 columns of {sums.name}."
            )
        own = self.own[sums]
        factors = call("mul", *(cast(factor, own.dtype) for factor in found.inputs))
        store = Store(own, (*tile, row // 8 * 2 + column % 2), factors)
        return replace(block, name=MMA, body=guarded(found.guard, _wrapped([*found.loops], store)))

    def _elementwise(self, chain: list[Loop | If], store: Store, lane: Var, outer: Context, inside: Context) -> Stmt:
        nest, slot, written = _wrapped(chain, store), Var("slot"), Load(store.buffer, store.indices)
        places = {each: self._place(each) for buffer in self.own for each in accesses(store, buffer)}
        loops = {stmt.var: stmt for stmt in chain if isinstance(stmt, Loop)}
        _, *spot = next(iter(places.values()))
        moved = {var for var in spot if isinstance(var, Var)}
        read_by_control = loads(*(expr for stmt in chain for expr in own_expressions(stmt)))
        if (
            any([row, column] != spot for _, row, column in places.values())
            or not all(isinstance(at, Const) or (at in loops and spot.count(at) == 1) for at in spot)
            or any(not index.variables.isdisjoint(moved) for tile, _, _ in places.values() for index in tile)
            or any(not end.variables.isdisjoint(moved) for loop in loops.values() for end in (loop.start, loop.stop))
            or any(load.buffer in (*self.own, store.buffer) for load in read_by_control)
            or accesses(nest, store.buffer) != [written]
            or not is_one_to_one(inside, [*outer.variables, *store.indices])
        ):
            names = ", ".join(buffer.name for buffer in buffers_written(store))
            raise ScheduleError(
                f"what writes {names} uses a fragment, so it must be elementwise, with a loop of its own for the 16 "
                "rows and one for the 8 columns of each tile. Split its loops so, or use reverse_compute_at."
            )

        def own(node: Expr) -> Expr:
            if isinstance(node, Load) and node in places:
                return cast(Load(self.own[node.buffer], (*places[node][0], slot)), node.dtype)
            return node

        buffer = self.own.get(store.buffer, store.buffer)
        indices = (*places[written][0], slot) if written in places else tuple(rewrite(i, own) for i in store.indices)
        position = lane // 4 + slot // 2 * 8, lane % 4 * 2 + slot % 2
        tests = [call("eq", at, mine) for at, mine in zip(spot, position, strict=True) if isinstance(at, Const)]
        tests += [test for var in loops if var in moved for test in _limits(loops[var])]
        tests += [test for stmt in chain if isinstance(stmt, If) for test in conjuncts(stmt.condition)]
        values = {at: mine for at, mine in zip(spot, position, strict=True) if isinstance(at, Var)}
        step = guarded(conjoin(tests), Store(buffer, indices, cast(rewrite(store.value, own), buffer.dtype)))
        slots = Loop(slot, ZERO, Const(SLOTS), substitute_in(step, values), "unrolled")
        return _wrapped([loop for var, loop in loops.items() if var not in moved], slots)


def _limits(loop: Loop) -> tuple[Expr, Expr]:
    return call("le", loop.start, loop.var), call("lt", loop.var, loop.stop)


def _wrapped(chain: list[Loop | If], body: Stmt) -> Stmt:
    for stmt in reversed(chain):
        body = replace(stmt, body=body) if isinstance(stmt, Loop) else If(stmt.condition, body)
    return body


def _lane_buffer(buffer: Buffer) -> Buffer:
    if len(buffer.shape) < 2:
        raise ScheduleError(f"fragment {buffer.name} needs rows and columns. Give it another scope.")
    *outer, rows, columns = map(largest, buffer.shape)
    shape = (*outer, -(-rows // ROWS), -(-columns // COLUMNS), SLOTS)
    return Buffer(buffer.name, shape, FLOAT32 if buffer.dtype == FLOAT16 else buffer.dtype, "fragment")
