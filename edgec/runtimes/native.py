"""One interface to both runtimes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.errors import ModelError
from edgec.runtimes.extras import import_extra

Arrays = Sequence[NDArray[Any]]


@dataclass(frozen=True)
class Socket:
    """An input or an output as the file declares it. An open size is None."""

    name: str
    shape: tuple[int | None, ...]
    dtype: str
    scale: float | None = None
    zero_point: int = 0

    def real(self, stored: NDArray[Any]) -> NDArray[Any]:
        return (stored.astype(np.float32) - self.zero_point) * self.scale if self.scale else stored


class Runtime(ABC):
    name: str
    inputs: list[Socket]
    outputs: list[Socket]

    @abstractmethod
    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        """The outputs as they are stored. State lasts from call to call."""

    @abstractmethod
    def tensors(self) -> dict[str, NDArray[Any]]:
        """The real values of the last call's activations, in order, if the runtime was opened with `exposed`."""

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            raise ModelError(f"{self.name} cannot run the model: {' '.join(str(error).split())[:400]}") from None


def open_runtime(model: Path | bytes, *, exact: bool = False, exposed: bool = False) -> Runtime:
    """`exact` takes the plain arithmetic that edgec is held to, and not the fastest."""
    if isinstance(model, Path):
        with model.open("rb") as stream:
            start = stream.read(8)
    else:
        start = model[:8]
    return (_LiteRt if start[4:] == b"TFL3" else _OnnxRuntime)(model, exact, exposed)


class _OnnxRuntime(Runtime):
    name = "ONNX Runtime"

    def __init__(self, model: Path | bytes, exact: bool, exposed: bool) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry("session.x64quantprecision", "1")  # no saturating 16-bit sums on x86
        # QDQ groups run as they are written. With the setting above, fusing them fails where two share a constant.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        if exact or exposed:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._inner: dict[str, str] = {}  # each activation, with the tensor that holds it once it is quantised
        self._own_count: int | None = None  # of the outputs, where more are added
        with self._blamed():
            if exposed:
                model = self._exposing(model)
            self._session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._outputs = [each.name for each in self._session.get_outputs()]
        self._last: dict[str, Any] = {}
        self.inputs = list(map(self._socket, self._session.get_inputs()))
        self.outputs = list(map(self._socket, self._session.get_outputs()[: self._own_count]))

    @staticmethod
    def _socket(port: Any) -> Socket:
        dtype = port.type.removeprefix("tensor(").removesuffix(")")
        shape = tuple(size if isinstance(size, int) and size > 0 else None for size in port.shape)
        return Socket(port.name, shape, {"float": "float32", "double": "float64"}.get(dtype, dtype))

    def _exposing(self, model: Path | bytes) -> bytes:
        import onnx

        proto = onnx.load(model) if isinstance(model, Path) else onnx.ModelProto.FromString(model)
        own, constant = {each.name for each in proto.graph.output}, {each.name for each in proto.graph.initializer}
        self._own_count, rounded = len(proto.graph.output), dict[str | None, str]()
        for node in proto.graph.node:
            if constant.issuperset(filter(None, node.input)):
                constant.update(node.output)
            elif node.op_type == "QuantizeLinear":
                rounded[node.output[0]] = node.input[0]
            elif node.op_type == "DequantizeLinear" and rounded.get(node.input[0]) in self._inner:
                self._inner[rounded[node.input[0]]] = node.output[0]
                self._inner.update({name: name for name in own.intersection(node.output)})
            else:
                self._inner.update({name: name for name in node.output if name})
        added = [name for name in dict.fromkeys(self._inner.values()) if name not in own]
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in added)
        return bytes(proto.SerializeToString())

    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        with self._blamed():
            feed = {port.name: np.asarray(x) for port, x in zip(self._session.get_inputs(), inputs, strict=True)}
            results = self._session.run(None, feed)
        self._last = dict(zip(self._outputs, results, strict=True))
        return list(results[: self._own_count])

    def tensors(self) -> dict[str, NDArray[Any]]:
        found = ((name, self._last[holder]) for name, holder in self._inner.items())
        return {name: array for name, array in found if isinstance(array, np.ndarray) and array.dtype.kind == "f"}


class _LiteRt(Runtime):
    name = "LiteRT"

    def __init__(self, model: Path | bytes, exact: bool, exposed: bool) -> None:
        litert = import_extra("ai_edge_litert.interpreter", "tflite")
        # XNNPACK would announce itself on standard error, and hide the tensors between layers.
        kernels = litert.OpResolverType["BUILTIN_REF" if exact else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"]
        with self._blamed():
            self._interpreter = litert.Interpreter(
                model_content=model.read_bytes() if isinstance(model, Path) else model,
                experimental_op_resolver_type=kernels,
                experimental_preserve_all_tensors=exposed,
            )
        self._inputs = [port["index"] for port in self._interpreter.get_input_details()]
        self._outputs = [port["index"] for port in self._interpreter.get_output_details()]
        self._shapes: list[tuple[int, ...]] | None = None
        self.inputs = list(map(self._socket, self._interpreter.get_input_details()))
        self.outputs = list(map(self._socket, self._interpreter.get_output_details()))

    @staticmethod
    def _socket(port: Any) -> Socket:
        # An exporter stores 1 for a size that it leaves open.
        sizes = zip(port["shape"].tolist(), port["shape_signature"].tolist(), strict=True)
        shape = tuple(None if said < 0 and size <= 1 else size for size, said in sizes)
        scale, zero_point = port["quantization"]
        return Socket(port["name"], shape, np.dtype(port["dtype"]).name, scale or None, zero_point)

    def run(self, inputs: Arrays) -> list[NDArray[Any]]:
        interpreter = self._interpreter
        with self._blamed():
            if self._shapes != (shapes := [array.shape for array in inputs]):
                for port, shape in zip(interpreter.get_input_details(), shapes, strict=True):
                    if tuple(port["shape"]) != shape:
                        interpreter.resize_tensor_input(port["index"], shape)
                interpreter.allocate_tensors()
                self._shapes = shapes
            for index, array in zip(self._inputs, inputs, strict=True):
                interpreter.set_tensor(index, array)
            interpreter.invoke()
            return [interpreter.get_tensor(index) for index in self._outputs]

    def tensors(self) -> dict[str, NDArray[Any]]:
        details = {each["index"]: each for each in self._interpreter.get_tensor_details()}
        found, varying = {}, set(self._inputs)
        for operator in self._interpreter._get_ops_details():
            if varying.isdisjoint(operator["inputs"]):
                continue
            varying.update(operator["outputs"])
            for detail in (details[index] for index in operator["outputs"] if index in details):
                if (socket := self._socket(detail)).scale or socket.dtype.startswith("float"):
                    found[socket.name] = socket.real(self._interpreter.get_tensor(detail["index"]))
        return found
