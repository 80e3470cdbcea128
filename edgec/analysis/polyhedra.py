"""Translates loops, conditions and accesses into isl's sets and maps. Whatever is not affine is over-approximated."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import islpy

from edgec.analysis.facts import constant_divisor
from edgec.analysis.sites import Access, Context
from edgec.ir.dtypes import INDEX, INT32, INT64
from edgec.ir.expr import Call, Const, Expr, Parameter, Var, size_of
from edgec.ir.linear import bounds
from edgec.ir.sizes import SizeVariable, largest, limits

isl: Any = islpy  # its classes convert into one another implicitly, which its type stubs do not follow
Set: TypeAlias = Any
Map: TypeAlias = Any
Affine: TypeAlias = Any

_ARITHMETIC = {"add": "add", "sub": "sub", "neg": "neg", "min": "min", "max": "max"}
_COMPARISONS = {"eq": "eq_set", "ne": "ne_set", "lt": "lt_set", "le": "le_set"}


class Nest:
    """The iterations of a context, as points with a coordinate for each loop."""

    def __init__(self, context: Context) -> None:
        self.context = context
        space = isl.Space.set_alloc(isl.DEFAULT_CONTEXT, 0, len(context.levels))
        self._universe = isl.Set.universe(space)
        local = isl.LocalSpace.from_space(space)
        self._zero = isl.Aff.zero_on_domain(local)
        self._affine: dict[Expr, Affine | None] = {
            level.var: isl.PwAff.from_aff(isl.Aff.var_on_domain(local, isl.dim_type.set, position))
            for position, level in enumerate(context.levels)
        }
        tests: list[Expr] = []
        for level in context.levels:
            tests += level.limits
            if self.affine(level.start) is None or self.affine(level.stop) is None:
                low, high = context.ranges[level.var]
                tests += [Call("le", (Const(low), level.var)), Call("le", (level.var, Const(high)))]
        tests += context.conditions
        self.is_exact = self.decides(tests)
        self.points = self.where(tests, self._universe)

    def _constant(self, value: int) -> Affine:
        return isl.PwAff.from_aff(self._zero.add_constant_val(isl.Val(str(value))))

    def affine(self, expr: Expr) -> Affine | None:
        if expr not in self._affine:
            self._affine[expr] = self._translate(expr) if expr.dtype.is_integer and not expr.reads_memory else None
        return self._affine[expr]

    def _translate(self, expr: Expr) -> Affine | None:
        if isinstance(expr, Const):
            return self._constant(expr.value)
        if expr.has_sizes and not expr.variables and not _is_affine_size(expr) and (size := size_of(expr)) is not None:
            # A product of sizes is one more parameter. Its name holds its range, for `feasible`.
            name = isl.Id(" ".join(map(str, (*limits(size), size))))
            return isl.PwAff.param_on_domain_id(self._universe, name)
        if not isinstance(expr, Call):
            return None
        operands: list[Any] = [self.affine(arg) for arg in expr.args[expr.op == "select" :]]
        if any(operand is None for operand in operands):
            return None
        if expr.dtype not in (INT32, INT64) and bounds(expr, self.context.ranges) == expr.dtype.limits:
            return None  # narrow arithmetic that may wrap
        left, right = operands[0], operands[-1]
        if expr.op in _ARITHMETIC:
            return getattr(left, _ARITHMETIC[expr.op])(*operands[1:])
        if expr.op == "mul" and (left.is_cst() or right.is_cst()):
            return left.mul(right)
        if divisor := constant_divisor(expr, "floordiv"):
            return left.scale_down_val(isl.Val(str(divisor))).floor()
        if divisor := constant_divisor(expr, "floormod"):
            return left.mod_val(isl.Val(str(divisor)))
        if expr.op == "abs":
            return left.max(left.neg())
        if expr.op == "cast":
            return left
        if expr.op == "select" and self.decides(expr.args[:1]):
            chosen = self._possible(expr.args[0], True)
            return left.intersect_domain(chosen).union_add(right.subtract_domain(chosen))
        if expr.op in ("shl", "shr", "and") and isinstance(expr.args[1], Const):
            return self._translate_bits(expr.op, expr.args[0], expr.args[1].value)
        return None

    def _translate_bits(self, op: str, value: Expr, constant: int) -> Affine | None:
        if op == "and":
            is_mask = 0 <= constant < 1 << 30 and constant & (constant + 1) == 0
            return self.affine(value % (constant + 1)) if is_mask and value.dtype == INT32 else None
        if not 0 <= constant < 31 or value.dtype != INT32:
            return None
        return self.affine(value * (1 << constant) if op == "shl" else value // (1 << constant))

    def decides(self, conditions: Iterable[Expr]) -> bool:
        """Whether the conditions translate exactly."""
        for test in conditions:
            if isinstance(test, Call) and test.op in ("and", "or", "not"):
                if not self.decides(test.args):
                    return False
            elif isinstance(test, Call) and test.op in _COMPARISONS:
                if any(self.affine(arg) is None for arg in test.args):
                    return False
            elif not isinstance(test, Const):
                return False
        return True

    def _possible(self, test: Expr, outcome: bool) -> Set:
        """The points where a condition may have this outcome."""
        if isinstance(test, Const):
            return self._universe if bool(test.value) == outcome else self._universe.complement()
        if isinstance(test, Call) and test.op == "not":
            return self._possible(test.args[0], not outcome)
        if isinstance(test, Call) and test.op in ("and", "or"):
            left, right = (self._possible(arg, outcome) for arg in test.args)
            return left.intersect(right) if (test.op == "and") == outcome else left.union(right)
        if isinstance(test, Call) and test.op in _COMPARISONS and self.decides([test]):
            holds = getattr(self.affine(test.args[0]), _COMPARISONS[test.op])(self.affine(test.args[1]))
            return holds if outcome else holds.complement()
        if isinstance(test, Call) and test.op in ("lt", "le") and test.args[0].dtype == INDEX:
            low, high = test.args if outcome else test.args[::-1]
            least, most = self._extreme(low, upper=False), self._extreme(high, upper=True)
            return least.lt_set(most) if (test.op == "lt") == outcome else least.le_set(most)
        return self._universe

    def _extreme(self, expr: Expr, upper: bool) -> Affine:
        """A bound on an index whatever the data are. Where sums of data could wrap, it is the type's limit."""
        if (exact := self.affine(expr)) is not None:
            return exact
        limit = bounds(expr, self.context.ranges)
        if isinstance(expr, Call) and (expr.op in ("min", "max") or limit != INDEX.limits):
            if expr.op in ("add", "sub", "min", "max"):
                left, right = (
                    self._extreme(expr.args[0], upper),
                    self._extreme(expr.args[1], upper != (expr.op == "sub")),
                )
                return getattr(left, expr.op)(right)
            if divisor := constant_divisor(expr, "floordiv"):
                return self._extreme(expr.args[0], upper).scale_down_val(isl.Val(str(divisor))).floor()
        return self._constant(limit[upper])

    def where(self, conditions: Iterable[Expr], points: Set | None = None) -> Set:
        """The iterations at which all the conditions may hold."""
        points = self.points if points is None else points
        for test in conditions:
            points = points.intersect(self._possible(test, True))
        return points

    def mapping(self, exprs: Iterable[Expr], points: Set | None = None) -> Map:
        """From iterations to the values of expressions. One that is not affine may take any value."""
        result = isl.Map.from_domain(self._universe)
        for expr in exprs:
            value = self.affine(expr)
            if value is None:
                result = result.add_dims(isl.dim_type.out, 1)
            else:
                result = result.flat_range_product(isl.Map.from_pw_aff(value))
        return result.intersect_domain(self.points if points is None else points)

    def elements(self, access: Access, depth: int) -> Map:
        """From iterations to the element touched, after the values of the first `depth` loops."""
        touched = self.mapping([*self.context.variables[:depth], *access.indices], self.where(access.conditions))
        for axis, (index, size) in enumerate(zip(access.indices, access.buffer.shape, strict=True), depth):
            if self.affine(index) is None:
                touched = touched.lower_bound_val(isl.dim_type.out, axis, isl.Val(0))
                touched = touched.upper_bound_val(isl.dim_type.out, axis, isl.Val(largest(size) - 1))
        return touched

    def is_affine(self, exprs: Iterable[Expr]) -> bool:
        return all(self.affine(expr) is not None for expr in exprs)

    def times(self, serial: int, depth: int) -> Map:
        """From iterations to vectors whose lexicographic order is the order of execution; `depth` pads them."""
        vector: list[Expr] = [part for level in self.context.levels for part in (Const(level.serial), level.var)]
        vector += [Const(serial)] * (2 * depth + 1 - len(vector))
        return self.mapping(vector, self._universe)


