"""Reads a TFLite file into plain records, so that nothing later can trip over a bad offset."""

from __future__ import annotations

import inspect
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers, number_types
from numpy.typing import NDArray

from edgec.errors import ModelError
from edgec.importers.limits import MAX_NODES, check_node_count
from edgec.ir.dtypes import FLOAT32, INT32, INT64, UINT8, DType

_MOST_NAME_BYTES = 1024
_MOST_ENTRIES = 64 * MAX_NODES  # tensors and operands of a whole file; tables may be shared, so its size is no bound
_MOST_CUSTOM_OPTION_BYTES = 1 << 16


def damaged(detail: str) -> ModelError:
    return ModelError(f"the TFLite model is damaged: {detail}. Export or download it again.")


@dataclass(frozen=True, eq=False)
class Sparsity:
    order: tuple[int, ...]  # in which the axes are walked; those beyond the tensor's own lie inside a block
    blocked: tuple[int, ...]  # the axis that each axis of a block belongs to
    levels: tuple[int | tuple[NDArray[Any], NDArray[Any]], ...]  # a dense size, or the segments and their indices


@dataclass(frozen=True, eq=False)
class TensorRecord:
    name: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # the shape, with -1 where it is open
    dtype: str  # the schema's name, in lower case
    content: memoryview | None = field(repr=False)
    scales: NDArray[Any]
    zero_points: NDArray[Any]
    quantized_axis: int
    is_variable: bool
    is_complex: bool  # its shape then ends in an axis for the two parts, and its type is theirs
    sparsity: Sparsity | None


@dataclass(frozen=True, eq=False)
class OperatorRecord:
    label: str  # a builtin's name, or a custom operator's code
    is_builtin: bool
    inputs: tuple[int, ...]  # -1 for one that is left out
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: Mapping[str, Any]  # by the schema's names, such as StrideW
    custom_options: bytes


@dataclass(frozen=True, eq=False)
class SubgraphRecord:
    tensors: tuple[TensorRecord, ...]
    operators: tuple[OperatorRecord, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    aliases: Mapping[str, int]  # the inputs' names in the file's signatures
    signatures: tuple[str, ...]  # the keys of those that run this graph


def read_subgraphs(content: bytes) -> list[SubgraphRecord]:
    try:
        subgraphs = _Reader(content).subgraphs()
    except (struct.error, TypeError, ValueError, IndexError, OverflowError):
        raise damaged("it is cut off, or an offset points outside the file") from None
    if not subgraphs:
        raise damaged("it holds no graph")
    return subgraphs


def custom_attributes(operator: OperatorRecord) -> Mapping[str, Any]:
    """A builtin's options, or a custom operator's FlexBuffer map, or else its bytes."""
    if operator.is_builtin or not operator.custom_options:
        return operator.options
    try:
        if len(operator.custom_options) <= _MOST_CUSTOM_OPTION_BYTES:
            root = flexbuffers.GetRoot(operator.custom_options)
            if root.IsMap:
                return dict(root.Value)
    except (struct.error, TypeError, ValueError, LookupError, RecursionError, OverflowError, AssertionError):
        pass  # the format of these bytes is the operator's own affair
    return {"custom_options": operator.custom_options}


@cache
def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if isinstance(code, int) and name[0] != "_"}


@cache
def _fields(table: type) -> list[str]:
    """The accessors that give a whole field."""
    functions = [(name, each) for name, each in vars(table).items() if inspect.isfunction(each)]
    whole = [name for name, each in functions if each.__code__.co_argcount == 1]
    return [name for name in whole if not name.endswith(("Length", "IsNone"))]


def _text(raw: bytes | None) -> str:
    return (raw or b"")[:_MOST_NAME_BYTES].decode(errors="replace")


def _array(vector: Any, dtype: DType) -> NDArray[Any]:
    """The accessors give 0 for a vector that is left out."""
    return vector if isinstance(vector, np.ndarray) else np.zeros(0, dtype)


