"""The parts of a transformer that every format builds in the same way."""

from __future__ import annotations

from edgec.graph.builder import GraphBuilder
from edgec.ops.attention import Attention
from edgec.ops.operator import Value
from edgec.ops.shapes import require


def rotate(builder: GraphBuilder, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """Turns pairs among the first elements of the last axis: neighbours if `interleaved`, or else the two halves.

    `cos` and `sin` have an element for each pair, and broadcast against the other axes.
    """
    pairs, axis = cos.shape[-1], -1 if interleaved else -2
    require(0 < 2 * pairs <= x.shape[-1] and cos.shape == sin.shape, "its angles do not suit the size of a head")
    turned, rest = builder.split(x, len(x.shape) - 1, [2 * pairs, x.shape[-1] - 2 * pairs])
    paired = builder.reshape(turned, (*x.shape[:-1], *((pairs, 2) if interleaved else (2, pairs))))
    swapped = builder.slice(paired, {len(paired.shape) + axis: slice(None, None, -1)})
    signs = builder.literal([-1, 1] if interleaved else [[-1], [1]], x.dtype)
    cos, sin = (
        builder.apply("mul", builder.unsqueeze(a, [axis]), b)
        for a, b in ((cos, builder.apply("abs", signs)), (sin, signs))
    )
    result = builder.apply("add", builder.apply("mul", paired, cos), builder.apply("mul", swapped, sin))
    return builder.concat([builder.reshape(result, turned.shape), rest], -1)


def attend(
    builder: GraphBuilder, operator: Attention, q: Value, k: Value, v: Value, bias: Value | None = None
) -> Value:
    """Takes q[batch, S, heads, D], and a bias that broadcasts to [batch, heads, S, T]. Gives [batch, S, heads * D]."""
    (batch, queries, heads, depth), groups = q.shape, k.shape[1]
    require(groups and heads % groups == 0, f"its {heads} heads do not divide into {groups} groups")
    biases = []
    if bias:
        require(len(bias.shape) <= 4, "its mask has more than four axes")
        outer, own, *last = (1,) * (4 - len(bias.shape)) + bias.shape
        require(own in (1, heads), "its mask does not suit its heads")
        split = builder.reshape(bias, (outer, *((groups, heads // groups) if own > 1 else (1, 1)), *last))
        biases.append(builder.move_axis(split, 2, 3))
    y = builder.emit(operator, builder.reshape(q, (batch, queries, groups, heads // groups, depth)), k, v, *biases)
    return builder.reshape(y, (batch, queries, heads * v.shape[-1]))
