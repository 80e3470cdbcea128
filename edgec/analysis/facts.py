"""Quick, incomplete reasoning about index expressions under the conditions that guard them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from edgec.ir.expr import TRUE, Call, Const, Expr, Var
from edgec.ir.linear import Interval, Linear, Ranges, bounds, is_index, linearize
from edgec.ir.simplify import simplify

_MOST_FORMS = 200  # where the search for determined variables gives up


def slack(condition: Expr) -> Linear | None:
    """A form that is at least 0 exactly when an inequality on indices holds."""
    if isinstance(condition, Call) and condition.op in ("lt", "le") and all(map(is_index, condition.args)):
        form = linearize(condition.args[1] - condition.args[0])
        return Linear(form.terms, form.constant - (condition.op == "lt"))
    return None


def constant_divisor(atom: Expr, op: str) -> int | None:
    if isinstance(atom, Call) and atom.op == op and isinstance(atom.args[1], Const) and atom.args[1].value > 0:
        return int(atom.args[1].value)
    return None


def _multiple(part: Linear, whole: Linear) -> int:
    """The c for which `whole` holds every term of `c * part`, or 0."""
    if not part.terms:
        return 0
    atom, coefficient = next(iter(part.terms.items()))
    scale = whole.terms.get(atom, 0) // coefficient
    return scale if all(whole.terms.get(other) == scale * c for other, c in part.terms.items()) else 0


class Facts:
    """The ranges of variables, and inequalities that hold among them."""

    def __init__(self, ranges: Ranges, conditions: Iterable[Expr] = ()) -> None:
        self.ranges = ranges
        self._conditions = [simplify(condition, ranges) for condition in conditions]
        self._slacks = [form for form in map(slack, self._conditions) if form is not None]

    def bounds(self, expr: Expr) -> Interval:
        return self.form_bounds(linearize(simplify(expr, self.ranges)))

    def form_bounds(self, form: Linear) -> Interval:
        return self._least(form, self._slacks), -self._least(form.times(-1), self._slacks)

    def _least(self, form: Linear, slacks: Sequence[Linear]) -> int:
        least = form.constant
        for atom, coefficient in form.terms.items():
            if slacks and (divisor := constant_divisor(atom, "floordiv")):
                sign = 1 if coefficient > 0 else -1
                least += coefficient * (sign * self._least(linearize(atom.args[0]).times(sign), slacks) // divisor)
            else:
                least += coefficient * bounds(atom, self.ranges)[coefficient < 0]
        for position, known in enumerate(slacks):
            if (scale := _multiple(known, form)) > 0:
                least = max(least, self._least(form.plus(known, -scale), slacks[position + 1 :]))
        return least

    def proves(self, condition: Expr) -> bool:
        condition = simplify(condition, self.ranges)
        if condition is TRUE or condition in self._conditions:
            return True
        form = slack(condition)
        return form is not None and self._least(form, self._slacks) >= 0

    def determined(self, given: Iterable[Expr]) -> set[Var]:
        """Variables that must be equal in any two iterations that agree on all the given expressions."""
        known: set[Expr] = {var for var, (low, high) in self.ranges.items() if low == high}
        forms = [linearize(simplify(expr, self.ranges)) for expr in given if is_index(expr)]
        remainders: dict[Expr, tuple[Linear, int]] = {}
        seen: set[frozenset[tuple[Expr, int]]] = set()
        progress = None
        while progress != (progress := (len(known), len(seen))) and len(seen) < _MOST_FORMS:
            for form in list(forms):
                rest = Linear({a: c for a, c in form.terms.items() if a not in known and not a.variables <= known})
                if len(rest.terms) == 1:
                    (atom,) = rest.terms
                    known.add(atom)
                    if divisor := constant_divisor(atom, "floormod"):
                        remainders[atom] = linearize(simplify(atom.args[0] // divisor, self.ranges)), divisor
                for new in [*self._digits(rest), *_rejoined(form, remainders, known)]:
                    if (key := frozenset(new.terms.items())) not in seen:
                        seen.add(key)
                        forms.append(new)
        return {var for var in known if isinstance(var, Var)}

    def _digits(self, form: Linear) -> list[Linear]:
        """Parts of a sum that can be read back from it, like the digits of a number."""
        terms = sorted(form.terms.items(), key=lambda term: abs(term[1]))
        parts = []
        for cut in range(1, len(terms)):
            low, high = self.form_bounds(Linear(dict(terms[:cut])))
            if high - low < math.gcd(*(coefficient for _, coefficient in terms[cut:])):
                parts += [Linear(dict(terms[:cut])), Linear(dict(terms[cut:]))]
        return parts


def _rejoined(form: Linear, remainders: dict[Expr, tuple[Linear, int]], known: set[Expr]) -> list[Linear]:
    """With `x % n` known, a known `a + x // n` makes `a * n + x` known."""
    found = []
    for remainder, (quotient, divisor) in remainders.items():
        dividend = linearize(remainder.args[0])
        if all(atom in known or atom.variables <= known for atom in quotient.terms):
            found.append(dividend)
        elif scale := _multiple(quotient, form):
            found.append(form.plus(quotient, -scale).times(divisor).plus(dividend, scale))
    return found
