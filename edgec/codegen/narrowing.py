"""Rewrites integer arithmetic on data to run in the narrowest lanes that its ranges allow, with the same result."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator
from functools import cache, lru_cache

from edgec.analysis.updates import Update
from edgec.ir.dtypes import DType
from edgec.ir.expr import COMPARISONS, Call, Const, Expr, call, cast
from edgec.ir.linear import Interval, bounds
from edgec.ir.visit import subexpressions, with_args
from edgec.target import Target

_MODULAR = ("add", "sub", "mul", "neg", "and", "or", "xor", "shl", "select")  # low bits follow from low bits alone
_EXACT = ("floordiv", "floormod", "shr", "min", "max", "abs", *COMPARISONS)


def _span(value: Expr) -> Interval:
    return bounds(value, dict.fromkeys(value.variables, DType.INT32.limits))


def _holds(dtype: DType, *spans: Interval) -> bool:
    return all(dtype.limits[0] <= low and high <= dtype.limits[1] for low, high in spans)


def _narrowest(least_bits: int, *spans: Interval) -> DType | None:
    types = (DType.of(kind, bits) for bits in (8, 16, 32, 64) if bits >= least_bits for kind in ("int", "uint"))
    return next((dtype for dtype in types if _holds(dtype, *spans)), None)


def _is(node: Expr, op: str) -> bool:
    return isinstance(node, Call) and node.op == op


def _as(value: Expr, dtype: DType) -> Expr:
    return Const(value.value, dtype) if isinstance(value, Const) else cast(value, dtype)


def unwidened(value: Expr) -> Expr:
    """The same number, without the casts that only widen it."""
    while _is(value, "cast") and value.dtype.is_integer and value.args[0].dtype.is_integer:
        if not _holds(value.dtype, _span(value.args[0])) or value.dtype.bits < value.args[0].dtype.bits:
            break
        value = value.args[0]
    return value


@lru_cache(maxsize=1024)
def narrowed(root: Expr) -> Expr:
    done: dict[Expr, Expr] = {}
    for node in subexpressions(root := _collected(root)):
        if not isinstance(node, Call) or not node.reads_memory:
            done[node] = node
        else:
            rebuilt = with_args(node, tuple(done[arg] for arg in node.args))
            assert isinstance(rebuilt, Call)
            done[node] = _narrowed(rebuilt) if node.args[-1].dtype.is_integer else rebuilt
    return done[root]


def _terms(node: Expr, scale: int, shared: Container[Expr]) -> Iterator[tuple[Expr, int]]:
    if isinstance(node, Call) and node not in shared and node.op in ("add", "sub"):
        yield from _terms(node.args[0], scale, shared)
        yield from _terms(node.args[1], scale if node.op == "add" else -scale, shared)
    elif _is(node, "mul") and (factors := [arg for arg in node.args if isinstance(arg, Const)]):
        yield node.args[node.args[0] is factors[0]], scale * factors[0].value
    else:
        yield node, scale


def _signed_sum(terms: list[tuple[Expr, int]]) -> tuple[Expr, int]:
    """Adds or subtracts each as its sign says. The result has a sign too, so that nothing is negated."""
    (total, sign), *rest = sorted(terms, key=lambda term: term[1] < 0)
    for term, own in rest:
        total = total + term if own * sign > 0 else total - term
    return total, sign


def _collected(root: Expr) -> Expr:
    """Adds the terms of an integer sum that have one constant factor before it multiplies them."""
    uses = Counter(arg for node in subexpressions(root) for arg in node.args)
    shared = {node for node, count in uses.items() if count > 1}

    @cache
    def visit(node: Expr) -> Expr:
        if not (isinstance(node, Call) and node.reads_memory):
            return node
        is_sum = node.dtype.is_integer and node.op in ("add", "sub")
        terms = list(_terms(node, 1, shared - {node})) if is_sum else []
        varying = [(term, scale) for term, scale in terms if scale and not isinstance(term, Const)]
        scales = Counter(abs(scale) for _, scale in varying)
        if not any(scale > 1 and count > 1 for scale, count in scales.items()):
            return with_args(node, tuple(map(visit, node.args)))
        parts: list[tuple[Expr, int]] = []
        for size in sorted(scales):
            total, sign = _signed_sum([(visit(term), scale) for term, scale in varying if abs(scale) == size])
            parts.append((total if size == 1 else total * size, sign))
        total, sign = _signed_sum(parts)
        constant = sum(term.value * scale for term, scale in terms if isinstance(term, Const))
        return constant - total if sign < 0 else total + constant if constant else total

    return visit(root)


def _narrowed(node: Call) -> Expr:
    """Its operands are narrow already, under casts. So is the result."""
    op, source = node.op, node.args[-1].dtype
    if op in ("add", "mul") and (neutral := Const(op == "mul", source)) in node.args:
        return node.args[node.args[0] is neutral]
    operands = [unwidened(arg) for arg in node.args[op == "select" :]]
    widest = max((each.dtype.bits for each in operands if not isinstance(each, Const)), default=source.bits)
    if op in ("cast", "sat_cast"):
        return _converted(node, operands[0]) if node.dtype.is_integer else node
    if op not in (*_MODULAR, *_EXACT) or widest >= source.bits:
        return node
    if special := _special(node, operands):
        return cast(special, node.dtype)
    spans = [_span(node)] * (op not in COMPARISONS) + [_span(each) for each in operands] * (op in _EXACT)
    dtype = _narrowest(widest, *spans)
    if op in ("floordiv", "floormod"):
        is_plain = dtype and isinstance(operands[1], Const) and min(low for low, _ in spans) >= 0
        dtype = DType.of("uint", dtype.bits) if dtype and is_plain else None
    is_shift = op in ("shl", "shr")
    if dtype is None or dtype.bits >= source.bits:
        return node
    if is_shift and not (isinstance(operands[1], Const) and 0 <= operands[1].value < dtype.bits):
        return node
    return cast(Call(op, (*node.args[: op == "select"], *(_as(each, dtype) for each in operands))), node.dtype)


def _pair(node: Expr, op: str) -> tuple[Expr, Expr] | None:
    """The operands of a sum or a difference that has not wrapped, where they have one type that is narrower."""
    if not _is(node, op) or _span(node) == node.dtype.limits:
        return None
    a, b = map(unwidened, node.args)
    b = _as(b, a.dtype) if isinstance(b, Const) and _holds(a.dtype, _span(b)) else b
    return (a, b) if a.dtype == b.dtype and a.dtype.bits < node.dtype.bits else None


def _special(node: Call, operands: list[Expr]) -> Expr | None:
    """Differences, averages and saturating sums, in forms that never widen and that LLVM knows."""
    first, last = operands[0], operands[-1]
    if node.op == "abs" and (pair := _pair(first, "sub")):
        return cast(Call("max", pair) - Call("min", pair), DType.of("uint", pair[0].dtype.bits))
    if node.op == "shr" and isinstance(last, Const) and last.value == 1:
        rounds = _is(first, "add") and first.args[1] is Const(1, first.dtype) and _span(first) != first.dtype.limits
        if pair := _pair(unwidened(first.args[0]) if rounds else first, "add"):
            half = call("shr", Call("xor", pair), 1)
            return Call("or", pair) - half if rounds else Call("and", pair) + half
    return None


def _converted(node: Call, value: Expr) -> Expr:
    dtype, saturates = node.dtype, node.op == "sat_cast"
    if dtype.bits < value.dtype.bits and _holds(dtype, _span(value)):
        inner = value
        for op, limit in zip(("min", "max", "min"), (*dtype.limits[::-1], dtype.limits[1]), strict=True):
            if _is(inner, op) and isinstance(end := inner.args[1], Const) and end.value == limit:
                inner = unwidened(inner.args[0])
        saturates, value = inner is not value, inner
    if not saturates or _holds(dtype, _span(value)):
        return _modulo(value, dtype) or _as(value, dtype)
    for op in ("add", "sub"):
        if (pair := _pair(value, op)) and pair[0].dtype == dtype:
            return Call(f"sat_{op}", pair)
    if _is(value, "shr") and isinstance(shift := value.args[1], Const) and 0 < shift.value < value.dtype.bits:
        rest = _without_addend(value.args[0], 1 << shift.value - 1)
        if rest and value.dtype.limits not in (_span(value.args[0]), _span(rest)):
            value = call("rounding_shr", rest, shift.value)
    return Call("sat_cast", (value,), dtype) if value.dtype != dtype else value


def _without_addend(value: Expr, addend: int) -> Expr | None:
    if not (isinstance(value, Call) and value.op in ("add", "sub")):
        return None
    if value.op == "add" and isinstance(last := value.args[1], Const) and last.value == addend:
        return value.args[0]
    rest = _without_addend(value.args[0], addend)
    return rest and Call(value.op, (rest, value.args[1]))


def _modulo(root: Expr, dtype: DType) -> Expr | None:
    """The low bits of a value, if they can be had without computing any wider lanes."""
    done: dict[Expr, Expr | None] = {}

    def visit(value: Expr) -> Expr | None:
        if isinstance(value, Const) or value.dtype.bits <= dtype.bits:
            return _as(value, dtype)
        if not (isinstance(value, Call) and value.args[-1].dtype.is_integer):
            return None
        if value.op == "cast":
            return visit(value.args[0])
        amount = value.args[-1]
        if value.op == "shr" and isinstance(amount, Const) and 0 <= amount.value < value.dtype.bits:
            enough = _narrowest(dtype.bits + amount.value, (0, 0))
            low = _modulo(value.args[0], enough) if enough and enough.bits < value.dtype.bits else None
            return low and cast(call("shr", low, amount.value), dtype)
        is_far = value.op == "shl" and not (isinstance(amount, Const) and 0 <= amount.value < dtype.bits)
        if value not in done and value.op in _MODULAR and not is_far:
            args = [arg for arg in map(visit, value.args[value.op == "select" :]) if arg]
            args = [*value.args[: value.op == "select"], *args]
            done[value] = Call(value.op, tuple(args)) if len(args) == len(value.args) else None
        return done.get(value)

    return visit(root)


def narrow_factors(product: Expr) -> tuple[Expr, Expr] | None:
    """The factors in the narrowest type that holds both, where that is at most half the product's width."""
    if not (_is(product, "mul") and product.dtype.is_integer):
        return None
    a, b = map(unwidened, product.args)
    widest = max((factor.dtype.bits for factor in (a, b) if not isinstance(factor, Const)), default=8)
    dtype = _narrowest(widest, _span(a), _span(b))
    return (_as(a, dtype), _as(b, dtype)) if dtype and 2 * dtype.bits <= product.dtype.bits else None


