"""Determinants."""

from __future__ import annotations

from collections.abc import Sequence

from edgec import script as T
from edgec import te
from edgec.lang.extern import extern
from edgec.ops.operator import Derived, Operand


class Determinant(Derived):
    """Of x[batch, n, n], by Gaussian elimination with partial pivoting."""

    def compute(self, x: Operand) -> Sequence[te.Tensor]:
        (batch, n, _), dtype = x.shape, x.dtype

        @T.prim_func
        def determinant(x: T.Buffer((batch, n, n), dtype), product: T.Buffer((batch,), dtype)):
            a = T.alloc_buffer((n, n), dtype)
            for b in range(batch):
                for i, j in T.grid(n, n):
                    a[i, j] = x[b, i, j]
                product[b] = 1
                for k in range(n):
                    best = k
                    for i in range(k + 1, n):
                        if abs(a[i, k]) > abs(a[best, k]):
                            best = i
                    for j in range(n):
                        kept = a[k, j]
                        a[k, j] = a[best, j]
                        a[best, j] = kept
                    pivot = a[k, k]
                    product[b] = product[b] * (pivot if best == k else -pivot)
                    for i in range(k + 1, n):
                        factor = 0 if pivot == 0 else a[i, k] / pivot
                        for j in range(k + 1, n):
                            a[i, j] = a[i, j] - factor * a[k, j]

        return extern(determinant, [x])
