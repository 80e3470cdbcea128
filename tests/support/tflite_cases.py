"""For each TFLite operator and type, a maker of random single-operator models."""

from __future__ import annotations

import math
import zlib
from functools import partial

import numpy as np

from tests.support.tflite_models import BYTES, TfliteNet

REAL = ("float32", *BYTES)
SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 11, 13, 15, 16, 17, 19, 23, 24, 31, 32, 33, 37, 48)
MAKERS = {}  # (label, type) -> function of a net and the type; "hybrid" is int8 weights under float activations


def makes(labels, types=REAL):
    def register(maker):
        for label in labels.split():
            MAKERS.update({(label, dtype): partial(maker, label=label, dtype=dtype) for dtype in types})
        return maker

    return register


def add_case(net, label, dtype):
    MAKERS[label, dtype](net)
    return net


def case(label, dtype, seed):
    return add_case(TfliteNet([seed, zlib.crc32(f"{label} {dtype}".encode())]), label, dtype)


def shape_of(net, least=1, most=4):
    return [net.integer(1, 5) for _ in range(net.integer(least, most) - 1)] + [net.pick(*SIZES)]


def any_axis(net, rank):
    return net.integer(-rank, rank - 1)


def moved(net, dtype, shape):
    """An input, and a maker of outputs with its quantisation."""
    encoding = net.encoding(dtype)
    return net.input(shape, dtype, encoding), partial(net.output, dtype, encoding)


def weighted(net, dtype, x_shape, w_shape, axis, depth, *, per_channel=True, bias=True):
    """The input, weights, bias and output of a contraction whose results mostly stay in range."""
    channels, activation = w_shape[axis], net.pick(0, 0, 1, 1, 2, 3)
    per_channel = per_channel and dtype != "uint8"
    w_scale = net.rng.uniform(0.002, 0.02, channels if per_channel else 1) / math.sqrt(depth)
    w_scale = 2 ** np.round(np.log2(w_scale)) if net.rng.random() < 0.15 else w_scale
    if dtype in ("float32", "hybrid"):
        weights = net.random(w_shape, *(("int8", (-127, 127)) if dtype == "hybrid" else ("float32",)))
        w = net.constant(weights, (w_scale, 0) if dtype == "hybrid" else None, axis)
        b = net.constant(net.random(channels, "float32")) if bias else -1
        return net.input(x_shape, "float32"), w, b, net.output("float32"), activation
    encoding, least = net.encoding(dtype), int(np.iinfo(dtype).min)
    weights = net.random(w_shape, dtype, (net.pick(-127, -127, -128), 127) if dtype == "int8" else None)
    w = net.constant(weights, (w_scale, net.integer(90, 170) if dtype == "uint8" else 0), axis)
    spread = int(3000 * math.sqrt(depth))
    b = net.constant(net.random(channels, "int32", (-spread, spread)), (w_scale * encoding[0], 0)) if bias else -1
    scale, zero = net.encoding(dtype, 0.3 * encoding[0], 3 * encoding[0])
    output = net.output(dtype, (scale, least if activation in (1, 3) and net.rng.random() < 0.8 else zero))
    return net.input(x_shape, dtype, encoding), w, b, output, activation


def sliding(net, dilated=True):
    """A window, the options that place it, and an image that it fits."""
    window = net.pick((1, 1), (3, 3), (3, 3), (5, 5), (net.integer(1, 5), net.integer(1, 4)))
    strides = net.pick((1, 1), (1, 1), (2, 2), (net.integer(1, 3), net.integer(1, 3)))
    dilations = net.pick((1, 1), (1, 1), (1, 1), (net.integer(1, 3), net.integer(1, 2))) if dilated else (1, 1)
    options = {"padding": net.integer(0, 1), "strideH": strides[0], "strideW": strides[1]}
    options |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]} if dilated else {}
    extents = [(k - 1) * d * options["padding"] + net.integer(1, 13) for k, d in zip(window, dilations, strict=True)]
    return window, options, [net.pick(1, 1, 1, 2), *extents]


