"""Einsum, as sums and matrix products of two operands at a time."""

from __future__ import annotations

import math
import re

from edgec.graph.builder import Form
from edgec.importers.onnx.call import Call
from edgec.importers.onnx.table import translates
from edgec.ops.matmul import MatMul
from edgec.ops.operator import Value
from edgec.ops.shapes import Span, broadcast, require

_Term = tuple[Value, list[str]]  # a tensor, and a distinct label for each of its axes


@translates("Einsum")
def einsum(node: Call) -> Value:
    left, arrow, right = node.attribute("equation", str).replace(" ", "").partition("->")
    operands, spelled = node.all_inputs(), left.split(",")
    is_valid = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", each) for each in (*spelled, right))
    require(is_valid and len(spelled) == len(operands), "its equation does not suit its inputs")
    labels = [
        _labels(each, len(x.shape) - len(each.replace(".", ""))) for each, x in zip(spelled, operands, strict=True)
    ]
    sizes: dict[str, int] = {}
    for x, own in zip(operands, labels, strict=True):
        require(len(own) == len(x.shape), f"its equation does not suit a tensor of rank {len(x.shape)}")
        for label, size in zip(own, x.shape, strict=True):
            (sizes[label],) = broadcast([sizes.get(label, 1)], [size])
    lone = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    result = _labels(right if arrow else lone, sum(label.isdigit() for label in sizes))
    require(len(set(result)) == len(result) and set(result) <= set(sizes), "its output has labels that it cannot have")
    first, *terms = (_distinct(node, x, own) for x, own in zip(operands, labels, strict=True))
    while terms:
        second = terms.pop(0)
        first = _product(node, first, second, {*result, *(label for _, own in terms for label in own)})
    x, own = _summed(node, first, set(result))
    return node.reshape(_arranged(node, (x, own), [n for n in result if n in own]), [sizes[n] for n in result])


def _labels(spelled: str, broadcast_axes: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end."""
    before, ellipsis, after = spelled.partition("...")
    return [*before, *map(str, range(broadcast_axes if ellipsis else 0, 0, -1)), *after]


def _distinct(node: Call, x: Value, labels: list[str]) -> _Term:
    """Without the axes of extent 1, which broadcast, and with the diagonal of those that share a label."""
    x, labels = node.squeeze(x), [label for label, size in zip(labels, x.shape, strict=True) if size != 1]
    while repeated := [axis for axis, label in enumerate(labels) if label in labels[:axis]]:
        axis = labels.index(labels.pop(repeated[0]))
        x, size = node.move_axis(x, repeated[0], axis + 1), x.shape[axis]
        x = node.slice(
            node.reshape(x, (*x.shape[:axis], size * size, *x.shape[axis + 2 :])), {axis: Span(0, size, size + 1)}
        )
    return x, labels


def _summed(node: Call, term: _Term, kept: set[str]) -> _Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return node.reduce("sum", x, axes, keep=False), [label for label in labels if label in kept]


def _arranged(node: Call, term: _Term, order: list[str]) -> Value:
    return node.transpose(term[0], [term[1].index(label) for label in order])


def _product(node: Call, a: _Term, b: _Term, kept: set[str]) -> _Term:
    a, b = _summed(node, a, kept | set(b[1])), _summed(node, b, kept | set(a[1]))
    sizes = dict(zip(a[1] + b[1], a[0].shape + b[0].shape, strict=True))
    batch, depth = ([n for n in a[1] if n in b[1] and (n in kept) == is_kept] for is_kept in (True, False))
    rows, columns = [n for n in a[1] if n not in b[1]], [n for n in b[1] if n not in a[1]]

    def matrices(term: _Term, down: list[str], across: list[str]) -> Value:
        shape = [*(sizes[n] for n in batch), *(math.prod(sizes[n] for n in side) for side in (down, across))]
        return node.reshape(_arranged(node, term, batch + down + across), shape)

    left, flips = matrices(a, rows, depth), bool(depth) and b[1][-1] in depth
    right = matrices(b, columns, depth) if flips else matrices(b, depth, columns)
    if not depth:
        y = node.apply("mul", left, right)
    else:
        y = node.emit(MatMul(transpose_b=flips), *(node.reshape(x, x.shape, Form(x.dtype)) for x in (left, right)))
    return node.reshape(y, [sizes[n] for n in batch + rows + columns]), batch + rows + columns
