"""The built-in intrinsics. Each adds to its output; `i` and `j` count outputs, and `k` is summed over."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from edgec.intrinsics.record import Intrinsic, Lanes, Machine
from edgec.ir.dtypes import size_of
from edgec.ir.expr import Buffer, Call, Const, Expr, Load, Var, as_expr, cast
from edgec.ir.linear import bounds
from edgec.ir.stmt import Block, Loop, PrimFunc, Stmt, Store
from edgec.ir.stmt import Iterator as BlockIterator

_NEON = "llvm.aarch64.neon."
_DOT, _MATRIX, _HALF = (frozenset({"neon", feature}) for feature in ("dotprod", "i8mm", "fullfp16"))
# Two int8 products fit 16 bits unless both are (-128)**2.
_SYMMETRIC = (-127, 127)

i, j, k = Var("i"), Var("j"), Var("k")


def _semantics(
    extents: Mapping[Var, int],
    dtypes: tuple[str, str, str],
    a: Sequence[Expr | int],
    b: Sequence[Expr | int],
    b_bounds: tuple[int, int] | None = None,
    term: Callable[[Expr, Expr], Expr] | None = None,
) -> PrimFunc:
    """`C[outputs] += A[a] * B[b]`, with the factors cast to C's type; `dtypes` are those of A, B and C."""
    ranges = {var: (0, extent - 1) for var, extent in extents.items()}

    def access(name: str, dtype: str, place: Sequence[Expr | int], limit: tuple[int, int] | None = None) -> Load:
        indices = tuple(as_expr(index) for index in place)
        return Load(Buffer(name, tuple(bounds(at, ranges)[1] + 1 for at in indices), dtype, bounds=limit), indices)

    left, right = access("A", dtypes[0], a), access("B", dtypes[1], b, b_bounds)
    total = access("C", dtypes[2], [var for var in extents if var is not k])
    added = term(left, right) if term else cast(left, total.dtype) * cast(right, total.dtype)
    loops = {var: Var(f"{var.name}0") for var in extents}
    iterators = (BlockIterator(v, 0, n, "reduce" if v is k else "spatial", loops[v]) for v, n in extents.items())
    body: Stmt = Block("C", tuple(iterators), Store(total.buffer, total.indices, total + added))
    for var in reversed(list(extents)):
        body = Loop(loops[var], Const(0), Const(extents[var]), body)
    return PrimFunc("semantics", (left.buffer, right.buffer, total.buffer), body)


