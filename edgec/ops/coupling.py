"""Turns the odds of each class against each other one into the probability of each."""

from __future__ import annotations

from collections.abc import Sequence

from edgec import script as T
from edgec import te
from edgec.lang.extern import extern
from edgec.ops.operator import Derived, Operand

_MOST_SWEEPS = 100
_TOLERANCE = 0.005


class CouplePairs(Derived):
    """The second method of Wu, Lin and Weng, which stops where LIBSVM's does.

    x[row, i, j] is the probability of class i where it is i or j, and 0 on the diagonal. Gives [row, class].
    """

    def compute(self, r: Operand) -> Sequence[te.Tensor]:
        (rows, k, _), other = r.shape, te.reduce_axis(r.shape[1])
        squares = te.compute((rows, k), lambda n, i: te.sum(r[n, other, i] * r[n, other, i], axis=other), "squares")
        form = te.compute(r.shape, lambda n, i, j: te.if_then_else(i == j, squares[n, i], -r[n, i, j] * r[n, j, i]))

        @T.prim_func
        def minimise(q: T.Buffer((rows, k, k), "float32"), p: T.Buffer((rows, k), "float32")):
            qp = T.alloc_buffer((k,), "float32")
            for n in range(rows):
                for i in range(k):
                    p[n, i] = 1 / k
                unsettled = True
                for _ in range(_MOST_SWEEPS):
                    if unsettled:
                        pqp, error = 0.0, 0.0
                        for i in range(k):
                            qp[i] = 0
                            for j in range(k):
                                qp[i] += q[n, i, j] * p[n, j]
                            pqp += p[n, i] * qp[i]
                        for i in range(k):
                            error = max(error, abs(qp[i] - pqp))
                        unsettled = error >= _TOLERANCE / k
                        for i in range(k if unsettled else 0):
                            step = (pqp - qp[i]) / q[n, i, i]
                            p[n, i] += step
                            pqp = (pqp + step * (step * q[n, i, i] + 2 * qp[i])) / (1 + step) / (1 + step)
                            for j in range(k):
                                qp[j] = (qp[j] + step * q[n, i, j]) / (1 + step)
                                p[n, j] = p[n, j] / (1 + step)

        return extern(minimise, [form])
