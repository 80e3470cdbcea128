"""The built-in intrinsics. Each adds to its output; `i` and `j` count outputs; `h` and `k` are summed over.

An operand's elements lie in the order of the loops, so packing it in that order gives the layout that is needed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from edgec.intrinsics.record import Intrinsic, Lanes, Machine
from edgec.ir.dtypes import FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, UINT16, UINT32, DType
from edgec.ir.expr import Buffer, Call, Const, Expr, Load, Var, as_expr, cast
from edgec.ir.linear import bounds
from edgec.ir.stmt import Block, Loop, PrimFunc, Stmt, Store
from edgec.ir.stmt import Iterator as BlockIterator

_BASE = frozenset({"neon"})
_DOT, _MATRIX, _HALF = (_BASE | {feature} for feature in ("dotprod", "i8mm", "fullfp16"))
# Two int8 products fit 16 bits unless both are (-128)**2.
_SYMMETRIC = (-127, 127)

i, j, h, k = map(Var, "ijhk")
_SUMMED = (h, k)


def product_semantics(
    extents: Mapping[Var, int],
    dtypes: tuple[DType, DType, DType],
    a: Sequence[Expr | int],
    b: Sequence[Expr | int],
    b_bounds: tuple[int, int] | None = None,
    term: Callable[[Expr, Expr], Expr] | None = None,
    a_bounds: tuple[int, int] | None = None,
) -> PrimFunc:
    """`C[outputs] += A[a] * B[b]`, with the factors cast to C's type; `dtypes` are those of A, B and C."""
    ranges = {var: (0, extent - 1) for var, extent in extents.items()}

    def access(name: str, dtype: DType, place: Sequence[Expr | int], limit: tuple[int, int] | None = None) -> Load:
        indices = tuple(as_expr(index) for index in place)
        return Load(Buffer(name, tuple(bounds(at, ranges)[1] + 1 for at in indices), dtype, bounds=limit), indices)

    left, right = access("A", dtypes[0], a, a_bounds), access("B", dtypes[1], b, b_bounds)
    total = access("C", dtypes[2], [var for var in extents if var not in _SUMMED])
    added = term(left, right) if term else cast(left, total.dtype) * cast(right, total.dtype)
    loops = {var: Var(f"{var.name}0") for var in extents}
    iterators = (BlockIterator(v, 0, n, "reduce" if v in _SUMMED else "spatial", loops[v]) for v, n in extents.items())
    body: Stmt = Block("C", tuple(iterators), Store(total.buffer, total.indices, total + added))
    for var in reversed(list(extents)):
        body = Loop(loops[var], Const(0), Const(extents[var]), body)
    return PrimFunc("semantics", (left.buffer, right.buffer, total.buffer), body)


