"""Simplifies index arithmetic and the conditions on it, given the ranges of variables."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

from edgec.ir.dtypes import INDEX
from edgec.ir.expr import FALSE, TRUE, Call, Const, Expr, Load, Var, as_expr
from edgec.ir.linear import Interval, Linear, Ranges, bounds, is_index, linearize
from edgec.ir.sizes import Symbolic
from edgec.ir.visit import with_args

_LINEAR = ("add", "sub", "mul", "neg")


def simplify(root: Expr, ranges: Ranges | None = None) -> Expr:
    """An expression with the same value wherever each variable is in its range. Float arithmetic is left alone."""
    known = ranges or {}
    if not root.args or root.has_sizes:
        return _simplified(root, known, {})
    return _remembered(root, *map(known.get, root.variables))


@lru_cache(maxsize=1 << 12)
def _remembered(root: Expr, *spans: Interval | None) -> Expr:
    """Each primitive and each pass asks again for most of what the last one did."""
    return _simplified(root, {var: span for var, span in zip(root.variables, spans, strict=True) if span}, {})


def _simplified(node: Expr, ranges: Ranges, done: dict[Expr, Expr]) -> Expr:
    if isinstance(node, Var):
        span = ranges.get(node)
        return Const(span[0]) if span and span[0] == span[1] else node
    if not node.args:
        return node
    if node not in done:
        if isinstance(node, Call) and node.op in _LINEAR and is_index(node):
            done[node] = _simplified_sum(linearize(node), ranges, done)
        else:
            new = _with_simple_args(node, ranges, done)
            done[node] = _RULES[new.op](new, ranges) if isinstance(new, Call) and new.op in _RULES else new
    return done[node]


def _with_simple_args(node: Expr, ranges: Ranges, done: dict[Expr, Expr]) -> Expr:
    return with_args(node, tuple([_simplified(arg, ranges, done) for arg in node.args]))


def _simplified_sum(form: Linear, ranges: Ranges, done: dict[Expr, Expr]) -> Expr:
    total = Linear({}, form.constant)
    for atom, coefficient in form.terms.items():
        is_product = isinstance(atom, Call) and atom.op == "mul"
        new = (_with_simple_args if is_product else _simplified)(atom, ranges, done)
        total = total.plus(linearize(new), coefficient)
    return rejoin(total).expr()


def _by_constant(atom: Expr, op: str) -> tuple[Expr, int] | None:
    if isinstance(atom, Call) and atom.op == op and isinstance(atom.args[1], Const) and atom.args[1].value > 0:
        return atom.args[0], atom.args[1].value
    return None


def _quotient(dividend: Expr, divisor: int) -> Expr:
    inner = _by_constant(dividend, "floordiv")
    return inner[0] // (inner[1] * divisor) if inner and inner[1] * divisor < 1 << 31 else dividend // divisor


def rejoin(form: Linear) -> Linear:
    """Turns `x // n * n + x % n` back into `x`."""
    for atom, coefficient in form.terms.items():
        if remainder := _by_constant(atom, "floormod"):
            dividend, divisor = remainder
            quotient = _quotient(dividend, divisor)
            if form.terms.get(quotient) == coefficient * divisor:
                rest = {other: c for other, c in form.terms.items() if other is not atom and other is not quotient}
                return rejoin(Linear(rest, form.constant).plus(linearize(dividend), coefficient))
    return form


def _rejoin_within(form: Linear, ranges: Ranges) -> Linear:
    """Like `rejoin`, where the ranges have already given the quotient another form."""
    for atom, coefficient in form.terms.items():
        remainder = _by_constant(atom, "floormod")
        if remainder and (dividend := _exact_form(remainder[0], ranges)):
            quotient = linearize(simplify(_single_quotient(dividend, remainder[1], ranges), ranges))
            joined = form.plus(Linear({atom: 1}).plus(dividend, -1).plus(quotient, remainder[1]), -coefficient)
            if _count_divisions(joined) < _count_divisions(form):
                return _rejoin_within(joined, ranges)
    return form


def _single_quotient(dividend: Linear, divisor: int, ranges: Ranges) -> Expr:
    """`(a + b // m) // n` as `(m * a + b) // (m * n)`."""
    for atom, coefficient in dividend.terms.items():
        if coefficient == 1 and (inner := _by_constant(atom, "floordiv")) and inner[1] * divisor < 1 << 31:
            numerator = _exact_form(inner[0], ranges)
            if numerator and _fits(whole := numerator.plus(dividend.plus(Linear({atom: 1}), -1), inner[1]), ranges):
                return whole.expr() // (inner[1] * divisor)
    return dividend.expr() // divisor


def _count_divisions(form: Linear) -> int:
    return sum(isinstance(atom, Call) and atom.op in ("floordiv", "floormod") for atom in form.terms)


def flat_index(load: Load, first_axis: int = 0, ranges: Ranges | None = None) -> Linear:
    """The offset in elements, over the axes from `first_axis` on, wherever each variable is in its range."""
    form = Linear()
    for index, stride in zip(load.indices[first_axis:], load.buffer.strides[first_axis:], strict=True):
        if isinstance(stride, Symbolic):
            terms, factor = linearize(index), as_expr(stride)
            form = form.plus(Linear({atom * factor: c for atom, c in terms.terms.items()}))
            form = form.plus(linearize(factor), terms.constant)
        else:
            form = form.plus(linearize(index), stride)
    return rejoin(form) if ranges is None else _rejoin_within(rejoin(form), ranges)


def _exact_form(expr: Expr, ranges: Ranges) -> Linear | None:
    """The linear form, where it cannot wrap."""
    if not is_index(expr):
        return None
    form = linearize(expr)
    return form if _fits(form, ranges) else None


def _fits(form: Linear, ranges: Ranges) -> bool:
    (low, high), (least, most) = form.bounds(ranges), INDEX.limits
    return least <= low and high <= most


def _multiples(form: Linear, divisor: int) -> tuple[Linear, Linear]:
    """(q, r) with form == q * divisor + r."""
    whole = {atom: c // divisor for atom, c in form.terms.items() if c % divisor == 0}
    rest = {atom: c for atom, c in form.terms.items() if c % divisor}
    return Linear(whole, form.constant // divisor), Linear(rest, form.constant % divisor)


def _divmod(form: Linear, divisor: int, ranges: Ranges) -> tuple[Linear, Linear] | None:
    whole, rest = _multiples(form, divisor)
    low, high = rest.bounds(ranges)
    if low // divisor == high // divisor:
        carry = Linear({}, low // divisor)
        return whole.plus(carry), rest.plus(carry, -divisor)
    if not _fits(rest, ranges):
        return None
    # (4*a + b) // 8 is a // 2 when b is in [0, 4)
    for factor in sorted({math.gcd(c, divisor) for c in rest.terms.values()} - {1}, reverse=True):
        coarse, fine = _multiples(rest, factor)
        low, high = fine.bounds(ranges)
        if low >= 0 and high < factor and (parts := _divmod(coarse, divisor // factor, ranges)):
            return whole.plus(parts[0]), fine.plus(parts[1], factor)
    dividend = rest.expr()
    return whole.plus(Linear({_quotient(dividend, divisor): 1})), Linear({dividend % divisor: 1})


def _division(node: Call, ranges: Ranges) -> Expr:
    operands = _by_constant(node, node.op)
    form = operands and _exact_form(operands[0], ranges)
    parts = _divmod(form, operands[1], ranges) if operands and form else None
    return parts[node.op == "floormod"].expr() if parts else node


def _difference(node: Call, ranges: Ranges) -> tuple[int, int] | None:
    """Bounds of the first operand less the second."""
    if not node.args[0].dtype.is_integer:
        return None
    left, right = (_exact_form(arg, ranges) for arg in node.args)
    if left and right:
        return left.plus(right, -1).bounds(ranges)
    (a, b), (c, d) = (bounds(arg, ranges) for arg in node.args)
    return a - d, b - c


def _extreme(node: Call, ranges: Ranges) -> Expr:
    gap = _difference(node, ranges)
    if gap is None or gap[0] < 0 < gap[1]:
        return node
    return node.args[(gap[1] <= 0) == (node.op == "max")]


def _comparison(node: Call, ranges: Ranges) -> Expr:
    gap = _difference(node, ranges)
    if gap is None:
        return node
    low, high = gap
    equal, apart = low == high == 0, low > 0 or high < 0
    always, never = {
        "lt": (high < 0, low >= 0),
        "le": (high <= 0, low > 0),
        "eq": (equal, apart),
        "ne": (apart, equal),
    }[node.op]
    return TRUE if always else FALSE if never else node


def _connective(node: Call, ranges: Ranges) -> Expr:
    neutral, absorbing = (TRUE, FALSE) if node.op == "and" else (FALSE, TRUE)
    left, right = node.args
    if absorbing in node.args:
        return absorbing
    return right if left is neutral or left is right else left if right is neutral else node


def _negation(node: Call, ranges: Ranges) -> Expr:
    return FALSE if node.args[0] is TRUE else TRUE if node.args[0] is FALSE else node


def _selection(node: Call, ranges: Ranges) -> Expr:
    condition, then, otherwise = node.args
    return then if condition is TRUE or then is otherwise else otherwise if condition is FALSE else node


def _conversion(node: Call, ranges: Ranges) -> Expr:
    (value,) = node.args
    if isinstance(value, Const) and value.dtype.is_integer and node.dtype.is_integer:
        return Const(value.value, node.dtype)
    return value if value.dtype == node.dtype else node


_RULES: dict[str, Callable[[Call, Ranges], Expr]] = {
    **dict.fromkeys(("floordiv", "floormod"), _division),
    **dict.fromkeys(("min", "max"), _extreme),
    **dict.fromkeys(("lt", "le", "eq", "ne"), _comparison),
    **dict.fromkeys(("and", "or"), _connective),
    "not": _negation,
    "select": _selection,
    "cast": _conversion,
}
