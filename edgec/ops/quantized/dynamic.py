"""How TFLite quantises float activations, while the model runs, to meet int8 weights."""

from __future__ import annotations

from collections.abc import Sequence

from edgec import te
from edgec.ir.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT32
from edgec.ops.elementwise import broadcast_read
from edgec.ops.operator import Derived, Operand
from edgec.ops.reduction import reduce_over


class DynamicQuantize(Derived):
    """Outputs: the steps from zero, and a scale for each slice over `axes`, which keep extent 1.

    Steps are int8, or int16 if `asymmetric`: the zero point is then taken off, so that padding is still 0.
    """

    axes: tuple[int, ...]
    asymmetric: bool

    def compute(self, x: Operand) -> Sequence[te.Tensor]:
        return quantize_dynamically(x, self.axes, self.asymmetric)


def quantize_dynamically(x: te.Tensor, axes: Sequence[int], asymmetric: bool) -> tuple[te.Tensor, te.Tensor]:
    if not asymmetric:
        peak = reduce_over(te.max, lambda at: abs(x[at]), x.shape, axes, "peak")
        inverse = te.compute(peak.shape, lambda *at: te.if_then_else(peak[at] > 0, 127 / peak[at], 0), name="inverse")

        def symmetric(*at: te.Value) -> te.Value:
            return te.round_away(x[at] * broadcast_read(inverse, at)).astype(INT32).astype(INT8)

        return te.compute(x.shape, symmetric, name="steps"), te.compute(peak.shape, lambda *at: peak[at] / 127, "scale")
    least = reduce_over(te.min, lambda at: te.minimum(x[at], 0), x.shape, axes, "least")
    most = reduce_over(te.max, lambda at: te.maximum(x[at], 0), x.shape, axes, "most")

    def exact_scale(at: Sequence[te.Value]) -> te.Value:
        width = most[at].astype(FLOAT64) - least[at].astype(FLOAT64)
        return te.if_then_else(width > 0, width / 255, 1)

    scale = te.compute(least.shape, lambda *at: exact_scale(at).astype(FLOAT32), name="scale")
    zero = te.compute(
        least.shape, lambda *at: te.round_away(-128 - least[at] / exact_scale(at)).astype(FLOAT32), "zero"
    )

    def centred(*at: te.Value) -> te.Value:
        offset = broadcast_read(zero, at)
        stored = te.round_away(x[at] * (1 / broadcast_read(scale, at))) + offset
        return (te.clip(stored, -128, 127) - offset).astype(INT32).astype(INT16)

    return te.compute(x.shape, centred, name="steps"), scale
