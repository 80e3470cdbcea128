"""Types that a core has no arithmetic for. Inside a model they are computed in a wider one.

At a port, an element of a float type is its bits, and one of an integer type is its value in a byte.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto, helper

from edgec.graph.builder import Form, GraphBuilder
from edgec.importers.onnx.call import Call
from edgec.importers.onnx.tensors import computed_type, element_type
from edgec.ir.dtypes import FLOAT32, INT32, UINT8, UINT16, UINT32, DType
from edgec.ir.packed import PACKED_TYPES, field_limits
from edgec.ops.elementwise import BitCast
from edgec.ops.movement import Reshape
from edgec.ops.operator import Value
from edgec.ops.quantized.table import LookupTable

_FLOAT4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)


def narrow_name(code: int) -> str | None:
    name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else ""
    return {"bfloat16": name, "float4e2m1": "float4_e2m1fn"}.get(name, name if name in PACKED_TYPES else None)


def port_type(code: int) -> DType:
    if not (name := narrow_name(code)):
        return element_type(code)
    return PACKED_TYPES[name][0] if name in PACKED_TYPES else UINT16 if name == "bfloat16" else UINT8


def limits_of(name: str) -> tuple[int, int]:
    return field_limits(*PACKED_TYPES[name])


def decoded(out: GraphBuilder, x: Value, code: int) -> Value:
    """What a model computes with, for an input of the type with this code."""
    match narrow_name(code):
        case "bfloat16":
            return out.emit(BitCast(), out.apply("shift_left", out.cast(x, UINT32), 16), like=Form(FLOAT32))
        case "float4_e2m1fn":
            return out.emit(LookupTable(np.tile([*_FLOAT4, *-_FLOAT4], 16)), x, like=Form(FLOAT32))
    return out.cast(x, computed_type(x.dtype))


def encoded(out: GraphBuilder, x: Value, code: int) -> Value:
    """Floats round to the nearest, with ties to even. Integers wrap, and a float that no integer holds gives 0."""
    name = narrow_name(code)
    if name is None:
        return out.cast(x, element_type(code))
    if name in PACKED_TYPES:
        held, bits = PACKED_TYPES[name]
        whole = out.cast(x, INT32)
        low = out.apply("shift_right", out.apply("shift_left", out.cast(whole, held), 8 - bits), 8 - bits)
        return out.apply("where", out.apply("equal", whole, out.cast(low, INT32)), low, 0) if x.dtype.is_float else low
    word = out.emit(BitCast(), x := out.cast(x, FLOAT32), like=Form(UINT32))
    if name == "bfloat16":
        half = out.apply("add", out.apply("and", out.apply("shift_right", word, 16), 1), 0x7FFF)
        high = out.apply("shift_right", out.apply("add", word, half), 16)
        return out.apply("where", out.apply("is_nan", x), 0x7FC0, high, dtype=UINT16)
    magnitude, total = out.apply("abs", x), out.apply("and", out.apply("shift_right", word, 28), 8, dtype=UINT8)
    for below, middle in enumerate(((_FLOAT4[:-1] + _FLOAT4[1:]) / 2).tolist()):
        total = out.apply(
            "add", total, out.apply("less_equal" if below % 2 else "less", middle, magnitude, dtype=UINT8)
        )
    return out.apply("where", out.apply("is_nan", x), 8, total)


def converted(node: Call, x: Value, code: int) -> Value:
    """The values that the type holds, in the type that it is computed in."""
    if code == code_of(node, x):
        return x
    y = decoded(node, encoded(node, x, code), code)
    y = node.emit(Reshape(), x) if y is x else y  # a value of its own, for the type that it now has
    node.draft.narrow[y] = code
    return y


def pass_on_type(node: Call, results: Sequence[Value]) -> None:
    """What is computed from floats of one narrow type has that type."""
    codes = {node.draft.narrow.get(x) for x in node.inputs if x and x.dtype == FLOAT32 and x.data is None}
    if codes in ({TensorProto.FLOAT16}, {TensorProto.BFLOAT16}):
        for y in results:
            if y.dtype == FLOAT32 and y.data is None:
                node.draft.narrow.setdefault(y, max(filter(None, codes)))


def code_of(node: Call, x: Value) -> int:
    """Of the type that the file means for a value."""
    name = f"{x.dtype.kind}{x.bits}" if x.bits else x.dtype
    return node.draft.narrow.get(x) or int(helper.np_dtype_to_tensor_dtype(np.dtype(name)))
