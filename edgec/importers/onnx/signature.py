"""Holds a node to its operator's schema, so that translations can rely on the counts and types of its inputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache

from onnx import defs

from edgec.importers.onnx.tensors import computed_type
from edgec.ir.dtypes import FLOAT16, FLOAT32, FLOAT64
from edgec.ops.operator import Value
from edgec.ops.shapes import Invalid, Unsupported, require

OLDEST_OPSET = 7
NEWEST_OPSET = 29  # the last whose changes to the supported operators have been gone through

_SPELLINGS = {"tensor(float)": FLOAT32, "tensor(double)": FLOAT64, "tensor(float16)": computed_type(FLOAT16)}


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
