"""Quantises TFLite with LiteRT's quantiser."""

from __future__ import annotations

import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np

from edgec.errors import ModelError
from edgec.quantizing.steps import ALREADY_QUANTIZED, FloatModel, Ranges, Step
from edgec.runtimes.extras import import_extra

_HEAVY = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL"}
_CHEAP = {"ADD", "SUB", "MUL", "CONCATENATION", "SPLIT", "SLICE", "STRIDED_SLICE", "PAD", "RESHAPE", "TRANSPOSE"}
_CHEAP |= {"RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "MAX_POOL_2D", "AVERAGE_POOL_2D", "MEAN"}
_CHEAP |= {"RELU", "LOGISTIC", "TANH", "HARD_SWISH"}


class TfliteModel(FloatModel):
    def __init__(self, path: Path) -> None:
        self._schema = schema = import_extra("ai_edge_litert.schema_py_generated", "tflite")
        try:
            model = self._unpack(path.read_bytes())
        except Exception:  # the generated reader raises whatever a bad offset leads to
            raise ModelError("the TFLite model is damaged. Export or download it again.") from None
        labels = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
        codes = [labels.get(max(each.builtinCode, each.deprecatedBuiltinCode), "") for each in model.operatorCodes]
        graph = model.subgraphs[0]
        model.signatureDefs = model.signatureDefs or []  # the quantiser needs the list
        if any(tensor.quantization and tensor.quantization.scale is not None for tensor in graph.tensors):
            raise ModelError(ALREADY_QUANTIZED)
        graph.operators = [op for op in graph.operators if not self._folds(model, op, codes[op.opcodeIndex])]
        names: set[bytes] = set()
        for tensor in (tensor for each in model.subgraphs for tensor in each.tensors):
            while not tensor.name or tensor.name in names:  # the quantiser chooses by name
                tensor.name = (tensor.name or b"") + b"_%d" % len(names)
            names.add(tensor.name)
        self.steps = [self._step(model, operator, codes[operator.opcodeIndex]) for operator in graph.operators]
        self.content = self._pack(model)
        self._ports = [graph.tensors[index].name for index in (*graph.inputs, *graph.outputs)]

    def _unpack(self, content: bytes) -> Any:
        model = self._schema.ModelT.InitFromPackedBuf(content, 0)
        for buffer in model.buffers:
            if buffer.offset > 1:  # stored after the flatbuffer, which packing would leave behind
                buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        return model

    @staticmethod
    def _pack(model: Any) -> bytes:
        builder = flatbuffers.Builder(0)
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _folds(self, model: Any, operator: Any, label: str) -> bool:
        """Widens weights that are stored as float16, and says whether that was all that the operator did."""
        if label != "DEQUANTIZE":
            return False
        source, result = (model.subgraphs[0].tensors[each[0]] for each in (operator.inputs, operator.outputs))
        buffer = model.buffers[source.buffer]
        if buffer.data is None or source.type != self._schema.TensorType.FLOAT16:
            return False
        model.buffers.append(self._schema.BufferT(buffer.data.view(np.float16).astype(np.float32).view(np.uint8)))
        result.buffer, source.buffer = len(model.buffers) - 1, 0
        if all(model.buffers[tensor.buffer] is not buffer for graph in model.subgraphs for tensor in graph.tensors):
            buffer.data = None
        return True

    def _step(self, model: Any, operator: Any, label: str) -> Step:
        tensors = model.subgraphs[0].tensors
        inputs, outputs = ([tensors[i] for i in indices if i >= 0] for indices in (operator.inputs, operator.outputs))
        varying = tuple(tensor.name.decode() for tensor in inputs if model.buffers[tensor.buffer].data is None)
        on_floats = outputs and all(tensor.type == self._schema.TensorType.FLOAT32 for tensor in outputs)
        names = tuple(tensor.name.decode() for tensor in outputs)
        if on_floats and varying and label in _HEAVY | _CHEAP:
            return Step(label, varying, names, "heavy" if label in _HEAVY else "cheap")
        return Step(label, varying, names, "float")

    def quantized(self, steps: Collection[Step], ranges: Ranges) -> bytes:
        tools = import_extra("ai_edge_quantizer", "tflite")
        quantizer = tools.Quantizer(bytearray(self.content))
        for step in steps:
            scope = f"^{re.escape(';'.join(step.outputs))};?$"
            granularity = tools.qtyping.QuantGranularity["CHANNELWISE" if step.kind == "heavy" else "TENSORWISE"]
            name = tools.qtyping.TFLOperationName[step.label.replace("TRANSPOSE_CONV", "CONV_2D_TRANSPOSE")]
            quantizer.add_static_config(scope, name, 8, 8, granularity)
        extremes = {name: {"min": np.float32(low), "max": np.float32(high)} for name, (low, high) in ranges.items()}
        with warnings.catch_warnings(action="ignore"):
            result = quantizer.quantize(extremes, enable_progress_bar=False, enable_progress_report=False)
        return self._with_own_ports(bytes(result.quantized_model))

    def _with_own_ports(self, content: bytes) -> bytes:
        """The quantiser leaves an output's name on the integers behind it."""
        model = self._unpack(content)
        graph = model.subgraphs[0]
        for index, name in zip((*graph.inputs, *graph.outputs), self._ports, strict=True):
            for tensor in graph.tensors:
                tensor.name += b"_int8" * (tensor.name == name and tensor is not graph.tensors[index])
            graph.tensors[index].name = name
        for code in model.operatorCodes:  # older readers know only this field
            code.deprecatedBuiltinCode = min(max(code.builtinCode, code.deprecatedBuiltinCode), 127)
        return self._pack(model)
