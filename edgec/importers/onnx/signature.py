"""Holds a node to its operator's schema, so that translations can rely on the counts and types of its inputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import FunctionProto, NodeProto, TypeProto, defs, helper, shape_inference

from edgec.ir.dtypes import FLOAT32, FLOAT64
from edgec.ops.operator import Value
from edgec.ops.shapes import Invalid, Unsupported, require

OLDEST_OPSET = 7
NEWEST_OPSET = 29  # the last whose changes to the supported operators have been gone through

_SPELLINGS = {
    "tensor(float)": FLOAT32,
    "tensor(double)": FLOAT64,
}
_SPELLINGS |= dict.fromkeys(["tensor(float16)", "tensor(bfloat16)", "tensor(float4e2m1)"], FLOAT32)


@lru_cache(maxsize=1024)
def _schema(kind: str, opset: int) -> tuple[defs.OpSchema, list[set[str]]]:
    """With the types that each input may have."""
    try:
        schema = defs.get_schema(kind, min(opset, defs.onnx_opset_version()), "")
    except defs.SchemaError:
        raise Unsupported(f"the installed onnx package knows no such operator in opset {opset}") from None
    if schema.since_version > NEWEST_OPSET or opset > max(NEWEST_OPSET, defs.onnx_opset_version()):
        raise Unsupported(f"opset {opset} is newer than edgec knows; export with opset {NEWEST_OPSET} or lower")
    return schema, [{_SPELLINGS.get(t, t[len("tensor(") : -1]) for t in formal.types} for formal in schema.inputs]


@lru_cache(maxsize=1024)
def composite_schema(kind: str, opset: int) -> defs.OpSchema | None:
    """The operator's schema, if the standard defines it as a function of other operators."""
    domain, _, name = kind.rpartition(".")
    try:
        schema = defs.get_schema(name, min(opset, defs.onnx_opset_version()), domain)
    except (defs.SchemaError, TypeError):  # the second for a name that is not UTF-8
        return None
    is_composite = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    return schema if is_composite and name not in ("Bernoulli", "SequenceMap") else None


def standard_function(node: NodeProto, schema: Any, opset: int, inputs: Sequence[Value | None]) -> FunctionProto:
    """That function, for these attributes and types."""
    plain, fitted = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    version = max((each for each in (*plain, *fitted) if each <= opset), default=min(*plain, *fitted, NEWEST_OPSET))
    types = [
        helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)), x.shape) if x else TypeProto()
        for x in inputs
    ]
    try:
        if version in fitted:
            context = node.SerializeToString(), [each.SerializeToString() for each in types]
            content = schema.get_context_dependent_function_with_opset_version(version, *context)
        else:
            content = schema.get_function_with_opset_version(version)
    except (RuntimeError, ValueError, IndexError, shape_inference.InferenceError) as error:
        raise Invalid(str(error).rstrip(".")) from None
    function: FunctionProto = FunctionProto.FromString(content)
    require(function.node, "its attributes do not suit its inputs")
    function.attribute_proto.extend(
        each.default_value for each in schema.attributes.values() if each.default_value.name
    )
    return function


def check_signature(kind: str, opset: int, inputs: Sequence[Value | None], attributes: Collection[str]) -> None:
    schema, types = _schema(kind, opset)
    if unknown := [name for name in attributes if name not in schema.attributes and not name.startswith("__")]:
        raise Unsupported(f"the attribute {unknown[0]!r} is not one of opset {opset}")
    require(len(inputs) <= schema.max_input, f"it has {len(inputs)} inputs, and takes {schema.max_input} at most")
    formals, bound = list(zip(schema.inputs, types, strict=True)), dict[str, str]()
    for position, value in enumerate([*inputs, *[None] * (len(formals) - len(inputs))]):
        formal, dtypes = formals[min(position, len(formals) - 1)]
        if value is None:
            require(formal.option == formal.option.Optional, f"its input {formal.name} is missing")
        elif value.dtype not in dtypes:
            raise Invalid(f"its input {formal.name} cannot be {value.dtype} in opset {opset}")
        elif bound.setdefault(formal.type_str, value.dtype) != value.dtype:
            raise Invalid(f"its inputs mix {bound[formal.type_str]} and {value.dtype}")
