"""Random networks of the layers that real models mix, at awkward sizes, in float or in QDQ form."""

from __future__ import annotations

import random
from pathlib import Path

import numpy as np

from tests.support.onnx_models import F, OnnxNet

_CHANNELS = [1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 33]


class _Grower:
    """Each layer takes a tensor and its NCHW shape, and returns the next pair."""

    def __init__(self, net: OnnxNet, rng: random.Random, dtype: str | None) -> None:
        self.net, self.rng, self.dtype = net, rng, dtype
        self.earlier: list[tuple[str, list[int]]] = []

    def snapped(self, x):
        """Scales are powers of two, so that the floats of a QDQ group are exact."""
        if self.dtype is None:
            return x
        quantization = self.net.quantization(self.dtype, 1 / 32, exact=True)
        return self.net("DequantizeLinear", self.net("QuantizeLinear", x, *quantization), *quantization)

    def weights(self, depth, *shape):
        return self.snapped(self.net.random(*shape) / F(depth**0.5))

    def conv(self, x, shape):
        rng, (batch, channels, *spatial) = self.rng, shape
        groups = rng.choice([1, 1, 1, channels, channels, 2 - channels % 2])
        count = groups * (rng.choice(_CHANNELS) if groups < 3 else rng.choice([1, 1, 1, 2]))
        kernel, stride = rng.choice([[1, 1], [3, 3], [3, 3], [5, 5], [1, 3], [2, 1]]), rng.choice([1, 1, 2])
        w = self.weights(channels // groups * kernel[0] * kernel[1], count, channels // groups, *kernel)
        bias = None if self.dtype else self.net.random(count)
        y = self.net("Conv", x, w, bias, group=groups, strides=[stride] * 2, auto_pad="SAME_UPPER")
        y = self.net("Relu", y) if rng.random() < 0.5 else y
        return y, [batch, count, *(-(-size // stride) for size in spatial)]

    def deconv(self, x, shape):
        count, size = self.rng.choice(_CHANNELS), self.rng.choice([2, 4])
        w = self.weights(shape[1], shape[1], count, size, size)
        y = self.net("ConvTranspose", x, w, strides=[2, 2], pads=[size // 2 - 1] * 4)
        return y, [shape[0], count, shape[2] * 2, shape[3] * 2]

    def pool(self, x, shape):
        kind = self.rng.choice(["MaxPool", "AveragePool"])
        y = self.net(kind, x, kernel_shape=[2, 2], strides=[2, 2], auto_pad="SAME_UPPER")
        return y, [*shape[:2], *(-(-size // 2) for size in shape[2:])]

    def upsample(self, x, shape):
        y = self.net("Resize", x, None, F([1, 1, 2, 2]), mode=self.rng.choice(["nearest", "linear"]))
        return y, [*shape[:2], shape[2] * 2, shape[3] * 2]

    def pad(self, x, shape):
        pads = [self.rng.randrange(min(3, size)) * (axis > 0) for axis, size in enumerate(shape) for _ in "ab"]
        y = self.net(
            "Pad", x, pads[::2] + pads[1::2], mode=self.rng.choice(["constant", "constant", "edge", "reflect"])
        )
        return y, [size + sum(pads[2 * axis : 2 * axis + 2]) for axis, size in enumerate(shape)]

    def crop(self, x, shape):
        axis, step = self.rng.randint(1, 3), self.rng.choice([1, 1, 2, -1])
        start = self.rng.randrange(shape[axis])
        y = self.net("Slice", x, [start], [step * 1000], [axis], [step])
        return y, [*shape[:axis], len(range(shape[axis])[start::step]), *shape[axis + 1 :]]

    def transpose(self, x, shape):
        order = [0, *self.rng.sample([1, 2, 3], 3)]
        return self.net("Transpose", x, perm=order), [shape[axis] for axis in order]

    def reshape(self, x, shape):
        new = [shape[0], *self.rng.sample(shape[1:], 3)]
        return self.net("Reshape", x, new), new

    def dense(self, x, shape):
        count = self.rng.choice(_CHANNELS)
        return self.net("MatMul", x, self.weights(shape[3], shape[3], count)), [*shape[:3], count]

    def gram(self, x, shape):
        y = self.net("MatMul", x, self.net("Transpose", x, perm=[0, 1, 3, 2]))
        return self.net("Mul", self.snapped(y), F(1 / 8)), [*shape[:3], shape[2]]

    def merge(self, x, shape):
        other = self.rng.choice([name for name, sizes in self.earlier if sizes == shape])
        if self.rng.random() < 0.6:
            return self.net(self.rng.choice(["Add", "Add", "Sub", "Mul", "Max"]), x, other), shape
        axis = self.rng.choice([1, 1, 2, 3])
        return self.net("Concat", x, other, axis=axis), [*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]]

    def scale(self, x, shape):
        sizes = [self.rng.choice([1, size]) for size in shape[self.rng.randrange(4) :]]
        return self.net(self.rng.choice(["Add", "Mul"]), x, self.weights(1, *sizes)), shape

    def peak(self, x, shape):
        axes = self.rng.sample([1, 2, 3], self.rng.randint(1, 3))
        return self.net("Add", x, self.snapped(self.net(self.rng.choice(["ReduceMax", "ReduceMin"]), x, axes))), shape

    def function(self, x, shape):
        return self.net(self.rng.choice(["Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Erf", "Softplus"]), x), shape

    def normalize(self, x, shape):
        axis = self.rng.randint(1, 3)
        match self.rng.randrange(4):
            case 0:
                return self.net(self.rng.choice(["Softmax", "LogSoftmax"]), x, axis=axis), shape
            case 1:
                return self.net("LayerNormalization", x, self.net.random(*shape[axis:]), axis=axis, epsilon=0.1), shape
            case 2:
                return self.net("Mul", x, self.net("Sigmoid", self.net("GlobalAveragePool", x))), shape
        return self.net("BatchNormalization", x, *(abs(self.net.random(shape[1])) + F(0.5) for _ in range(4))), shape


def random_net(folder: Path, seed: int) -> OnnxNet:
    """In QDQ form it keeps to layers whose results are exact, so any difference is a fault."""
    net, rng = OnnxNet(folder, seed=seed), random.Random(seed)
    grow = _Grower(net, rng, rng.choice([None, None, "int8", "uint8"]))
    layers = [grow.conv] * 5 + [grow.merge] * 2 + [grow.deconv, grow.pool, grow.upsample, grow.pad, grow.crop]
    layers += [grow.transpose, grow.reshape, grow.dense, grow.gram, grow.scale, grow.peak]
    layers += [] if grow.dtype else [grow.function, grow.normalize] * 2
    shape = [rng.choice([1, 1, 1, 2]), rng.choice(_CHANNELS), rng.randint(1, 14), rng.randint(1, 14)]
    grow.earlier.append((grow.snapped(net.input(*shape)), shape))
    while len(grow.earlier) < 7 and np.prod(grow.earlier[-1][1]) < 20_000:
        x, shape = rng.choice(layers)(*grow.earlier[-1])
        grow.earlier.append((grow.snapped(x), shape))
    net.save(*dict.fromkeys([grow.earlier[-1][0], rng.choice(grow.earlier[1:])[0]]))
    return net
