"""Holds a node to its operator's schema, so that translations can rely on the counts and types of its inputs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

from onnx import defs

from edgec.importers.onnx.refusals import Invalid, Unsupported, require
from edgec.importers.onnx.tensors import computed_type
from edgec.ir.dtypes import FLOAT16, FLOAT32, FLOAT64
from edgec.ops.operator import Value

OLDEST_OPSET = 7
NEWEST_OPSET = 29  # the last whose changes to the supported operators have been gone through

_SPELLINGS = {"tensor(float)": FLOAT32, "tensor(double)": FLOAT64, "tensor(float16)": computed_type(FLOAT16)}


@dataclass(frozen=True)
class _Formal:
    name: str
    variable: str  # inputs with the same one have the same type
    dtypes: frozenset[str]
    optional: bool


@dataclass(frozen=True)
class _Signature:
    since: int
    inputs: tuple[_Formal, ...]
    most_inputs: int
    attributes: frozenset[str]


@lru_cache(maxsize=1024)
def _signature(kind: str, opset: int) -> _Signature:
    try:
        schema = defs.get_schema(kind, min(opset, defs.onnx_opset_version()), "")
    except defs.SchemaError:
        raise Unsupported(f"the installed onnx package knows no such operator in opset {opset}") from None
    inputs = tuple(
        _Formal(
            formal.name,
            formal.type_str,
            frozenset(_SPELLINGS.get(each, each[len("tensor(") : -1]) for each in formal.types),
            formal.option == defs.OpSchema.FormalParameterOption.Optional,
        )
        for formal in schema.inputs
    )
    return _Signature(schema.since_version, inputs, schema.max_input, frozenset(schema.attributes))


def check_signature(kind: str, opset: int, inputs: Sequence[Value | None], attributes: Collection[str]) -> None:
    signature = _signature(kind, opset)
    if signature.since > NEWEST_OPSET or opset > max(NEWEST_OPSET, defs.onnx_opset_version()):
        raise Unsupported(f"opset {opset} is newer than edgec knows; export with opset {NEWEST_OPSET} or lower")
    if unknown := [name for name in attributes if name not in signature.attributes and not name.startswith("__")]:
        raise Unsupported(f"the attribute {unknown[0]!r} is not one of opset {opset}")
    require(
        len(inputs) <= signature.most_inputs, f"it has {len(inputs)} inputs, and takes {signature.most_inputs} at most"
    )
    bound: dict[str, str] = {}
    for position in range(max(len(inputs), len(signature.inputs))):
        formal = signature.inputs[min(position, len(signature.inputs) - 1)]
        value = inputs[position] if position < len(inputs) else None
        if value is None:
            require(formal.optional, f"its input {formal.name} is missing")
        elif value.dtype not in formal.dtypes:
            raise Invalid(f"its input {formal.name} cannot be {value.dtype} in opset {opset}")
        elif bound.setdefault(formal.variable, value.dtype) != value.dtype:
            raise Invalid(f"its inputs mix {bound[formal.variable]} and {value.dtype}")
