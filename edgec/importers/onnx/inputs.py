"""Settles the shape of each input from the file and from `--shape`."""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from onnx import GraphProto, TensorProto, ValueInfoProto

from edgec.errors import ModelError, UsageError
from edgec.importers.onnx.narrow import port_type
from edgec.importers.onnx.tensors import text
from edgec.importers.ports import OpenShapes, Ports
from edgec.importers.settings import Extent
from edgec.ir.dtypes import DType
from edgec.ops.operator import Value
from edgec.ops.shapes import Unsupported, check_tensor

Dimensions = list[int | str]  # an open dimension is its name, or "" when it has none


def model_inputs(declared: Sequence[ValueInfoProto], ports: Ports) -> list[Value]:
    """An open dimension takes its size from `--shape`, or from a dimension of the same name there; a batch is 1."""
    dtypes = {text(info.name): _input_type(info) for info in declared}
    dimensions = {text(info.name): _dimensions(info) for info in declared}
    sizes: dict[str, int] = {}
    for name, given in ports.shapes.items():
        dimensions[name] = _bind(name, dimensions[name], given, sizes, ports)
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
        shape: Any = tuple(settled)
        check_tensor(name, shape, dtypes[name])
        values.append(Value(name, shape, dtypes[name]))
    if still_open:
        raise OpenShapes(_ask_for_shapes(still_open))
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


def _bind(
    name: str, known: Dimensions | None, shape: Sequence[Extent], sizes: dict[str, int], ports: Ports
) -> Dimensions:
    known = [""] * len(shape) if known is None else known
    pairs = list(zip(known, shape, strict=False))
    if len(known) != len(shape) or any(isinstance(size, int) and size != given for size, given in pairs):
        raise UsageError(
            f"--shape gives {_spell(shape)} for input {name!r}, which the model declares as {_spell(known)}. "
            "Give every dimension, and change only the open ones."
        )
    settled = [ports.size(name, axis, str(size), given) for axis, (size, given) in enumerate(pairs)]
    for size, given in zip(known, settled, strict=True):
        if size and isinstance(size, str):
            sizes.setdefault(size, given)
    return settled


def _batch_axes(known: Dimensions) -> list[int]:
    named = [axis for axis, size in enumerate(known) if isinstance(size, str) and "batch" in size.lower()]
    return named or ([0] if isinstance(known[0], str) else [])


def _spell(known: Sequence[Extent | str]) -> str:
    return (
        "x".join("..".join(map(str, size)) if isinstance(size, tuple) else str(size) or "?" for size in known)
        or "a scalar"
    )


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
    cure = f"give {' '.join(options)}, with a number or a range such as 1..64 for each open size"
    return f"{'; '.join(problems)}. Memory is planned at compile time: {cure}."


def describe(error: OpenShapes, graph: GraphProto) -> None:
    """Adds what can be told of a model without its sizes."""
    stored = {tensor.name for tensor in graph.initializer}
    inputs = [info for info in graph.input if info.name not in stored]
    error.ports = [
        (role, text(info.name), _type_name(info), "?" if (known := _dimensions(info)) is None else _spell(known))
        for role, infos in (("input", inputs), ("output", graph.output))
        for info in infos
    ]
    error.counts = Counter(_kinds(graph))
    feeds = {text(y.name): text(x.name) for x in inputs for y in graph.output if _continues(text(y.name), text(x.name))}
    options, named = [], set[int | str]()
    for info in inputs:
        name, known = text(info.name), _dimensions(info) or []
        sizes = [1 if axis in _batch_axes(known) else size for axis, size in enumerate(known)]
        if any(isinstance(size, str) and (not size or size not in named) for size in sizes):
            words = [re.sub(r"\W+", "_", str(size)).upper() or "N" for size in sizes]
            shape = "x".join(x if x.isdigit() else f"{int(name not in feeds.values())}..{x}" for x in words)
            options.append(f"--shape {shlex.quote(f'{name}={shape}')}")
        elif not sizes and _type_name(info) != "float":
            options.append(f"--value {shlex.quote(name)}=N")
        named.update(sizes)
    options += [f"--state {shlex.quote(f'{y}={x}')}" for y, x in feeds.items()]
    rest = [text(info.name) for info in graph.output if text(info.name) not in feeds]
    error.options = [*options, *[f"--keep {shlex.quote(name)}" for name in rest[:1] if len(rest) > 1]]


def _type_name(info: ValueInfoProto) -> str:
    code = info.type.tensor_type.elem_type
    return str(TensorProto.DataType.Name(code)).lower() if code in TensorProto.DataType.values() else "?"


def _kinds(graph: GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield text(node.op_type)
        yield from (kind for attribute in node.attribute for kind in _kinds(attribute.g))


def _continues(output: str, given: str) -> bool:
    """Whether the names are those that exporters give the two ends of a state."""
    ends = r"past_key_values|present|past|next|new|prev|output|input|out|in(?![a-z])|N$|[\W_]"
    first, second = (re.sub(ends, "", name) for name in (output, given))
    return bool(first) and first == second
