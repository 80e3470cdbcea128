"""Builds small graphs by hand for the tests of passes and plans."""

import numpy as np

from edgec.graph.builder import GraphBuilder
from edgec.graph.evaluate import evaluate
from edgec.ir.dtypes import is_float, limits
from edgec.ops.convolution import Convolution
from edgec.ops.elementwise import Elementwise
from edgec.ops.movement import Concat, Reshape, Slice, Transpose
from edgec.ops.operator import Quantization, Value


def quantization(scale, zero_point=0, axis=0):
    scale = np.atleast_1d(np.asarray(scale, np.float32))
    return Quantization(scale, np.broadcast_to(np.asarray(zero_point, np.int64), scale.shape), axis)


def constant(array, dtype=None, quantized=None):
    array = np.asarray(array, dtype)
    return Value("constant", array.shape, array.dtype.name, quantized, array)


def random_inputs(graph, rng):
    return [
        rng.normal(size=value.shape).astype(value.dtype)
        if is_float(value.dtype)
        else rng.integers(*limits(value.dtype), value.shape, value.dtype, endpoint=True)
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
        """The output is like the first input unless told otherwise."""
        first = inputs[0]
        quantized = quantized or (first.quantization if dtype is None else None)
        output = self.value(first.shape if shape is None else shape, dtype or first.dtype, quantized)
        return self.builder.add(operator, inputs, [output], label or type(operator).__name__)[0]

    def apply(self, function, *inputs, parameters=()):
        shape = np.broadcast_shapes(*(value.shape for value in inputs))
        return self.add(Elementwise(function, parameters), inputs, shape, label=function)

    def relu(self, x):
        return self.apply("clip", x, parameters=(0.0, np.inf))

    def reshape(self, x, *shape):
        return self.add(Reshape(), [x], shape)

    def transpose(self, x, *order):
        return self.add(Transpose(order), [x], [x.shape[axis] for axis in order])

    def slice(self, x, axis, start, stop, step=1):
        starts, steps, shape = [0] * len(x.shape), [1] * len(x.shape), list(x.shape)
        starts[axis], steps[axis], shape[axis] = start, step, len(range(start, stop, step))
        return self.add(Slice(tuple(starts), tuple(steps)), [x], shape)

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