def addends(term: Expr) -> list[Expr]:
    """The parts of a sum of products, each without the casts that widen it."""
    term = unwidened(term)
    if _is(term, "add") and _span(term) != term.dtype.limits:
        parts = [part for arg in term.args for part in addends(arg)]
        return parts if all(_is(part, "mul") for part in parts) else [term]
    return [term]


def dot_factors(part: Expr, total: DType, target: Target) -> tuple[Expr, Expr] | None:
    """Bytes whose products a dot product adds to a sum of this type."""
    if "dotprod" not in target.features or total.bits != 32:
        return None
    factors = narrow_factors(part) if _span(part) != part.dtype.limits else None
    factors = factors or (part, Const(1, part.dtype))
    return factors if factors[0].dtype.bits == 8 else None


def summed_together(update: Update, target: Target) -> int:
    """How many neighbouring terms widen into one lane of their sum."""
    total = update.term.dtype
    if update.combiner != "add" or not total.is_integer:
        return 1
    parts = addends(narrowed(update.term))
    return min(4 if dot_factors(part, total, target) else min(4, total.bits // part.dtype.bits) for part in parts)


def running_type(update: Update, count: int) -> DType:
    """The narrowest that holds so many terms joined."""
    term = unwidened(narrowed(update.term))
    if update.combiner != "add" or not term.dtype.is_integer:
        return update.term.dtype
    low, high = _span(term)
    dtype = _narrowest(term.dtype.bits, (count * min(low, 0), count * max(high, 0)))
    return dtype if dtype and dtype.bits < update.term.dtype.bits else update.term.dtype


def short_sums(update: Update, steps: int, target: Target) -> tuple[DType, int] | None:
    """A type narrower than the sum's that holds so many steps of a pair of its terms, and the size of that pair."""
    total, term = update.term.dtype, unwidened(narrowed(update.term))
    if update.combiner != "add" or not total.is_integer or dot_factors(term, total, target):
        return None
    low, high = _span(term)
    dtype = _narrowest(2 * term.dtype.bits, (2 * steps * min(low, 0), 2 * steps * max(high, 0)))
    return (dtype, 2) if dtype and dtype.bits < total.bits else None
