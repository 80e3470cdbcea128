"""Builds small TFLite files, and holds edgec to LiteRT's reference kernels on them."""

from __future__ import annotations

import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers

import edgec
from edgec.graph.evaluate import evaluate, initial_state
from edgec.importers.tflite import load_tflite
from tests.support.needs import need_module

BYTES = ("int8", "uint8")


def schema():
    need_module("ai_edge_litert")
    from ai_edge_litert import schema_py_generated

    return schema_py_generated


class TfliteNet:
    """A model under construction. Tensors are their indices; an output's shape is left for the reader to compute."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.schema = schema()
        self.model = self.schema.ModelT()
        self.model.version, self.model.operatorCodes, self.model.subgraphs = 3, [], []
        self.model.buffers = [self.schema.BufferT()]
        self.domains = {}  # of inputs that must not take every value
        self.begin_graph()

    def begin_graph(self):
        self.graph = self.schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs, self.graph.outputs = [], [], [], []
        self.model.subgraphs.append(self.graph)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def integer(self, low, high):
        """Both ends included."""
        return int(self.rng.integers(low, high + 1))

    def encoding(self, dtype, low=0.01, high=0.1):
        """A random scale and zero point, or None for a type that has none."""
        if dtype == "int16":
            return self.encoding("int8", low, high)[0] / 256, 0
        if dtype not in BYTES:
            return None
        scale = float(np.exp(self.rng.uniform(np.log(low), np.log(high))))
        scale = 2.0 ** round(np.log2(scale)) if self.rng.random() < 0.15 else scale  # powers of two give ties
        return scale, int(np.iinfo(dtype).min) + self.pick(0, 128, self.integer(0, 255), self.integer(64, 192))

    def random(self, shape, dtype, domain=None):
        if dtype == "bool":
            return self.rng.random(shape) < 0.5
        if dtype == "complex64":
            return self.random([*shape, 2], "float32").view(dtype)[..., 0]
        if np.dtype(dtype).kind == "f":
            return self.rng.uniform(*(domain or (-4, 4)), shape).astype(dtype)
        whole = (np.iinfo(dtype).min, np.iinfo(dtype).max) if np.dtype(dtype).itemsize < 4 else (-100, 100)
        return self.rng.integers(*(domain or whole), shape, dtype, endpoint=True)

    def tensor(self, dtype, encoding=None, shape=(), *, data=None, axis=0, name=None, variable=False):
        tensor = self.schema.TensorT()
        tensor.name = name or f"t{len(self.graph.tensors)}"
        tensor.shape, tensor.type = [int(size) for size in shape], getattr(self.schema.TensorType, dtype.upper())
        tensor.isVariable = variable
        if encoding is not None:
            tensor.quantization = self.schema.QuantizationParametersT()
            scale, zero = np.broadcast_arrays(np.atleast_1d(encoding[0]), encoding[1])
            tensor.quantization.scale, tensor.quantization.zeroPoint = scale.tolist(), zero.tolist()
            tensor.quantization.quantizedDimension = axis
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(self.schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype, encoding=None, domain=None, name=None):
        self.graph.inputs.append(index := self.tensor(dtype, encoding, shape, name=name))
        self.domains[index] = domain
        return index

    def constant(self, data, encoding=None, axis=0):
        data = np.asarray(data, None if isinstance(data, np.ndarray | np.generic) else np.int32)
        return self.tensor(data.dtype.name, encoding, data.shape, data=data, axis=axis)

    def output(self, dtype, encoding=None, shape=()):
        self.graph.outputs.append(index := self.tensor(dtype, encoding, shape))
        return index

    def add(self, label, inputs, outputs, table=None, **options):
        """`table` names the options' table, without "Options". A label that is no builtin is a custom operator."""
        code = self.schema.OperatorCodeT()
        code.builtinCode = getattr(self.schema.BuiltinOperator, label, self.schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode, code.version = min(code.builtinCode, 127), 2 if label == "BROADCAST_TO" else 1
        code.customCode = None if hasattr(self.schema.BuiltinOperator, label) else label
        operator = self.schema.OperatorT()
        operator.opcodeIndex, operator.inputs, operator.outputs = len(self.model.operatorCodes), inputs, outputs
        if table:
            operator.builtinOptionsType = getattr(self.schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(self.schema, f"{table}OptionsT")(**options)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator

    def add_custom(self, label, inputs, outputs, options):
        raw = options if isinstance(options, bytes) else flexbuffers.Dumps(options)
        self.add(label, inputs, outputs).customOptions = list(raw)

    def content(self):
        builder = flatbuffers.Builder(0)
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def reference(content):
    schema()
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    model = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    model.allocate_tensors()

    def run(*inputs):
        for port, array in zip(model.get_input_details(), inputs, strict=True):
            model.set_tensor(port["index"], array)
        model.invoke()
        return [model.get_tensor(port["index"]) for port in model.get_output_details()]

    return run


def compiled(content, target):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tflite")
        path.write_bytes(content)
        return edgec.compile(path, target=target).run


def interpreted(content):
    graph = load_tflite(content)
    state = initial_state(graph)
    return lambda *inputs: evaluate(graph, inputs, state)


def _in_parts(array):
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def assert_like_litert(net, target=None, calls=2, tolerance=1e-5):
    """Runs the AArch64 code for `target`, or else the interpreter. Integers must be equal."""
    content = net.content()
    oracle, subject = reference(content), compiled(content, target) if target else interpreted(content)
    main = net.model.subgraphs[0]
    names = {code: name.lower() for name, code in vars(net.schema.TensorType).items() if name.isupper()}
    for _ in range(calls):
        ports = [(main.tensors[index], net.domains[index]) for index in main.inputs]
        inputs = [np.asarray(net.random(port.shape, names[port.type], domain)) for port, domain in ports]
        for found, expected in zip(subject(*map(_in_parts, inputs)), map(_in_parts, oracle(*inputs)), strict=True):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())
            else:
                np.testing.assert_array_equal(found, expected)
