"""Convolutions, matrix products and pools."""

import math

import numpy as np

from tests.support.tflite_cases.table import SIZES, WIDE, makes, moved, shape_of


def weighted(net, dtype, x_shape, w_shape, axis, depth, *, per_channel=True, bias=True, narrow=False):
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
    if dtype == "int16":
        w = net.constant(net.random(w_shape, "int8"), (w_scale, 0), axis)
        offsets = net.random(channels, "int32" if narrow else "int64", (-(10**6) * depth, 10**6 * depth))
        b = net.constant(offsets, (w_scale * encoding[0], 0)) if bias else -1
        output = net.output(dtype, net.encoding(dtype, 80 * encoding[0], 800 * encoding[0]))
        return net.input(x_shape, dtype, encoding), w, b, output, activation
    weights = net.random(w_shape, dtype, (net.pick(-127, -127, -128), 127) if dtype == "int8" else None)
    w = net.constant(weights, (w_scale, net.integer(90, 170) if dtype == "uint8" else 0), axis)
    spread = int(3000 * math.sqrt(depth))
    b = net.constant(net.random(channels, "int32", (-spread, spread)), (w_scale * encoding[0], 0)) if bias else -1
    scale, zero = net.encoding(dtype, 0.3 * encoding[0], 3 * encoding[0])
    output = net.output(dtype, (scale, least if activation in (1, 3) and net.rng.random() < 0.8 else zero))
    return net.input(x_shape, dtype, encoding), w, b, output, activation


def sums_of_32_bits(net, dtype, options):
    """For int16, whether the options now say so."""
    if dtype == "int16" and net.pick(True, False):
        options["quantizedBiasType"] = net.schema.TensorType.INT32
    return "quantizedBiasType" in options


def sliding(net, dilated=True):
    """A window, the options that place it, and an image that it fits."""
    window = net.pick((1, 1), (3, 3), (3, 3), (5, 5), (net.integer(1, 5), net.integer(1, 4)))
    strides = net.pick((1, 1), (1, 1), (2, 2), (net.integer(1, 3), net.integer(1, 3)))
    dilations = net.pick((1, 1), (1, 1), (1, 1), (net.integer(1, 3), net.integer(1, 2))) if dilated else (1, 1)
    options = {"padding": net.integer(0, 1), "strideH": strides[0], "strideW": strides[1]}
    options |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]} if dilated else {}
    extents = [(k - 1) * d * options["padding"] + net.integer(1, 13) for k, d in zip(window, dilations, strict=True)]
    return window, options, [net.pick(1, 1, 1, 2), *extents]


@makes("CONV_2D", (*WIDE, "hybrid"))
def convolution(net, label, dtype):
    window, options, image = sliding(net)
    groups = 1 if dtype == "hybrid" else net.pick(1, 1, 1, 2, 3)
    channels, depth = net.pick(*SIZES) * groups, net.pick(*SIZES)
    shapes = [*image, depth * groups], [channels, *window, depth]
    narrow = sums_of_32_bits(net, dtype, options)
    x, w, b, y, activation = weighted(
        net, dtype, *shapes, 0, math.prod(window) * depth, per_channel=net.pick(True, True, False), narrow=narrow
    )
    net.add(label, [x, w, b], [y], "Conv2D", fusedActivationFunction=activation, **options)


@makes("DEPTHWISE_CONV_2D", (*WIDE, "hybrid"))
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
    kinds = {"bias": net.pick(True, False), "narrow": sums_of_32_bits(net, dtype, options)}
    x, w, b, y, activation = weighted(net, dtype, *shapes, 0, math.prod(window) * depth, **kinds)
    inputs = [net.constant([*image, channels]), w, x, b][: 3 + (b >= 0)]
    net.add(label, inputs, [y], "TransposeConv", fusedActivationFunction=activation, **options)


@makes("FULLY_CONNECTED", (*WIDE, "hybrid"))
def fully_connected(net, label, dtype):
    units, depth = net.pick(*SIZES, 65), net.pick(*SIZES, 127, 260)
    shapes = [*shape_of(net, 2, 3)[:-1], depth], [units, depth]
    x, w, b, y, activation = weighted(
        net, dtype, *shapes, 0, depth, per_channel=net.pick(True, False), bias=net.pick(True, True, False)
    )
    options = {"keepNumDims": net.pick(True, False), "asymmetricQuantizeInputs": net.pick(True, False)}
    net.add(label, [x, w, b], [y], "FullyConnected", fusedActivationFunction=activation, **options)


@makes("BATCH_MATMUL", ("float32", "int8", "int16", "hybrid"))
def batch_matmul(net, label, dtype):
    rows, depth, columns = (net.pick(*SIZES) for _ in range(3))
    adjoint_a, adjoint_b, batch = net.pick(True, False), net.pick(True, False), shape_of(net, 1, 3)[:-1]
    a_shape = [*(net.pick(n, n, 1) for n in batch), *[rows, depth][:: 1 - 2 * adjoint_a]]
    b_shape = [*(net.pick(n, n, 1) for n in batch[net.integer(0, 2) :]), *[depth, columns][:: 1 - 2 * adjoint_b]]
    if dtype == "hybrid":
        # LiteRT takes another row's scale when a hybrid product broadcasts its input, or has two axes of batch.
        a_shape, b_shape = a_shape[-3:], b_shape[-2:]
    if dtype == "hybrid" or (dtype != "int16" and net.pick(True, False)):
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


@makes("L2_POOL_2D", ("float32",))
@makes("AVERAGE_POOL_2D MAX_POOL_2D")
def pool(net, label, dtype):
    window, options, image = sliding(net, dilated=False)
    window = net.pick(window, window, image[1:])
    x, output = moved(net, dtype, [*image, net.pick(*SIZES)])
    options |= {"filterHeight": window[0], "filterWidth": window[1], "fusedActivationFunction": net.pick(0, 0, 1, 3)}
    net.add(label, [x], [output()], "Pool2D", **options)