@makes("CONV_2D", (*REAL, "hybrid"))
def convolution(net, label, dtype):
    window, options, image = sliding(net)
    groups = 1 if dtype == "hybrid" else net.pick(1, 1, 1, 2, 3)
    channels, depth = net.pick(*SIZES) * groups, net.pick(*SIZES)
    shapes = [*image, depth * groups], [channels, *window, depth]
    x, w, b, y, activation = weighted(
        net, dtype, *shapes, 0, math.prod(window) * depth, per_channel=net.pick(True, True, False)
    )
    net.add(label, [x, w, b], [y], "Conv2D", fusedActivationFunction=activation, **options)


@makes("DEPTHWISE_CONV_2D", (*REAL, "hybrid"))
def depthwise(net, label, dtype):
    window, options, image = sliding(net)
    depth, multiplier = net.pick(*SIZES), net.pick(1, 1, 1, 2, 3, 8)
    shapes = [*image, depth], [1, *window, depth * multiplier]
    x, w, b, y, activation = weighted(net, dtype, *shapes, 3, math.prod(window))
    net.add(
        label,
        [x, w, b],
        [y],
        "DepthwiseConv2D",
        depthMultiplier=multiplier,
        fusedActivationFunction=activation,
        **options,
    )


@makes("TRANSPOSE_CONV")
def transposed(net, label, dtype):
    window, options, image = sliding(net, dilated=False)
    channels, depth, strides = net.pick(*SIZES[:14]), net.pick(*SIZES[:14]), (options["strideH"], options["strideW"])
    counts = [-(-(n - (k - 1) * options["padding"]) // s) for n, k, s in zip(image[1:], window, strides, strict=True)]
    shapes = [image[0], *counts, depth], [channels, *window, depth]
    x, w, b, y, activation = weighted(net, dtype, *shapes, 0, math.prod(window) * depth, bias=net.pick(True, False))
    inputs = [net.constant([*image, channels]), w, x, b][: 3 + (b >= 0)]
    net.add(label, inputs, [y], "TransposeConv", fusedActivationFunction=activation, **options)


@makes("FULLY_CONNECTED", (*REAL, "hybrid"))
def fully_connected(net, label, dtype):
    units, depth = net.pick(*SIZES, 65), net.pick(*SIZES, 127, 260)
    shapes = [*shape_of(net, 2, 3)[:-1], depth], [units, depth]
    x, w, b, y, activation = weighted(
        net, dtype, *shapes, 0, depth, per_channel=net.pick(True, False), bias=net.pick(True, True, False)
    )
    options = {"keepNumDims": net.pick(True, False), "asymmetricQuantizeInputs": net.pick(True, False)}
    net.add(label, [x, w, b], [y], "FullyConnected", fusedActivationFunction=activation, **options)


@makes("BATCH_MATMUL", ("float32", "int8", "hybrid"))
def batch_matmul(net, label, dtype):
    rows, depth, columns = (net.pick(*SIZES) for _ in range(3))
    adjoint_a, adjoint_b, batch = net.pick(True, False), net.pick(True, False), shape_of(net, 1, 3)[:-1]
    a_shape = [*(net.pick(n, n, 1) for n in batch), *[rows, depth][:: 1 - 2 * adjoint_a]]
    b_shape = [*(net.pick(n, n, 1) for n in batch[net.integer(0, 2) :]), *[depth, columns][:: 1 - 2 * adjoint_b]]
    if dtype == "hybrid":
        b_shape = b_shape[-2:]  # LiteRT takes another row's scale when a hybrid product broadcasts its input
    if dtype == "hybrid" or net.pick(True, False):
        a, b, _, y, _ = weighted(net, dtype, a_shape, b_shape, 0, depth, per_channel=False, bias=False)
    else:
        a, b = (net.input(shape, dtype, net.encoding(dtype, 0.02, 0.04)) for shape in (a_shape, b_shape))
        y = net.output(dtype, net.encoding(dtype, 0.02 * depth, 0.2 * depth))
    net.add(
        label,
        [a, b],
        [y],
        "BatchMatMul",
        adjX=adjoint_a,
        adjY=adjoint_b,
        asymmetricQuantizeInputs=net.pick(True, False),
    )


@makes("AVERAGE_POOL_2D MAX_POOL_2D")
def pool(net, label, dtype):
    window, options, image = sliding(net, dilated=False)
    window = net.pick(window, window, image[1:])
    x, output = moved(net, dtype, [*image, net.pick(*SIZES)])
    options |= {"filterHeight": window[0], "filterWidth": window[1], "fusedActivationFunction": net.pick(0, 0, 1, 3)}
    net.add(label, [x], [output()], "Pool2D", **options)


def operand_shapes(net):
    shape = shape_of(net)
    other = [net.pick(size, size, 1) for size in shape[net.integer(0, len(shape)) :]]
    return net.pick((shape, shape), (shape, other), (other, shape))


@makes("ADD SUB MUL", (*REAL, "int32", "int64"))
@makes("SQUARED_DIFFERENCE", ("float32", "int8", "int32"))
def arithmetic(net, label, dtype):
    shapes, encodings = operand_shapes(net), [net.encoding(dtype) for _ in range(2)]
    a = net.input(shapes[0], dtype, encodings[0])
    b = (
        net.input(shapes[1], dtype, encodings[1])
        if net.pick(1, 1, 0)
        else net.constant(net.random(shapes[1], dtype), encodings[1])
    )
    y = net.output(dtype, net.encoding(dtype, 0.03, 0.3))
    table = label.title() if len(label) == 3 else None
    net.add(label, [a, b], [y], table, **({"fusedActivationFunction": net.pick(0, 0, 1, 2, 3)} if table else {}))


@makes("DIV", (*REAL, "int32"))
def divide(net, label, dtype):
    shapes, least = operand_shapes(net), np.iinfo(dtype).min if dtype in BYTES else 0
    zero, domain = net.pick((least, (least + 1, least + 255)), (least + 255, (least, least + 254)))
    domain = domain if dtype in BYTES else net.pick((1, 9), (-9, -1))
    a = net.input(shapes[0], dtype, net.encoding(dtype, 0.1, 0.3))
    b = net.input(shapes[1], dtype, (net.rng.uniform(0.005, 0.02), zero) if dtype in BYTES else None, domain)
    y = net.output(dtype, net.encoding(dtype, 0.01, 0.03))
    net.add(label, [a, b], [y], "Div", fusedActivationFunction=net.pick(0, 0, 1))


@makes("PRELU")
def prelu(net, label, dtype):
    shape = shape_of(net, 2)
    slopes = net.constant(net.random(net.pick(shape[-1:], shape[1:], [1]), dtype), net.encoding(dtype, 0.002, 0.01))
    net.add(label, [net.input(shape, dtype, net.encoding(dtype)), slopes], [net.output(dtype, net.encoding(dtype))])


@makes("MAXIMUM MINIMUM", (*REAL, "int32"))
def extreme(net, label, dtype):
    encoding = net.encoding(dtype)
    net.add(label, [net.input(shape, dtype, encoding) for shape in operand_shapes(net)], [net.output(dtype, encoding)])


@makes("POW", ("float32",))
def power(net, label, dtype):
    net.add(label, [net.input(shape, dtype, domain=(0.1, 3)) for shape in operand_shapes(net)], [net.output(dtype)])


@makes("EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", ("float32", "int32"))
def comparison(net, label, dtype):
    net.add(label, [net.input(shape, dtype, domain=(-2, 2)) for shape in operand_shapes(net)], [net.output("bool")])


@makes("SELECT_V2", ("float32", "int8"))
def select(net, label, dtype):
    shapes = operand_shapes(net)
    x, output = moved(net, dtype, shapes[0])
    net.add(label, [net.input(shapes[1], "bool"), x, net.constant(net.random(shapes[0], dtype))], [output()])


@makes("RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH LEAKY_RELU GELU TANH LOGISTIC")
@makes("ABS EXP ELU", ("float32", "int8"))
@makes("NEG SQUARE FLOOR CEIL ROUND", ("float32",))
def unary(net, label, dtype):
    encoding = net.encoding(dtype, 0.005, 0.1)
    if label in ("LOGISTIC", "TANH") and dtype in BYTES:
        encoding = (1 / 256, np.iinfo(dtype).min) if label == "LOGISTIC" else (1 / 128, np.iinfo(dtype).min + 128)
    options = {
        "LEAKY_RELU": {"table": "LeakyRelu", "alpha": net.rng.uniform(-0.5, 1.5)},
        "GELU": {"table": "Gelu", "approximate": net.pick(True, False)},
    }
    x = net.input([net.pick(*SIZES), 67], dtype, net.encoding(dtype))
    net.add(label, [x], [net.output(dtype, encoding)], **options.get(label, {}))


@makes("RSQRT", ("float32", "int8"))
@makes("SQRT LOG", ("float32",))
def of_positive(net, label, dtype):
    encoding = net.encoding(dtype)
    x = net.input([net.pick(*SIZES), 67], dtype, encoding, (encoding[1], 127) if encoding else (0.01, 9))
    net.add(label, [x], [net.output(dtype, net.encoding(dtype, 0.005, 0.05))])


@makes("CAST", (*REAL, "int32", "int64", "bool"))
def cast(net, label, dtype):
    x = net.input(shape_of(net), dtype, domain=(0, 100) if dtype == "float32" else None)
    net.add(label, [x], [net.output(net.pick(*REAL, "int32", "int64", "bool"))])


@makes("QUANTIZE")
def quantize(net, label, dtype):
    encoding, result = net.encoding(dtype), net.pick(*BYTES, *(["int16"] if dtype == "float32" else []))
    wanted = net.encoding(result) or (0.001, 0)
    if encoding and net.pick(True, False):
        wanted = encoding[0], encoding[1] - np.iinfo(dtype).min + np.iinfo(result).min
    net.add(label, [net.input([*shape_of(net, 1, 2), 19], dtype, encoding)], [net.output(result, wanted)])


@makes("DEQUANTIZE", (*BYTES, "int16", "float16"))
def dequantize(net, label, dtype):
    encoding = (0.001, 0) if dtype == "int16" else net.encoding(dtype)
    net.add(label, [net.input(shape_of(net), dtype, encoding)], [net.output("float32")])


@makes("MEAN SUM REDUCE_MAX REDUCE_MIN")
@makes("REDUCE_PROD", ("float32",))
def reduction(net, label, dtype):
    shape, encoding = shape_of(net), net.encoding(dtype)
    axes = [any_axis(net, len(shape)) for _ in range(net.integer(1, 2))]
    axes = [1, 2] if len(shape) == 4 and net.pick(True, False) else axes
    wanted = net.pick(encoding, net.encoding(dtype, 0.02, 0.5)) if label in ("MEAN", "SUM") else encoding
    x = net.input(shape, dtype, encoding, (0.5, 1.5) if label == "REDUCE_PROD" else None)
    net.add(label, [x, net.constant(axes)], [net.output(dtype, wanted)], "Reducer", keepDims=net.pick(True, False))


@makes("ARG_MAX ARG_MIN", (*REAL, "int32"))
def position(net, label, dtype):
    shape, result = shape_of(net), net.pick("int32", "int64")
    x = net.input(shape, dtype, net.encoding(dtype), net.pick(None, (0, 3)))
    code = getattr(net.schema.TensorType, result.upper())
    inputs = [x, net.constant([any_axis(net, len(shape))])]
    net.add(label, inputs, [net.output(result)], label.title().replace("_", ""), outputType=code)


@makes("SOFTMAX")
def softmax(net, label, dtype):
    x = net.input([*shape_of(net)[:-1], net.pick(*SIZES, 301)], dtype, net.encoding(dtype, 0.01, 0.5))
    y = net.output(dtype, (1 / 256, np.iinfo(dtype).min) if dtype in BYTES else None)
    net.add(label, [x], [y], "Softmax", beta=net.pick(1.0, 1.0, 0.6, 2.0))


@makes("LOG_SOFTMAX", ("float32",))
@makes("L2_NORMALIZATION")
def normalization(net, label, dtype):
    encoding = net.encoding(dtype)
    near = encoding and (max(encoding[1] - 1, np.iinfo(dtype).min), encoding[1])
    x = net.input(shape_of(net), dtype, encoding, net.pick(None, None, near))
    y = net.output(dtype, (1 / 128, np.iinfo(dtype).min + 128) if encoding else None)
    net.add(label, [x], [y], "L2Norm" if label[1] == "2" else None)


@makes("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def resize(net, label, dtype):
    shape = shape_of(net, 4)
    size = net.pick([2 * shape[1], 2 * shape[2]], [net.integer(1, 14), net.integer(1, 14)])
    x, output = moved(net, dtype, shape)
    options = net.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    net.add(label, [x, net.constant(size)], [output()], label.title().replace("_", ""), **options)


@makes("RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE SHAPE TILE BROADCAST_TO REVERSE_V2")
def rearrange(net, label, dtype):
    shape = shape_of(net)
    rank, (x, output) = len(shape), moved(net, dtype, shape)
    if label == "SHAPE":
        net.add(label, [x], [net.output("int32")], "Shape", outType=net.schema.TensorType.INT32)
    elif label == "SQUEEZE":
        net.add(
            label,
            [x],
            [output()],
            "Squeeze",
            squeezeDims=[a - rank for a in range(rank) if shape[a] == 1][: net.integer(0, 2)],
        )
    elif label == "RESHAPE" and net.pick(True, False):
        net.add(label, [x], [output()], "Reshape", newShape=shape[::-1])
    else:
        argument = {
            "RESHAPE": [shape[-1], -1],
            "EXPAND_DIMS": [any_axis(net, rank + 1)],
            "TRANSPOSE": net.rng.permutation(rank).tolist(),
            "TILE": [net.integer(1, 3) for _ in shape],
            "BROADCAST_TO": [2, *(size if size > 1 else 3 for size in shape)],
            "REVERSE_V2": [any_axis(net, rank)],
        }
        net.add(label, [x, net.constant(argument[label])], [output()])


@makes("FILL", ("float32", "int32"))
def fill(net, label, dtype):
    net.add(label, [net.constant(shape_of(net)), net.input([], dtype)], [net.output(dtype)])


@makes("CONCATENATION PACK")
def join(net, label, dtype):
    shape, encoding, count = shape_of(net), net.encoding(dtype), net.integer(1, 4)
    axis, parts = any_axis(net, len(shape) + (label == "PACK")), []
    for _ in range(count):
        own = encoding
        if label == "CONCATENATION":
            shape[axis] = net.pick(*SIZES)
            own = net.pick(encoding, net.encoding(dtype)) if dtype == "uint8" else encoding
        parts.append(net.input(shape, dtype, own))
    options = {"valuesCount": count} if label == "PACK" else {}
    net.add(label, parts, [net.output(dtype, encoding)], label.title(), axis=axis, **options)


@makes("SPLIT SPLIT_V UNPACK")
def split(net, label, dtype):
    shape, count = shape_of(net), net.integer(1, 4)
    axis = any_axis(net, len(shape))
    sizes = {"SPLIT": [net.integer(1, 9)] * count, "UNPACK": [1] * count}.get(label)
    sizes = sizes or [net.integer(1, 19) for _ in range(count)]
    shape[axis] = sum(sizes)
    x, output = moved(net, dtype, shape)
    outputs = [output() for _ in sizes]
    if label == "SPLIT":
        net.add(label, [net.constant(axis), x], outputs, "Split", numSplits=count)
    elif label == "SPLIT_V":
        sizes[0] = net.pick(sizes[0], -1)
        net.add(label, [x, net.constant(sizes), net.constant(axis)], outputs, "SplitV", numSplits=count)
    else:
        net.add(label, [x], outputs, "Unpack", num=count, axis=axis)


@makes("SLICE")
def box(net, label, dtype):
    shape = shape_of(net)
    x, output = moved(net, dtype, shape)
    begins = [net.integer(0, size - 1) for size in shape]
    sizes = [net.pick(-1, net.integer(1, size - begin)) for size, begin in zip(shape, begins, strict=True)]
    net.add(label, [x, net.constant(begins), net.constant(sizes)], [output()])


@makes("STRIDED_SLICE")
def strided_slice(net, label, dtype):
    shape = shape_of(net)
    x, output = moved(net, dtype, shape)
    entries = []  # begin, end, stride, and the mask that the entry sets
    for size in shape:
        low, step = net.integer(0, size - 1), net.pick(1, 1, 2, 3)
        high = net.integer(low, size - 1)
        forward, backward = (net.pick(low, low - size), high + net.pick(1, 9), step), (high, low - size - 1, -step)
        masked = (*net.pick(forward, forward, backward), net.pick("", "", "beginMask", "endMask"))
        entries.append(net.pick(masked, masked, masked, (net.pick(low, low - size), 0, 1, "shrinkAxisMask")))
    start = net.integer(0, len(shape) - 1)
    if net.pick(True, False, False):
        entries[start : net.integer(start + 1, len(shape))] = [(0, 0, 1, "ellipsisMask")]
    elif net.pick(True, False):
        entries.insert(start, (0, 0, 1, "newAxisMask"))
    *vectors, masks = zip(*entries, strict=True)
    options = {name: sum(1 << n for n, each in enumerate(masks) if each == name) for name in masks if name}
    net.add(label, [x, *(net.constant(list(vector)) for vector in vectors)], [output()], "StridedSlice", **options)


@makes("PAD PADV2 MIRROR_PAD")
def pad(net, label, dtype):
    shape, encoding, symmetric = shape_of(net), net.encoding(dtype), net.integer(0, 1)
    most = [min(size - 1 + symmetric, 3) if label == "MIRROR_PAD" else 3 for size in shape]
    inputs = [net.input(shape, dtype, encoding), net.constant([[net.integer(0, n), net.integer(0, n)] for n in most])]
    inputs += [net.constant(net.random([1], dtype), encoding)] if label == "PADV2" else []
    options = {"table": "MirrorPad", "mode": symmetric} if label == "MIRROR_PAD" else {}
    net.add(label, inputs, [net.output(dtype, encoding)], **options)


@makes("GATHER")
def gather(net, label, dtype):
    shape = shape_of(net)
    axis = net.integer(0, len(shape) - 1)
    batch, index_type, domain = net.integer(0, axis), net.pick("int32", "int64"), (0, shape[axis] - 1)
    x, output = moved(net, dtype, shape)
    index_shape = shape[:batch] + shape_of(net, 1, 3)[:-1]
    if net.pick(True, False):
        indices = net.input(index_shape, index_type, domain=domain)
    else:
        indices = net.constant(net.random(index_shape, index_type, domain))
    net.add(label, [x, indices], [output()], "Gather", axis=net.pick(axis, axis - len(shape)), batchDims=batch)


@makes("DEPTH_TO_SPACE SPACE_TO_DEPTH")
def depth_and_space(net, label, dtype):
    block = net.integer(1, 3)
    factors = [1, 1, 1, block**2] if label[0] == "D" else [1, block, block, 1]
    x, output = moved(net, dtype, np.multiply(shape_of(net, 4), factors))
    net.add(label, [x], [output()], label.title().replace("_", ""), blockSize=block)


@makes("BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND")
def batch_and_space(net, label, dtype):
    shape = shape_of(net, 3)
    blocks = [net.integer(1, 3) for _ in shape[1:-1]]
    sides = [[net.integer(0, block - 1), net.integer(0, 1)] for block in blocks]
    if label[0] == "B":
        shape = [shape[0] * math.prod(blocks), *(size + 1 for size in shape[1:-1]), shape[-1]]
    else:
        shape[1:-1] = [(n + 1) * block - sum(pair) for n, block, pair in zip(shape[1:-1], blocks, sides, strict=True)]
    x, output = moved(net, dtype, shape)
    net.add(label, [x, net.constant(blocks), net.constant(sides)], [output()])


@makes("UNIDIRECTIONAL_SEQUENCE_LSTM", ("float32", "int8", "hybrid"))
def lstm(net, label, dtype):
    steps, batch, depth, units = net.integer(1, 6), net.integer(1, 3), net.pick(*SIZES), net.pick(*SIZES[2:])
    coupled, peeps, normalizes, projects = (net.pick(True, False, False) for _ in range(4))
    time_major, integer = net.pick(True, False), dtype == "int8"
    width = net.integer(1, units) if projects and not (integer and peeps) else units  # wider ones crash LiteRT
    kind, hidden = "int8" if integer else "float32", net.encoding(dtype, 0.006, 0.01)
    state = net.encoding(dtype, 0.01, 0.03) if projects else hidden
    weight, wide, bias = (
        "float32" if dtype == "float32" else "int8",
        "int16" if integer else kind,
        "int32" if integer else kind,
    )

    def constant(shape, stored):
        most = {"float32": 0.3, "int8": 127, "int16": 30000, "int32": 5000}[stored]
        encoding = None if stored == "float32" else (net.rng.uniform(0.15, 0.5) / most, 0)
        return net.constant(net.random(shape, stored, (-most, most)), encoding)

    def gates(shape, stored, count=4, present=True):
        return [constant(shape, stored) if present and (n or not coupled) else -1 for n in range(count)]

    x = net.input([steps, batch, depth] if time_major else [batch, steps, depth], kind, net.encoding(dtype))
    inputs = [x, *gates([units, depth], weight), *gates([units, width], weight)]
    inputs += [*gates([units], wide if integer else weight, 3, peeps), *gates([units], bias)]
    inputs += [constant([width, units], weight), net.pick(constant([width], bias), -1)] if projects else [-1, -1]
    inputs.append(net.tensor(kind, state, [batch, width], variable=True))
    inputs.append(net.tensor(wide, (2.0 ** -net.integer(9, 15), 0) if integer else None, [batch, units], variable=True))
    inputs += gates([units], wide, 4, normalizes)
    options = {"cellClip": net.pick(0.0, 10.0, 0.7), "projClip": net.pick(0.0, 0.3), "timeMajor": time_major}
    options |= {
        "fusedActivationFunction": net.pick(4, 4, 4 if integer else 1),
        "asymmetricQuantizeInputs": net.pick(True, False),
    }
    operator = net.add(label, inputs, [net.output(kind, state)], "UnidirectionalSequenceLSTM", **options)
    if integer:
        sums = [net.tensor("int16", (net.rng.uniform(2e-4, 1e-3), 0), [0]) for _ in range(4)]
        operator.intermediates = [*sums, net.tensor("int8", hidden, [0])]


@makes("VAR_HANDLE", ("float32", "int8"))
def ring_buffer(net, label, dtype):
    """Also READ_VARIABLE, ASSIGN_VARIABLE and CALL_ONCE, as a streaming model uses them."""
    kept, fresh, width, encoding = net.integer(1, 5), net.integer(1, 3), net.pick(*SIZES), net.encoding(dtype)
    name, main = f"ring{len(net.model.subgraphs)}", net.graph

    def handle():
        net.add(label, [], [result := net.tensor("resource")], "VarHandle", container="", sharedName=name)
        return result

    net.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=len(net.model.subgraphs))
    ring, old, new = handle(), net.tensor(dtype, encoding, [kept, width]), net.tensor(dtype, encoding)
    net.add("READ_VARIABLE", [ring], [old])
    joined = net.output(dtype, encoding)
    net.add("CONCATENATION", [old, net.input([fresh, width], dtype, encoding)], [joined], "Concatenation", axis=0)
    net.add("SLICE", [joined, net.constant([fresh, 0]), net.constant([-1, -1])], [new])
    net.add("ASSIGN_VARIABLE", [ring, new], [])
    net.begin_graph()
    net.add("ASSIGN_VARIABLE", [handle(), net.constant(net.random([kept, width], dtype), encoding)], [])
    net.graph = main
