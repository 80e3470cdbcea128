"""The parts of a transformer that every format builds in the same way."""

from __future__ import annotations

from typing import NamedTuple

from edgec.graph.builder import GraphBuilder
from edgec.ops.attention import MaskedSoftmax
from edgec.ops.matmul import MatMul
from edgec.ops.operator import Value
from edgec.ops.shapes import require


class Rotation(NamedTuple):
    """Turns pairs among the first elements of a last axis: neighbours if `interleaved`, or else the two halves."""

    own: Value  # the factor of each element, and that of its partner
    partner: Value
    interleaved: bool

    @staticmethod
    def of(builder: GraphBuilder, cos: Value, sin: Value, interleaved: bool) -> Rotation:
        """`cos` and `sin` have an element for each pair, and broadcast against the other axes."""
        require(cos.shape == sin.shape, "its cosines and sines differ in shape")
        own, partner = (
            builder.apply(
                "mul",
                builder.unsqueeze(table, [-1 if interleaved else -2]),
                builder.literal(signs if interleaved else [[sign] for sign in signs], table.dtype),
            )
            for table, signs in ((cos, [1, 1]), (sin, [-1, 1]))
        )
        return Rotation(own, partner, interleaved)

    def turn(self, builder: GraphBuilder, x: Value) -> Value:
        count, last = self.own.shape[-2] * self.own.shape[-1], len(x.shape) - 1
        require(0 < count <= x.shape[-1], "its angles do not suit the size of a head")
        turned, rest = builder.split(x, last, [count, x.shape[-1] - count])
        paired = builder.reshape(turned, (*x.shape[:-1], *self.own.shape[-2:]))
        swapped = builder.slice(paired, {last + self.interleaved: slice(None, None, -1)})
        result = builder.apply(
            "add", builder.apply("mul", paired, self.own), builder.apply("mul", swapped, self.partner)
        )
        return builder.concat([builder.reshape(result, turned.shape), rest], -1)


class Attention(NamedTuple):
    scale: float
    first: int | None = None  # see `MaskedSoftmax`
    window: int = 0
    softcap: float = 0

    def of(self, builder: GraphBuilder, q: Value, k: Value, v: Value, bias: Value | None = None) -> Value:
        """Gives [batch, S, heads * D] for q[batch, S, heads, D], and k and v as [batch, groups, T, D] of any floats.

        The bias broadcasts to [batch, heads, S, T].
        """
        (batch, queries, heads, depth), groups = q.shape, k.shape[1]
        require(groups and heads % groups == 0, f"its {heads} heads do not divide into {groups} groups")
        require(k.shape[:3] == v.shape[:3] and k.shape[0] == batch, "its keys and values do not suit its queries")
        each, biases = heads // groups, []
        if bias:
            require(len(bias.shape) <= 4, "its mask has more than four axes")
            outer, own, *last = (1,) * (4 - len(bias.shape)) + bias.shape
            require(own in (1, heads), "its mask does not suit its heads")
            split = builder.reshape(bias, (outer, *((groups, each) if own > 1 else (1, 1)), *last))
            biases.append(builder.move_axis(split, 2, 3))
        # All the queries that meet one key are the rows of one product.
        q = builder.apply(
            "mul", builder.reshape(q, (batch, queries, groups, each * depth)), self.scale / (self.softcap or 1)
        )
        rows = builder.reshape(builder.move_axis(q, 1, 2), (batch, groups, queries * each, depth))
        scores = builder.emit(MatMul(transpose_b=True), rows, k)
        scores = builder.apply("mul", builder.apply("tanh", scores), self.softcap) if self.softcap else scores
        shares = builder.emit(MaskedSoftmax(each, self.first, self.window), scores, *biases)
        mixed = builder.reshape(builder.emit(MatMul(), shares, v), (batch, groups, queries, each * v.shape[3]))
        return builder.reshape(builder.move_axis(mixed, 1, 2), (batch, queries, heads * v.shape[3]))
