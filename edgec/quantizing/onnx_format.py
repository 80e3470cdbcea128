"""Quantises ONNX with ONNX Runtime's quantiser, into the QDQ form."""

from __future__ import annotations

import logging
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, version_converter

from edgec.errors import ModelError
from edgec.quantizing.steps import ALREADY_QUANTIZED, FloatModel, Ranges, Step
from edgec.runtimes.extras import import_extra

_PER_CHANNEL_OPSET = 13
_HEAVY = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_CLAMPS = {"Relu", "Clip"}
_CHEAP = _CLAMPS | {"Add", "Mul", "Concat", "Split", "Slice", "Pad", "Resize", "MaxPool", "AveragePool"}
_CHEAP |= {"GlobalAveragePool", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"}
_CHEAP |= {"LeakyRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh"}


class OnnxModel(FloatModel):
    def __init__(self, path: Path) -> None:
        self._model = _prepared(path)
        graph = self._model.graph
        constants = {each.name: each for each in graph.initializer}
        self._nodes: dict[Step, onnx.NodeProto] = {}
        for number, node in enumerate(graph.node):
            node.name = f"{node.op_type}_{number}"  # the quantiser chooses by name, and files repeat or omit them
            varying = tuple(name for name in node.input if name and name not in constants)
            is_heavy = node.op_type in _HEAVY and node.input[0] in varying
            if node.op_type == "Gemm" and node.input[2:] and node.input[2] in constants:
                is_heavy &= _flatten_bias(node, constants, graph)
            outputs = tuple(filter(None, node.output))
            step = Step(
                node.op_type, varying, outputs, "heavy" if is_heavy else "cheap" if node.op_type in _CHEAP else "float"
            )
            self._nodes[step] = node
        self.steps, self.content = list(self._nodes), self._model.SerializeToString()

    def quantized(self, steps: Collection[Step], ranges: Ranges) -> bytes:
        tools, calibrate = (import_extra(f"onnxruntime.quantization{part}", "onnx") for part in ("", ".calibrate"))
        nodes = [self._nodes[step] for step in steps if ranges.keys() >= set(step.outputs)]  # not those on integers
        extremes = {name: tuple(np.array(end, np.float32) for end in ends) for name, ends in ranges.items()}
        model = onnx.ModelProto.FromString(self.content)
        _declare_floats(model.graph, ranges)
        with _quiet():
            quantizer = tools.QDQQuantizer(
                model,
                per_channel=True,
                reduce_range=False,
                weight_qType=tools.QuantType.QInt8,
                activation_qType=tools.QuantType.QInt8,
                tensors_range=calibrate.TensorsData(tools.CalibrationMethod.MinMax, extremes),
                nodes_to_quantize=[node.name for node in nodes],
                nodes_to_exclude=[],
                op_types_to_quantize=sorted(_HEAVY | _CHEAP),
                extra_options={"QDQKeepRemovableActivations": True, "ForceQuantizeNoInputCheck": True},
            )
            quantizer.quantize_model()
        _drop_needless_rounding(quantizer.model.model.graph, {n.name for n in nodes if n.op_type not in _CLAMPS})
        quantizer.model.topological_sort()
        quantizer.model.clean_initializers()
        return bytes(quantizer.model.model.SerializeToString())


def _prepared(path: Path) -> onnx.ModelProto:
    """In an opset with a scale for each channel, and with constants and batch normalisations folded."""
    runtime = import_extra("onnxruntime", "onnx")
    try:
        model = onnx.load(path, format="protobuf")
        if any("Quantize" in node.op_type or node.op_type.startswith("QLinear") for node in model.graph.node):
            raise ModelError(ALREADY_QUANTIZED)
        if max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) < _PER_CHANNEL_OPSET:
            model = version_converter.convert_version(model, _PER_CHANNEL_OPSET)
        # Old exporters list the weights among the inputs, which stops them from being folded.
        constants = {each.name for each in model.graph.initializer}
        inputs = [each for each in model.graph.input if each.name not in constants]
        del model.graph.input[:]
        model.graph.input.extend(inputs)
        model.ir_version = max(model.ir_version, 7)
        with tempfile.TemporaryDirectory() as folder:
            options = runtime.SessionOptions()
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
            options.log_severity_level, options.optimized_model_filepath = 4, f"{folder}/model.onnx"
            runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
            folded = onnx.shape_inference.infer_shapes(onnx.load(options.optimized_model_filepath))
    except ModelError:
        raise
    except Exception as error:  # neither library's errors have a narrower base
        raise ModelError(f"ONNX Runtime cannot read it: {' '.join(str(error).split())[:400]}") from None
    for field, own in (("output", model.graph.output), ("input", model.graph.input)):
        folded.graph.ClearField(field)
        getattr(folded.graph, field).extend(own)
    folded.ClearField("opset_import")
    folded.opset_import.extend(model.opset_import)
    return folded


def _flatten_bias(gemm: onnx.NodeProto, constants: Mapping[str, onnx.TensorProto], graph: onnx.GraphProto) -> bool:
    """The quantiser takes only a vector, with an element for each column. Says whether the bias now is one."""
    bias, weights = numpy_helper.to_array(constants[gemm.input[2]]), constants.get(gemm.input[1])
    if weights is None or bias.shape[:-1] not in ((), (1,)):
        return False
    columns = weights.dims[not any(each.name == "transB" and each.i for each in gemm.attribute)]
    gemm.input[2] = f"{gemm.output[0]}_bias"
    graph.initializer.append(numpy_helper.from_array(np.resize(bias, columns), gemm.input[2]))
    return True


def _declare_floats(graph: onnx.GraphProto, names: Collection[str]) -> None:
    """The quantiser passes over a tensor of unknown type, and then waits for ever for its scale."""
    known = {each.name for each in (*graph.input, *graph.output, *graph.value_info)}
    graph.value_info.extend(onnx.ValueInfoProto(name=name) for name in names if name not in known)
    for each in (*graph.output, *graph.value_info):
        if each.name in names:
            each.type.tensor_type.elem_type = onnx.TensorProto.FLOAT


def _drop_needless_rounding(graph: onnx.GraphProto, on_integers: Collection[str]) -> None:
    """The quantiser rounds every result. Only one that an integer operator reads has to be rounded."""
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    outputs, dropped, renamed = {each.name for each in graph.output}, set(), dict[str, str]()
    for quantize in (node for node in graph.node if node.op_type == "QuantizeLinear"):
        (dequantize,) = readers[quantize.output[0]]
        before, after = quantize.input[0], dequantize.output[0]
        if not any(reader.name in on_integers for reader in readers[after]):
            dropped |= {quantize.output[0], after}
            renamed |= {before: after} if after in outputs else {after: before}
    kept = [node for node in graph.node if dropped.isdisjoint(node.output)]
    for names in (names for node in kept for names in (node.input, node.output)):
        names[:] = [renamed.get(name, name) for name in names]
    graph.ClearField("node")
    graph.node.extend(kept)


@contextmanager
def _quiet() -> Iterator[None]:
    """The quantiser logs to the root logger about every tensor."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
