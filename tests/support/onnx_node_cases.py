"""The onnx package's own node tests, for the operators in edgec's table and the types that models use."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from edgec.errors import ModelError

TYPES = {TensorProto.FLOAT, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL}
# The inputs that hold shapes, axes and quantisation parameters. A test passes them as data; a real model stores them.
PARAMETERS = {
    **dict.fromkeys(
        ["Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split", "Upsample", "Trilu", "CumSum", "ScatterND"], (1,)
    ),
    **{f"Reduce{kind}": (1,) for kind in ["L1", "L2", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]},
    **dict.fromkeys(["QuantizeLinear", "DequantizeLinear", "Dropout"], (1, 2)),
    **dict.fromkeys(["QLinearConv", "QLinearMatMul"], (1, 2, 4, 5, 6, 7)),
    **dict.fromkeys(["RNN", "GRU", "LSTM"], (4,)),
    "ConstantOfShape": (0,),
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


def node_cases(operators: Collection[str]) -> list[NodeCase]:
    """The cases made of these operators alone, whose tensors have fixed, non-empty shapes."""
    return [
        _with_parameters_bound(case)
        for case in _all_cases()
        if all(node.op_type in operators for node in case.model.graph.node)
        and all(map(_is_plain, [*case.model.graph.input, *case.model.graph.output]))
    ]


def _is_plain(info: onnx.ValueInfoProto) -> bool:
    tensor = info.type.tensor_type
    return tensor.elem_type in TYPES and all(dimension.dim_value > 0 for dimension in tensor.shape.dim)


def _with_parameters_bound(case) -> NodeCase:
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph, opset = model.graph, model.opset_import[0]
    opset.version = max(opset.version, 7)  # a case names the opset in which its operator last changed
    inputs, outputs = (
        [numpy_helper.to_array(each) if isinstance(each, TensorProto) else np.asarray(each) for each in side]
        for side in case.data_sets[0]
    )
    bound = {name for node in graph.node for i, name in enumerate(node.input) if i in PARAMETERS.get(node.op_type, ())}
    bound |= {"shape", "size"}  # of functions that a case writes out, where they reach an operator through arithmetic
    arrays = {info.name: array for info, array in zip(graph.input, inputs, strict=True)}
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items() if name in bound)
    fed = [array for name, array in arrays.items() if name not in bound]
    return NodeCase(case.name, model, fed, outputs, case.rtol, case.atol)


def refusal_of(case: NodeCase, run: Callable[[Path, list[np.ndarray]], list[np.ndarray]], folder: Path) -> str | None:
    """The reason for which edgec refuses a case, or None when it passes. A wrong result raises AssertionError."""
    path = folder / "case.onnx"
    onnx.save(case.model, path)
    try:
        results = run(path, case.inputs)
    except ModelError as refusal:
        return str(refusal)
    for result, expected in zip(results, case.outputs, strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, case.rtol, case.atol, err_msg=case.name, strict=True)
        else:
            np.testing.assert_array_equal(result, expected, err_msg=case.name, strict=True)
    return None