class _Reader:
    def __init__(self, content: bytes) -> None:
        self.content = memoryview(content)
        self.model = tflite.Model.GetRootAs(content, 0)
        self.entries = 0
        self.codes = [self._code(self.model.OperatorCodes(n)) for n in self._range(self.model.OperatorCodesLength())]

    def _range(self, count: int) -> range:
        if count > len(self.content) // 4:
            raise damaged("a list is longer than the file")
        self.entries += count
        if self.entries > _MOST_ENTRIES:
            raise ModelError(f"the model has too many tensors and operands: the limit is {MAX_NODES:,} operators.")
        return range(count)

    def _integers(self, vector: Any) -> tuple[int, ...]:
        array = _array(vector, INT32)
        self._range(array.size)
        return tuple(array.tolist())

    def _code(self, code: Any) -> tuple[str, bool]:
        # BuiltinCode() would trust the deprecated field, which LiteRT's quantiser leaves at 0.
        number = max(code._tab.GetSlot(10, 0, number_types.Int32Flags), code.DeprecatedBuiltinCode())
        if number == tflite.BuiltinOperator.CUSTOM:
            return _text(code.CustomCode()) or "CUSTOM", False
        return _names(tflite.BuiltinOperator).get(number, f"BUILTIN_{number}"), True

    def subgraphs(self) -> list[SubgraphRecord]:
        graphs = [self.model.Subgraphs(n) for n in self._range(self.model.SubgraphsLength())]
        check_node_count(sum(len(self._range(graph.OperatorsLength())) for graph in graphs))
        return [self._subgraph(graph, index) for index, graph in enumerate(graphs)]

    def _subgraph(self, graph: Any, index: int) -> SubgraphRecord:
        tensors = tuple(self._tensor(graph.Tensors(n), n) for n in self._range(graph.TensorsLength()))

        def indices(vector: Any, owner: str, least: int = 0) -> tuple[int, ...]:
            found = self._integers(vector)
            for each in found:
                if not least <= each < len(tensors):
                    raise damaged(f"{owner} refers to tensor {each}, but there are only {len(tensors)}")
            return found

        operators = []
        for n in range(graph.OperatorsLength()):
            operator = graph.Operators(n)
            if operator.OpcodeIndex() >= len(self.codes):
                raise damaged(f"operator {n} has a code that the file does not list")
            label, is_builtin = self.codes[operator.OpcodeIndex()]
            owner = f"operator {n} ({label})"
            operands = (
                indices(operator.InputsAsNumpy(), owner, least=-1),
                indices(operator.OutputsAsNumpy(), owner),
                indices(operator.IntermediatesAsNumpy(), owner),
            )
            custom = b"" if is_builtin else _array(operator.CustomOptionsAsNumpy(), UINT8).tobytes()
            operators.append(OperatorRecord(label, is_builtin, *operands, self._options(operator), custom))
        inputs, outputs = indices(graph.InputsAsNumpy(), "an input"), indices(graph.OutputsAsNumpy(), "an output")
        signatures = [self.model.SignatureDefs(n) for n in self._range(self.model.SignatureDefsLength())]
        signatures = [each for each in signatures if each.SubgraphIndex() == index]
        ports = [each.Inputs(n) for each in signatures for n in self._range(each.InputsLength())]
        aliases = {_text(port.Name()): port.TensorIndex() for port in ports}
        keys = tuple(_text(each.SignatureKey()) for each in signatures)
        return SubgraphRecord(tensors, tuple(operators), inputs, outputs, aliases, keys)

    def _options(self, operator: Any) -> dict[str, Any]:
        table = operator.BuiltinOptions()
        kind = getattr(tflite, _names(tflite.BuiltinOptions).get(operator.BuiltinOptionsType(), ""), None)
        if table is None or kind is None:
            return {}
        options = kind()
        options.Init(table.Bytes, table.Pos)
        found = {}
        for name in _fields(kind):
            value = getattr(options, name)()
            found[name.removesuffix("AsNumpy")] = self._integers(value) if name.endswith("AsNumpy") else value
        return found

    def _tensor(self, tensor: Any, index: int) -> TensorRecord:
        name = _text(tensor.Name()) or f"tensor{index}"
        shape, signature = self._integers(tensor.ShapeAsNumpy()), self._integers(tensor.ShapeSignatureAsNumpy())
        quantization = tensor.Quantization()
        dtype = _names(tflite.TensorType).get(tensor.Type(), f"type {tensor.Type()}").lower()
        parts = (2,) * (dtype == "complex64")
        return TensorRecord(
            name=name,
            shape=shape + parts,
            signature=(signature if len(signature) == len(shape) else shape) + parts,
            dtype=FLOAT32 if parts else dtype,
            content=self._buffer(tensor.Buffer(), name),
            scales=_array(quantization and quantization.ScaleAsNumpy(), FLOAT32),
            zero_points=_array(quantization and quantization.ZeroPointAsNumpy(), INT64),
            quantized_axis=quantization.QuantizedDimension() if quantization else 0,
            is_variable=tensor.IsVariable(),
            is_complex=bool(parts),
            sparsity=tensor.Sparsity() and self._sparsity(tensor.Sparsity()),
        )

    def _sparsity(self, sparsity: Any) -> Sparsity:
        def vector(code: int, table: Any) -> NDArray[Any]:
            if table is None or not 0 < code < 4:
                raise damaged("a sparse tensor lacks its indices")
            (reader := getattr(tflite, _names(tflite.SparseIndexVector)[code])()).Init(table.Bytes, table.Pos)
            return _array(reader.ValuesAsNumpy(), INT32).astype(np.int64)

        levels = [
            (vector(d.ArraySegmentsType(), d.ArraySegments()), vector(d.ArrayIndicesType(), d.ArrayIndices()))
            if d.Format()
            else d.DenseSize()
            for d in map(sparsity.DimMetadata, self._range(sparsity.DimMetadataLength())[:32])
        ]
        order, blocked = self._integers(sparsity.TraversalOrderAsNumpy()), self._integers(sparsity.BlockMapAsNumpy())
        return Sparsity(order, blocked, tuple(levels))

    def _buffer(self, index: int, name: str) -> memoryview | None:
        if index == 0:
            return None
        if index >= self.model.BuffersLength():
            raise damaged(f"tensor {name!r} refers to buffer {index}, but there are only {self.model.BuffersLength()}")
        buffer = self.model.Buffers(index)
        if buffer.Offset() > 1:  # stored after the flatbuffer
            if buffer.Offset() + buffer.Size() > len(self.content):
                raise damaged(f"it is cut off before the data of tensor {name!r}")
            return self.content[buffer.Offset() : buffer.Offset() + buffer.Size()]
        return _array(buffer.DataAsNumpy(), UINT8).data if buffer.DataLength() else None
