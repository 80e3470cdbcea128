"""The onnx package's own node tests on numeric tensors, but for training, random numbers and 8-bit floats."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

import edgec
from edgec.devices.arguments import in_held_type, trimmed_outputs, whole_inputs
from edgec.errors import ModelError
from edgec.graph.evaluate import evaluate
from edgec.importers import load_model
from edgec.importers.settings import ModelSettings
from edgec.ir.binary import Entry
from edgec.plan.entry import graph_ports

LEFT_OUT = {"Adagrad", "Adam", "Momentum", "Gradient", "Bernoulli", "RandomUniformLike"}
# The inputs that hold shapes, axes and quantisation parameters. A test passes them as data; a real model stores them.
PARAMETERS = {
    **dict.fromkeys(["CumProd", "TopK", "OneHot", "CenterCropPad", "AffineGrid", "Unpack"], (1,)),
    **dict.fromkeys(["HannWindow", "HammingWindow", "BlackmanWindow", "MelWeightMatrix"], range(5)),
    **dict.fromkeys(["Col2Im", "DFT"], (1, 2)),
    **dict.fromkeys(["MaxUnpool", "NonMaxSuppression"], (2,)),
    "STFT": (1, 3),
    **dict.fromkeys(
        ["Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split", "Upsample", "Trilu", "CumSum"], (1,)
    ),
    **{
        f"Reduce{kind}": (1,)
        for kind in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
    },
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear", "Dropout"], (1, 2)),
    **dict.fromkeys(["QLinearConv", "QLinearMatMul"], (1, 2, 4, 5, 6, 7)),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], (4,)),
    "ConstantOfShape": (0,),
    "Loop": (0, 1),
    "Range": (0, 1, 2),
    "Pad": (1, 3),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}


@dataclass(frozen=True)
class NodeCase:
    name: str
    model: onnx.ModelProto
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    shapes: dict[str, tuple[int, ...]]
    rtol: float
    atol: float

    @property
    def operators(self) -> set[str]:
        return {node.op_type for node in self.model.graph.node}


@cache
def _all_cases() -> list:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def node_cases(operators: Collection[str] = ()) -> list[NodeCase]:
    """With `operators`, only the cases that have one of them."""
    cases = [
        _with_parameters_bound(case)
        for case in _all_cases()
        if all(map(_is_numeric, [*case.model.graph.input, *case.model.graph.output]))
        and not any(node.op_type in LEFT_OUT for node in case.model.graph.node)
        and "training" not in case.name
    ]
    return [case for case in cases if not operators or case.operators.intersection(operators)]


def _is_numeric(info: onnx.ValueInfoProto) -> bool:
    return not TensorProto.DataType.Name(info.type.tensor_type.elem_type).startswith(("UNDEFINED", "STRING", "FLOAT8"))


def _with_parameters_bound(case) -> NodeCase:
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph = model.graph
    for opset in model.opset_import:  # a case names the opset in which its operator last changed
        opset.version = opset.version if opset.domain else max(opset.version, 7)
    inputs, outputs = (
        [numpy_helper.to_array(each) if isinstance(each, TensorProto) else np.asarray(each) for each in side]
        for side in case.data_sets[0]
    )
    bound = {name for node in graph.node for i, name in enumerate(node.input) if i in PARAMETERS.get(node.op_type, ())}
    bound |= {
        "shape",
        "size",
        "count",
    }  # of functions that a case writes out, where they reach an operator by arithmetic
    bound |= {info.name for info in graph.input if "window" in case.name or "test_range" in case.name}
    arrays = {info.name: array for info, array in zip(graph.input, inputs, strict=True)}
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items() if name in bound)
    fed = {name: array for name, array in arrays.items() if name not in bound}
    shapes = {name: array.shape for name, array in fed.items()}
    return NodeCase(case.name, model, list(fed.values()), outputs, shapes, case.rtol, case.atol)


def run_compiled(path: Path, case: NodeCase, target: str = "cortex-a76") -> list[np.ndarray]:
    return list(edgec.compile(path, target=target, shapes=case.shapes).run(*case.inputs))


def run_interpreted(path: Path, case: NodeCase) -> list[np.ndarray]:
    graph = load_model(path, ModelSettings(case.shapes))
    entry = Entry("case", graph_ports(graph), 0, 0)
    return [in_held_type(*pair) for pair in trimmed_outputs(entry, evaluate(graph, whole_inputs(entry, case.inputs)))]


def refusal_of(case: NodeCase, run: Callable[[Path, NodeCase], list[np.ndarray]], folder: Path) -> str | None:
    """The reason for which edgec refuses a case, or None when it passes. A wrong result raises AssertionError."""
    path = folder / "case.onnx"
    onnx.save(case.model, path)
    try:
        results = run(path, case)
    except ModelError as refusal:
        return str(refusal)
    for result, expected in zip(results, case.outputs, strict=True):
        if expected.dtype.name == "bfloat16":  # with the tolerance that the package's own runner gives this type
            assert result.dtype == expected.dtype
            wide = result.astype(np.float32), expected.astype(np.float32)
            np.testing.assert_allclose(*wide, max(case.rtol, 2**-6), case.atol, err_msg=case.name, strict=True)
        elif expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, case.rtol, case.atol, err_msg=case.name, strict=True)
        else:
            np.testing.assert_array_equal(result, expected, err_msg=case.name, strict=True)
    return None
