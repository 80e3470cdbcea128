"""Small ONNX models for tests, and their results from ONNX Runtime and from edgec."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import edgec
from edgec.graph.evaluate import evaluate
from edgec.graph.model import Graph
from edgec.graph.optimize import optimize
from edgec.importers import load_model
from tests.support.needs import need_module

F = np.float32
MS, ML = "com.microsoft.", "ai.onnx.ml."


class OnnxNet:
    """Builds a model node by node. A tensor is its name; an array among a node's inputs becomes a constant."""

    def __init__(self, folder: Path, opset: int = 19, seed: int = 0) -> None:
        self.path = folder / "model.onnx"
        self.rng = np.random.default_rng(seed)
        self.feed: dict[str, np.ndarray] = {}
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        self.model = helper.make_model(helper.make_graph([], "net", [], []), opset_imports=opsets, ir_version=10)
        self.graph = self.model.graph

    def random(self, *shape: int, dtype: str = "float32") -> np.ndarray:
        if dtype[0] == "f":
            return self.rng.standard_normal(shape).astype(dtype)
        least, most = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return self.rng.integers(max(least, -1000), min(most, 1000), shape, endpoint=True).astype(dtype)

    def quantization(self, dtype, scale, channels=(), exact=False):
        """A scale and a zero point. With powers of two, float arithmetic is exact, and results land on ties."""
        spread = 2.0 ** self.rng.integers(-1, 2, channels) if exact else self.rng.uniform(0.5, 2, channels)
        return np.asarray(scale * spread, F), np.asarray(
            self.rng.integers(-9, 9, channels) + 128 * (dtype == "uint8"), dtype
        )

    def input(self, *shape: int, dtype: str = "float32") -> str:
        return self.fed(self.random(*shape, dtype=dtype))

    def fed(self, array: np.ndarray, declared: list | None = None, name: str | None = None) -> str:
        name, array = name or f"x{len(self.feed)}", np.asarray(array)
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.graph.input.append(helper.make_tensor_value_info(name, code, declared or array.shape))
        self.feed[name] = array
        return name

    def constant(self, array) -> str:
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def __call__(self, kind: str, *inputs, outputs: int = 1, **attributes):
        domain, _, kind = kind.rpartition(".")
        if domain == ML[:-1] and self.model.opset_import[-1].domain != domain:
            self.model.opset_import.append(helper.make_opsetid(domain, 3))
        names = [each if isinstance(each, str) else "" if each is None else self.constant(each) for each in inputs]
        results = [f"t{len(self.graph.node)}_{n}" for n in range(outputs)]
        self.graph.node.append(helper.make_node(kind, names, results, domain=domain, **attributes))
        return results[0] if outputs == 1 else results

    def save(self, *outputs: str) -> Path:
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        self.path.write_bytes(self.model.SerializeToString())
        return self.path

    def optimized(self) -> Graph:
        return optimize(load_model(self.path, None))

    def interpreted(self) -> list[np.ndarray]:
        return evaluate(self.optimized(), list(self.feed.values()))

    def compiled(self, target: str = "cortex-a76") -> list[np.ndarray]:
        return list(edgec.compile(self.path, target=target).run(*self.feed.values()))

    def expected(self) -> list[np.ndarray]:
        return onnx_runtime(self.path, self.feed)


def microsoft_operators(net, dtype):
    """One of each of ONNX Runtime's own quantised operators."""

    def scaled(scale):
        return net.quantization(dtype, scale)

    x, other = ((net.input(2, 8, 6, 5, dtype=dtype), *scaled(0.03)) for _ in range(2))
    # The weights have 7 bits, because ONNX Runtime saturates sums of two products on some x86 hosts.
    matrix, weights = (net.input(9, 20, dtype=dtype), *scaled(0.03)), net.random(7, 20, dtype="int8") // 2
    gemm = (*matrix, weights, net.quantization("int8", 0.01, 7)[0], np.zeros(7, np.int8), net.random(7, dtype="int32"))
    return [
        net(MS + "QLinearAdd", *x, net.random(5, dtype=dtype), *scaled(0.02), *scaled(0.05)),
        net(MS + "QLinearMul", *x, *other, *scaled(0.1)),
        net(MS + "QLinearSigmoid", *x, *scaled(0.01)),
        net(MS + "QLinearLeakyRelu", *x, *scaled(0.03), alpha=0.2),
        net(MS + "QLinearAveragePool", *x, *scaled(0.02), kernel_shape=[3, 2], pads=[1, 0, 1, 1]),
        net(MS + "QLinearGlobalAveragePool", *x, *scaled(0.01), channels_last=1),
        net(MS + "QLinearConcat", *scaled(0.04), *x, *other, axis=2),
        net(MS + "QLinearWhere", net.input(5, dtype="bool"), *x, *other, *scaled(0.04)),
        net(MS + "QLinearSoftmax", *x, F(1 / 256), np.iinfo(dtype).min + np.zeros((), dtype), axis=1, opset=13),
        net(MS + "QGemm", *gemm, *scaled(0.2), transB=1, alpha=0.5),
        net(MS + "QGemm", *gemm, transB=1),
        net(MS + "DynamicQuantizeMatMul", net.input(9, 20), weights.T, net.random(7), None, net.random(7)),
    ]


def onnx_runtime(path: Path, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
    runtime = need_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")  # no saturating 16-bit sums on x86
    return runtime.InferenceSession(str(path), options).run(None, feed)


def assert_agree(results: list[np.ndarray], expected: list[np.ndarray], tolerance: float = 1e-5) -> None:
    """Integers are equal, and floats are within a share of the tensor's largest magnitude."""
    for result, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-30)
            np.testing.assert_allclose(result, wanted, 0, tolerance * float(scale), strict=True)
        else:
            np.testing.assert_array_equal(result, wanted, strict=True)
