"""Writes a float ONNX model that says how strong an 8x8 image's upright and level edges are.

python examples/firmware/strokes.py strokes.onnx
"""

import sys

import numpy as np
import onnx
from onnx import helper, numpy_helper

SOBEL = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]], np.float32)

graph = helper.make_graph(
    [
        helper.make_node("Conv", ["image", "filters"], ["slopes"]),
        helper.make_node("Abs", ["slopes"], ["edges"]),
        helper.make_node("GlobalAveragePool", ["edges"], ["strengths"]),
    ],
    "strokes",
    [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, (1, 1, 8, 8))],
    [helper.make_tensor_value_info("strengths", onnx.TensorProto.FLOAT, (1, 2, 1, 1))],
    [numpy_helper.from_array(np.stack([SOBEL, SOBEL.T])[:, None], "filters")],
)
onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), sys.argv[1])