def _dot(name: str, a_first: bool, machine: Machine, c: Lanes, a: Lanes, b: Lanes) -> Lanes:
    a = a.repeated(16 // len(a))  # LLVM picks the by-lane form for a repeated group
    result: Lanes = machine.instruction(f"{_NEON}{name}.v4i32.v16i8", "int32", 4, c, *((a, b) if a_first else (b, a)))
    return result


def _widening(machine: Machine, c: Lanes, a: Lanes, b: Lanes) -> Lanes:
    a, b = machine.cast(a, "int16"), machine.cast(b, "int16")
    result: Lanes = machine.apply("add", c, machine.long_multiply(b, a.repeated(len(b) // len(a))))
    return result


def _paired_products(machine: Machine, first: tuple[Lanes, Lanes], second: tuple[Lanes, Lanes]) -> Lanes:
    """`smull`, then `smlal`."""
    products: Lanes = machine.long_multiply(*first)
    if not second[0].is_zero():
        products = machine.apply("add", products, machine.long_multiply(*second))
    return products


def _pairs_by_lane(machine: Machine, c: Lanes, a: Lanes, b: Lanes) -> Lanes:
    # The second pair is repeated over a whole register, so that `smlal2` can take the weights' upper half in place.
    upper = machine.whole(a[2:].repeated(8))[8:]
    products = _paired_products(
        machine, (a[:2].repeated(4), b[:8]), (a[2:].repeated(4) if a[2:].is_zero() else upper, b[8:])
    )
    result: Lanes = machine.apply("add", c, machine.instruction(f"{_NEON}saddlp.v4i32.v8i16", "int32", 4, products))
    return result


def _pairs_by_vector(machine: Machine, c: Lanes, a: Lanes, b: Lanes) -> Lanes:
    products = _paired_products(machine, (a[:8], b[:8]), (a[8:], b[8:]))
    result: Lanes = machine.apply("add", c, machine.cast(products, "int32"))
    return result


def _pairs_along_depth(machine: Machine, c: Lanes, a: Lanes, b: Lanes) -> Lanes:
    products = _paired_products(machine, (a[:8], b[:8]), (a[8:], b[8:]))
    result: Lanes = machine.apply("add", c, machine.instruction(f"{_NEON}saddlp.v4i32.v8i16", "int32", 4, products))
    return result


def _fused_multiply_add(machine: Machine, c: Lanes, a: Lanes, b: Lanes) -> Lanes:
    result: Lanes = machine.apply("fma", b, a.repeated(len(b) // len(a)), c)
    return result


def _common_bits(a: Expr, b: Expr) -> Expr:
    return cast(Call("popcount", (Call("and", (a, b)),)), "int32")


def _count(machine: Machine, c: Lanes, a: Lanes, b: Lanes) -> Lanes:
    counts = machine.apply("popcount", machine.apply("and", a.repeated(16 // len(a)), b))
    pairs = machine.instruction(f"{_NEON}uaddlp.v8i16.v16i8", "uint16", 8, counts)
    result: Lanes = machine.apply("add", c, machine.instruction(f"{_NEON}uaddlp.v4i32.v8i16", "int32", 4, pairs))
    return result


def built_in() -> Iterator[Intrinsic]:
    dot = {i: 4, k: 4}
    for name, a, b, features in (
        ("sdot", "int8", "int8", _DOT),
        ("udot", "uint8", "uint8", _DOT),
        ("usdot", "uint8", "int8", _MATRIX),
    ):
        for total in ("int32", "uint32") if name == "udot" else ("int32",):
            suffix, emit = "_u32" * (total == "uint32"), partial(_dot, name, name == "usdot")
            yield Intrinsic(f"{name}_lane{suffix}", _semantics(dot, (a, b, total), [k], [i, k]), features, emit)
            yield Intrinsic(f"{name}{suffix}", _semantics(dot, (a, b, total), [i, k], [i, k]), features, emit)
    bytes_to_int = ("int8", "int8", "int32")
    matrix = _semantics({i: 2, j: 2, k: 8}, bytes_to_int, [i, k], [j, k])
    yield Intrinsic("smmla", matrix, _MATRIX, partial(_dot, "smmla", True))

    by_lane = _semantics(dot, bytes_to_int, [k], [k // 2, i, k % 2], _SYMMETRIC)
    yield Intrinsic("smull_sadalp_lane", by_lane, emit=_pairs_by_lane)
    place = [k // 2, i, k % 2]
    yield Intrinsic("smull_sadalp", _semantics(dot, bytes_to_int, place, place, _SYMMETRIC), emit=_pairs_along_depth)
    by_vector = _semantics({i: 8, k: 2}, bytes_to_int, [k, i], [k, i], _SYMMETRIC)
    yield Intrinsic("smull_saddw", by_vector, emit=_pairs_by_vector)

    narrow = {"int8": "s8", "uint8": "u8", "int16": "s16"}
    for a, b in ((a, b) for a in narrow for b in narrow):
        suffix = "" if a == b == "int8" else f"_{narrow[a]}_{narrow[b]}"
        yield Intrinsic(f"smlal_lane{suffix}", _semantics({i: 4}, (a, b, "int32"), [0], [i]), emit=_widening)
        yield Intrinsic(f"smlal{suffix}", _semantics({i: 4}, (a, b, "int32"), [i], [i]), emit=_widening)

    for dtype, suffix, features in (("float32", "", frozenset({"neon"})), ("float16", "_f16", _HALF)):
        lanes, dtypes = {i: 16 // size_of(dtype)}, (dtype, dtype, dtype)
        yield Intrinsic(f"fmla_lane{suffix}", _semantics(lanes, dtypes, [0], [i]), features, _fused_multiply_add)
        yield Intrinsic(f"fmla{suffix}", _semantics(lanes, dtypes, [i], [i]), features, _fused_multiply_add)

    bits = ("uint8", "uint8", "int32")
    yield Intrinsic("cnt_lane", _semantics(dot, bits, [k], [i, k], term=_common_bits), emit=_count)
    yield Intrinsic("cnt", _semantics(dot, bits, [i, k], [i, k], term=_common_bits), emit=_count)
