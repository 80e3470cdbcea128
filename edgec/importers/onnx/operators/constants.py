"""Operators whose results are always known at compile time."""

from __future__ import annotations

import numpy as np

from edgec.importers.onnx.call import Call
from edgec.importers.onnx.table import translates
from edgec.importers.onnx.tensors import computed_type, element_type
from edgec.ir.dtypes import FLOAT32, INT64
from edgec.ops.operator import Value
from edgec.ops.shapes import Unsupported, require


@translates("Constant", note="No strings.")
def constant(node: Call) -> Value:
    require(len(node.attributes) == 1, "it must have exactly one value")
    (name,) = node.attributes
    if "string" in name:
        raise Unsupported("the type string is not supported")
    if name.endswith("value"):
        return node.literal(node.attribute(name, np.ndarray))
    kind, dtype = (int, INT64) if "int" in name else (float, FLOAT32)
    return node.literal(node.several(name, kind) if name.endswith("s") else node.attribute(name, kind), dtype)


@translates("ConstantOfShape", note="Constant shape.")
def constant_of_shape(node: Call) -> Value:
    element = node.attribute("value", np.ndarray, np.zeros(1, np.float32))
    require(element.size == 1, "its value must be one number")
    return node.filled(node.listed(0, "shape") or (), element.reshape(()), element.dtype.name)


@translates("Shape")
def shape(node: Call) -> Value:
    sizes = node.sizes(node.input(0).shape, INT64)
    if length := node.draft.lengths.get(node.input(0)):
        is_open = node.literal(np.arange(sizes.size) == length.axis)
        sizes = node.apply("where", is_open, node.cast(length.count, INT64), sizes)
    return node.slice(sizes, {0: slice(node.integer("start", 0), node.integer("end", sizes.size))})


@translates("Size")
def size(node: Call) -> Value:
    return node.reduce("prod", shape(node), [0], keep=False)


@translates("Range", note="Constant inputs.")
def arange(node: Call) -> Value:
    start, limit, delta = (node.scalar(position, role) for position, role in enumerate(("start", "limit", "delta")))
    return node.range(start, limit, delta, node.input(0).dtype)


@translates("EyeLike")
def eye(node: Call) -> Value:
    x, code = node.input(0, [2]), node.integer("dtype", 0)
    offsets = node.apply("sub", node.indices(x.shape, 1, INT64), node.indices(x.shape, 0, INT64))
    return node.cast(
        node.apply("equal", offsets, node.integer("k", 0)), computed_type(element_type(code)) if code else x.dtype
    )


@translates("OptionalHasElement", "OptionalGetElement", note="Of a plain tensor, or of nothing.")
def optional(node: Call) -> Value:
    return node.literal(node.optional(0) is not None) if "Has" in node.label else node.input(0)
