"""Settles the shape of each input from the file and from `--shape`."""

from __future__ import annotations

import difflib
import shlex
from collections.abc import Mapping, Sequence

from onnx import ValueInfoProto

from edgec.errors import ModelError, UsageError
from edgec.importers.onnx.narrow import port_type
from edgec.importers.onnx.tensors import text
from edgec.ir.dtypes import DType
from edgec.ops.operator import Value
from edgec.ops.shapes import Unsupported, check_tensor

Dimensions = list[int | str]  # an open dimension is its name, or "" when it has none


def model_inputs(declared: Sequence[ValueInfoProto], shapes: Mapping[str, Sequence[int]]) -> list[Value]:
    """An open dimension takes its size from `shapes`, or from a dimension of the same name there; a batch is 1."""
    dtypes = {text(info.name): _input_type(info) for info in declared}
    dimensions = {text(info.name): _dimensions(info) for info in declared}
    sizes: dict[str, int] = {}
    for name, shape in shapes.items():
        if name not in dimensions:
            close = difflib.get_close_matches(name, dimensions, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Its inputs are {', '.join(map(repr, dimensions))}."
            raise UsageError(f"--shape names {name!r}, which is not an input of the model. {hint}")
        _bind(name, dimensions[name], shape, sizes)
        dimensions[name] = list(shape)
    for ranked in filter(None, dimensions.values()):
        for axis in _batch_axes(ranked):
            symbol = str(ranked[axis])
            ranked[axis] = sizes.setdefault(symbol, 1) if symbol else 1
    values, still_open = [], {}
    for name, known in dimensions.items():
        settled = (
            None if known is None else [sizes.get(size, size) if isinstance(size, str) else size for size in known]
        )
        if settled is None or any(isinstance(size, str) for size in settled):
            still_open[name] = settled
            continue
        shape = tuple(map(int, settled))
        check_tensor(name, shape, dtypes[name])
        values.append(Value(name, shape, dtypes[name]))
    if still_open:
        raise ModelError(_ask_for_shapes(still_open))
    return values


def _input_type(info: ValueInfoProto) -> DType:
    cure = "Export the model with tensors of numbers as its inputs."
    if not info.type.HasField("tensor_type"):
        raise ModelError(f"input {text(info.name)!r} is not a plain tensor. {cure}")
    try:
        return port_type(info.type.tensor_type.elem_type)
    except Unsupported as refusal:
        raise ModelError(f"input {text(info.name)!r}: {refusal}. {cure}") from None


def _dimensions(info: ValueInfoProto) -> Dimensions | None:
    """None if even the rank is open. Exporters also write an open size as -1, 0 or "?"."""
    if not info.type.tensor_type.HasField("shape"):
        return None
    return [d.dim_value if d.dim_value > 0 else text(d.dim_param).strip("?") for d in info.type.tensor_type.shape.dim]


def _bind(name: str, known: Dimensions | None, shape: Sequence[int], sizes: dict[str, int]) -> None:
    if known is None:
        return
    pairs = list(zip(known, shape, strict=False))
    if len(known) != len(shape) or any(isinstance(size, int) and size != given for size, given in pairs):
        raise UsageError(
            f"--shape gives {_spell(shape)} for input {name!r}, which the model declares as {_spell(known)}. "
            "Give every dimension, and change only the open ones."
        )
    for size, given in pairs:
        if size and isinstance(size, str):
            sizes.setdefault(size, given)


def _batch_axes(known: Dimensions) -> list[int]:
    named = [axis for axis, size in enumerate(known) if isinstance(size, str) and "batch" in size.lower()]
    return named or ([0] if isinstance(known[0], str) else [])


def _spell(known: Sequence[int | str]) -> str:
    return "x".join(str(size) or "?" for size in known) or "a scalar"


def _ask_for_shapes(still_open: Mapping[str, Dimensions | None]) -> str:
    problems, options = [], []
    for name, known in still_open.items():
        if known is None:
            problems.append(f"input {name!r} has no declared shape")
            template = "D0xD1x..."
        else:
            missing = [
                repr(size) if size else f"number {axis}" for axis, size in enumerate(known) if isinstance(size, str)
            ]
            problems.append(f"input {name!r} leaves dimension{'s' * (len(missing) > 1)} {' and '.join(missing)} open")
            template = "x".join(str(size).upper() or f"D{axis}" for axis, size in enumerate(known))
        options.append(f"--shape {shlex.quote(f'{name}={template}')}")
    cure = f"give {' '.join(options)}, with a number for each open size"
    return f"{'; '.join(problems)}. Shapes are fixed at compile time: {cure}."