def _dot(op: str, a_first: bool, machine: Machine, c: Lanes, a: Lanes, b: Lanes) -> Lanes:
    a = a.repeated(16 // len(a))  # LLVM picks the by-lane form for a repeated group
    result: Lanes = machine.instruction(op, c.dtype, 4, c, *((a, b) if a_first else (b, a)))
    return result


def _widening(machine: Machine, c: Lanes, a: Lanes, b: Lanes) -> Lanes:
    a, b = machine.cast(a, INT16), machine.cast(b, INT16)
    result: Lanes = machine.apply("add", c, machine.long_multiply(b, a.repeated(len(b) // len(a))))
    return result


def _paired_products(machine: Machine, first: tuple[Lanes, Lanes], second: tuple[Lanes, Lanes]) -> Lanes:
    """`smull`, then `smlal`."""
    products: Lanes = machine.long_multiply(*first)
    if not second[0].is_zero():
        products = machine.apply("add", products, machine.long_multiply(*second))
    return products


def _pairs_by_lane(machine: Machine, c: Lanes, a: Lanes, b: Lanes) -> Lanes:
    products = _paired_products(machine, (a[:2].repeated(4), b[:8]), (a[2:].repeated(4), b[8:]))
    result: Lanes = machine.apply("add", c, machine.instruction("pairwise_long", INT32, 4, products))
    return result


def _pairs_by_vector(machine: Machine, c: Lanes, a: Lanes, b: Lanes) -> Lanes:
    products = _paired_products(machine, (a[:8], b[:8]), (a[8:], b[8:]))
    result: Lanes = machine.apply("add", c, machine.cast(products, INT32))
    return result


def _fused_multiply_add(machine: Machine, c: Lanes, a: Lanes, b: Lanes) -> Lanes:
    result: Lanes = machine.apply("fma", b, a.repeated(len(b) // len(a)), c)
    return result


def _common_bits(a: Expr, b: Expr) -> Expr:
    return cast(Call("popcount", (Call("and", (a, b)),)), INT32)


def _count(machine: Machine, c: Lanes, a: Lanes, b: Lanes) -> Lanes:
    counts = machine.apply("popcount", machine.apply("and", a.repeated(16 // len(a)), b))
    pairs = machine.instruction("pairwise_long", UINT16, 8, counts)
    result: Lanes = machine.apply("add", c, machine.instruction("pairwise_long", INT32, 4, pairs))
    return result


def built_in() -> Iterator[Intrinsic]:
    dot, bytes_to_int = {i: 4, k: 4}, (INT8, INT8, INT32)
    for name, dtypes, features in (
        ("sdot", bytes_to_int, _DOT),
        ("udot", (UINT8, UINT8, INT32), _DOT),
        ("udot_u32", (UINT8, UINT8, UINT32), _DOT),
        ("usdot", (UINT8, INT8, INT32), _MATRIX),
    ):
        mnemonic, _, suffix = name.partition("_")
        emit, by_lane = partial(_dot, "dot", mnemonic == "usdot"), f"{mnemonic}_lane_{suffix}".rstrip("_")
        yield Intrinsic(by_lane, product_semantics(dot, dtypes, [k], [i, k]), features, emit, ("dot",))
        yield Intrinsic(name, product_semantics(dot, dtypes, [i, k], [i, k]), features, emit, ("dot",))
    matrix = product_semantics({j: 2, i: 2, k: 8}, bytes_to_int, [j, k], [i, k])
    yield Intrinsic("smmla", matrix, _MATRIX, partial(_dot, "matrix_dot", True), ("dot",))

    pair = ("long_multiply", "long_multiply")
    by_pairs = product_semantics({h: 2, i: 4, k: 2}, bytes_to_int, [h, k], [h, i, k], _SYMMETRIC)
    # LLVM finds no `smlal2` beside a repeated pair, so each half of the weights is loaded by itself.
    yield Intrinsic("smull_sadalp_lane", by_pairs, _BASE, _pairs_by_lane, (*pair, "pairwise_accumulate"), load_bytes=8)
    any_weights = product_semantics({h: 2, i: 4, k: 2}, bytes_to_int, [h, k], [h, i, k], a_bounds=_SYMMETRIC)
    yield Intrinsic(
        "smull_sadalp_lane_a", any_weights, _BASE, _pairs_by_lane, (*pair, "pairwise_accumulate"), load_bytes=8
    )
    by_vector = product_semantics({k: 2, i: 8}, bytes_to_int, [k, i], [k, i], _SYMMETRIC)
    yield Intrinsic("smull_saddw", by_vector, _BASE, _pairs_by_vector, (*pair, "widen", "widen"), load_bytes=8)

    narrow = {INT8: "s8", UINT8: "u8", INT16: "s16"}
    for a, b in ((a, b) for a in narrow for b in narrow):
        suffix = "" if a == b == INT8 else f"_{narrow[a]}_{narrow[b]}"
        for form, index in (("smlal_lane", 0), ("smlal", i)):
            semantics = product_semantics({i: 8}, (a, b, INT32), [index], [i])
            yield Intrinsic(f"{form}{suffix}", semantics, _BASE, _widening, pair, widens=True)

    for dtype, suffix, features in ((FLOAT32, "", _BASE), (FLOAT16, "_f16", _HALF)):
        for form, index in (("fmla_lane", 0), ("fmla", i)):
            semantics = product_semantics({i: 16 // dtype.nbytes()}, (dtype, dtype, dtype), [index], [i])
            yield Intrinsic(f"{form}{suffix}", semantics, features, _fused_multiply_add, ("float_multiply_add",))

    bits, counting = (UINT8, UINT8, INT32), ("logic", "vector", "vector", "pairwise_accumulate")
    yield Intrinsic("cnt_lane", product_semantics(dot, bits, [k], [i, k], term=_common_bits), _BASE, _count, counting)
    yield Intrinsic("cnt", product_semantics(dot, bits, [i, k], [i, k], term=_common_bits), _BASE, _count, counting)