def _is_affine_size(expr: Expr) -> bool:
    """At its root."""
    is_product = isinstance(expr, Call) and expr.op == "mul" and all(arg.has_sizes for arg in expr.args)
    is_quotient = isinstance(expr, Call) and expr.op in ("floordiv", "floormod") and expr.args[1].has_sizes
    return isinstance(expr, Call) and not is_product and not is_quotient


def _parameters(points: Set | Map) -> list[SizeVariable]:
    names = (points.get_dim_name(isl.dim_type.param, place) for place in range(points.dim(isl.dim_type.param)))
    return [SizeVariable(text, int(low), int(high)) for low, high, text in (name.split(" ", 2) for name in names)]


def feasible(points: Set | Map) -> Set | Map:
    """The part in which each size is in its range."""
    for place, size in enumerate(_parameters(points)):
        points = points.lower_bound_val(isl.dim_type.param, place, isl.Val(str(size.least)))
        points = points.upper_bound_val(isl.dim_type.param, place, isl.Val(str(size.largest)))
    return points


def is_empty(points: Set | Map) -> bool:
    return bool(feasible(points).is_empty())


def first_point(points: Set, *groups: Sequence[Var]) -> list[dict[Var, int]]:
    """The least sizes, with the first point's coordinates shared out among the groups of variables."""
    sizes = _parameters(points)
    found = iter(_least_point(feasible(points).move_dims(isl.dim_type.set, 0, isl.dim_type.param, 0, len(sizes))))
    chosen: dict[Var, int] = {Parameter(size): value for size, value in zip(sizes, found, strict=False)}
    return [dict(zip(group, found, strict=False)) | chosen for group in groups]


def _least_point(points: Set) -> list[int]:
    """Searches by tests of emptiness, as isl's own minimisers fail on some unions that have divisions."""
    coordinates = []
    for axis in range(points.dim(isl.dim_type.set)):
        least, step = _sample(points, axis), 1
        while step:
            below = points.upper_bound_val(isl.dim_type.set, axis, isl.Val(str(least - step)))
            least, step = (least, step // 2) if below.is_empty() else (_sample(below, axis), step * 2)
        points = points.fix_val(isl.dim_type.set, axis, isl.Val(str(least)))
        coordinates.append(least)
    return coordinates


def _sample(points: Set, axis: int) -> int:
    return int(points.sample_point().get_coordinate_val(isl.dim_type.set, axis).to_python())
