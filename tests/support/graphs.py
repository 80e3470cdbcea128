"""Builds small graphs by hand for the tests of passes and plans."""

import numpy as np

from edgec.graph.builder import GraphBuilder
from edgec.graph.evaluate import evaluate
from edgec.ir.dtypes import DType
from edgec.ops.convolution import Convolution
from edgec.ops.elementwise import Elementwise
from edgec.ops.movement import Concat, Reshape, Slice, Transpose
from edgec.ops.operator import Quantization, Value
from edgec.ops.shapes import Span


def quantization(scale, zero_point=0, axis=0):
    scale = np.atleast_1d(np.asarray(scale, np.float32))
    return Quantization(scale, np.broadcast_to(np.asarray(zero_point, np.int64), scale.shape), axis)


def constant(array, dtype=None, quantized=None):
    array = np.asarray(array, dtype)
    return Value("constant", array.shape, array.dtype.name, quantized, array)


def random_inputs(graph, rng):
    return [
        rng.normal(size=value.shape).astype(value.dtype)
        if DType(value.dtype).is_float
        else rng.integers(*DType(value.dtype).limits, value.shape, value.dtype, endpoint=True)
        for value in graph.inputs
    ]


def kinds(graph):
    """The names of the operators' classes, reshapes aside."""
    return [type(node.operator).__name__ for node in graph.nodes if not isinstance(node.operator, Reshape)]


def assert_equivalent(original, changed, calls=2, tolerance=1e-5):
    """The same ports, and the same results: exactly for integers, within a share of the largest for floats."""
    for before, after in zip(original.inputs + original.outputs, changed.inputs + changed.outputs, strict=True):
        assert (before.name, before.shape, before.dtype) == (after.name, after.shape, after.dtype)
    rng = np.random.default_rng(0)
    for _ in range(calls):
        inputs = random_inputs(original, rng)
        for want, got in zip(evaluate(original, inputs), evaluate(changed, inputs), strict=True):
            if want.dtype.kind == "f":
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want).max(initial=0), strict=True)
            else:
                np.testing.assert_array_equal(got, want, strict=True)


class Net:
    def __init__(self, seed=0):
        self.builder, self.inputs, self.count = GraphBuilder(), [], 0
        self.rng = np.random.default_rng(seed)

    def value(self, shape, dtype="float32", quantized=None):
        self.count += 1
        return Value(f"v{self.count}", tuple(shape), dtype, quantized)

    def input(self, shape, dtype="float32", quantized=None):
        self.inputs.append(self.value(shape, dtype, quantized))
        return self.inputs[-1]

    def weights(self, *shape):
        return constant(self.rng.normal(size=shape), np.float32)

    def add(self, operator, inputs, shape=None, dtype=None, quantized=None, label=None):
        """The output is like the first input unless told otherwise. The operator must infer `shape`, if given."""
        first = inputs[0]
        like = self.value((), dtype or first.dtype, quantized or (first.quantization if dtype is None else None))
        output = self.builder.at(label or type(operator).__name__, like.name).emit(operator, *inputs, like=like)
        assert shape is None or output.shape == tuple(shape)
        return output

    def apply(self, function, *inputs, parameters=()):
        return self.add(Elementwise(function, parameters), inputs, label=function)

    def relu(self, x):
        return self.apply("clip", x, parameters=(0.0, np.inf))

    def reshape(self, x, *shape):
        return self.add(Reshape(shape), [x])

    def transpose(self, x, *order):
        return self.add(Transpose(order), [x], [x.shape[axis] for axis in order])

    def slice(self, x, axis, start, stop, step=1):
        span = Span(start, len(range(start, stop, step)), step)
        return self.add(Slice(tuple(span if each == axis else None for each in range(len(x.shape)))), [x])

    def concat(self, axis, *parts):
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.add(Concat(axis), parts, shape)

    def convolve(self, x, weights, bias=None, stride=1, padding=0, quantized=None, **options):
        batch, *sizes, channels = x.shape
        kernel = weights.shape[1:-1]
        sizes = [(size + 2 * padding - taps) // stride + 1 for size, taps in zip(sizes, kernel, strict=True)]
        geometry = ((stride,) * len(sizes), (1,) * len(sizes), ((padding, padding),) * len(sizes))
        operator = Convolution(*geometry, groups=channels // weights.shape[-1], **options)
        inputs = [x, weights] + ([bias] if bias else [])
        return self.add(operator, inputs, (batch, *sizes, weights.shape[0]), quantized=quantized)

    def finish(self, *outputs, states=()):
        return self.builder.finish(self.inputs, outputs, states)


def activations(net, dtype):
    return None if dtype == "float32" else quantization(0.03, net.rng.integers(-128, -90) + 128 * (dtype == "uint8"))


def operands(net, x, shape, dead=(), unread=()):
    """Dead channels have no weights, or a bias that the clamp always wins against."""
    weights, bias = net.rng.normal(size=shape) / np.sqrt(np.prod(shape[1:])), net.rng.random(shape[0])
    weights[..., list(unread)] = 0
    for channel in dead:
        if net.rng.integers(2):
            weights[channel] = 0
        else:
            weights[channel], bias[channel] = weights[channel] / 20, net.rng.choice([-50, 50])
    if x.dtype == "float32":
        return constant(weights, np.float32), constant(bias, np.float32)
    scale = net.rng.uniform(0.01, 0.02, shape[0] if x.dtype == "int8" else 1)
    zero = 120 * (x.dtype == "uint8")
    stored = np.clip(np.rint(weights / scale.reshape(-1, *[1] * (len(shape) - 1))), -120, 120) + zero
    return constant(stored, x.dtype, quantization(scale, zero)), constant(bias / scale / 0.03, np.int32)


def layer(net, x, channels, kernel=1, depthwise=False, dead=(), unread=(), padding=None, stride=1):
    """A convolution with ReLU6, in the type of its input."""
    shape = (channels, kernel, kernel, 1 if depthwise else x.shape[-1])
    padding = kernel // 2 if padding is None else padding
    weights, bias = operands(net, x, shape, dead, unread)
    return net.convolve(x, weights, bias, stride, padding, quantized=activations(net, x.dtype), clamp=(0.0, 6.0))
