"""Elementwise operators, reductions and resizing."""

import numpy as np

from tests.support.tflite_cases.table import REAL, SIZES, WIDE, any_axis, makes, moved, shape_of
from tests.support.tflite_models import BYTES


def operand_shapes(net):
    shape = shape_of(net)
    other = [net.pick(size, size, 1) for size in shape[net.integer(0, len(shape)) :]]
    return net.pick((shape, shape), (shape, other), (other, shape))


@makes("ADD SUB MUL", (*WIDE, "int32", "int64"))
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


@makes("ADD SUB", ("int16 in powers of two",))
def by_shifts(net, label, dtype):
    shape, shifts = shape_of(net), net.pick((0, 0), (0, net.integer(1, 9)), (net.integer(1, 9), 0))
    inputs = [net.input(shape, "int16", (2.0 ** (-9 - shift), 0)) for shift in shifts]
    net.add(
        label, inputs, [net.output("int16", (2.0**-9, 0))], label.title(), potScaleInt16=net.pick(True, True, False)
    )


@makes("DIV", (*WIDE, "int32"))
def divide(net, label, dtype):
    shapes, least = operand_shapes(net), np.iinfo(dtype).min if dtype in BYTES else 0
    zero, domain = net.pick((least, (least + 1, least + 255)), (least + 255, (least, least + 254)))
    domain = domain if dtype in BYTES else net.pick((1, 9), (-9, -1))
    a = net.input(shapes[0], dtype, net.encoding(dtype, 0.1, 0.3))
    b_encoding = (net.rng.uniform(0.005, 0.02), zero) if dtype in BYTES else (9.7, 0) if dtype == "int16" else None
    b = net.input(shapes[1], dtype, b_encoding, domain)
    y = net.output(dtype, net.encoding(dtype, 0.01, 0.03))
    net.add(label, [a, b], [y], "Div", fusedActivationFunction=net.pick(0, 0, 1))


@makes("PRELU")
def prelu(net, label, dtype):
    shape = shape_of(net, 2)
    kind = "int8" if dtype == "int16" else dtype
    slopes = net.constant(net.random(net.pick(shape[-1:], shape[1:], [1]), kind), net.encoding(kind, 0.002, 0.01))
    net.add(label, [net.input(shape, dtype, net.encoding(dtype)), slopes], [net.output(dtype, net.encoding(dtype))])


@makes("MAXIMUM MINIMUM", (*WIDE, "int32"))
def extreme(net, label, dtype):
    encoding = net.encoding(dtype)
    net.add(label, [net.input(shape, dtype, encoding) for shape in operand_shapes(net)], [net.output(dtype, encoding)])


@makes("POW", ("float32",))
def power(net, label, dtype):
    net.add(label, [net.input(shape, dtype, domain=(0.1, 3)) for shape in operand_shapes(net)], [net.output(dtype)])


@makes("FLOOR_DIV FLOOR_MOD", ("float32", "int8", "int16", "int32"))
def floor_divide(net, label, dtype):
    a, b = operand_shapes(net)
    inputs = [net.input(a, dtype, domain=(-99, 99)), net.input(b, dtype, domain=net.pick((1, 9), (-9, -1)))]
    net.add(label, inputs, [net.output(dtype)])


@makes("LOGICAL_AND LOGICAL_OR LOGICAL_NOT", ("bool",))
def logic(net, label, dtype):
    shapes = operand_shapes(net)[: 1 + (label != "LOGICAL_NOT")]
    net.add(label, [net.input(shape, dtype) for shape in shapes], [net.output(dtype)])


@makes("ADD_N CUMSUM", ("float32", "int32"))
def add_up(net, label, dtype):
    shape = shape_of(net)
    if label == "ADD_N":
        return net.add(label, [net.input(shape, dtype) for _ in range(net.integer(2, 5))], [net.output(dtype)])
    inputs = [net.input(shape, dtype), net.constant(any_axis(net, len(shape)))]
    net.add(
        label, inputs, [net.output(dtype)], "Cumsum", exclusive=net.pick(True, False), reverse=net.pick(True, False)
    )


@makes("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL", (*WIDE, "int32"))
def comparison(net, label, dtype):
    """Few values, and scales in a simple ratio, give ties."""
    first, domain = net.encoding(dtype), (0, 6)
    encodings = [
        first and (first[0] * net.pick(1, 1, 2, 1.5, 1.003), net.integer(0, 2) * (dtype in BYTES)) for _ in "ab"
    ]
    inputs = [net.input(shape, dtype, each, domain) for shape, each in zip(operand_shapes(net), encodings, strict=True)]
    net.add(label, inputs, [net.output("bool")])


@makes("SELECT SELECT_V2", ("float32", "int8", "int16"))
def select(net, label, dtype):
    shape, test = operand_shapes(net) if label == "SELECT_V2" else (shape := shape_of(net), net.pick(shape, shape[:1]))
    encoding = net.encoding(dtype)
    sides = net.input(shape, dtype, encoding), net.constant(net.random(shape, dtype), encoding)
    declared = np.broadcast_shapes(shape, test) if label == "SELECT_V2" else shape  # LiteRT keeps it for one element
    net.add(label, [net.input(test, "bool"), *sides], [net.output(dtype, encoding, declared)])


@makes("RELU RELU6 LEAKY_RELU GELU TANH LOGISTIC")
@makes("RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH", REAL)
@makes("ABS EXP", ("float32", "int8", "int16"))
@makes("ELU", ("float32", "int8"))
@makes("NEG SQUARE FLOOR CEIL ROUND SIN COS SIGN ZEROS_LIKE", ("float32",))
def unary(net, label, dtype):
    encoding = net.encoding(dtype, 0.005, 0.1)
    if label in ("LOGISTIC", "TANH") and dtype in BYTES:
        encoding = (1 / 256, np.iinfo(dtype).min) if label == "LOGISTIC" else (1 / 128, np.iinfo(dtype).min + 128)
    if label in ("LOGISTIC", "TANH") and dtype == "int16":
        encoding = 2.0**-15, 0
    options = {
        "LEAKY_RELU": {"table": "LeakyRelu", "alpha": net.rng.uniform(-0.5, 1.5)},
        "GELU": {"table": "Gelu", "approximate": net.pick(True, False)},
    }
    x = net.input([net.pick(*SIZES), 67], dtype, net.encoding(dtype))
    net.add(label, [x], [net.output(dtype, encoding)], **options.get(label, {}))


@makes("RSQRT SQRT LOG", ("float32", "int8", "int16"))
def of_positive(net, label, dtype):
    encoding = net.encoding(dtype)
    x = net.input(
        [net.pick(*SIZES), 67], dtype, encoding, (encoding[1], np.iinfo(dtype).max) if encoding else (0.01, 9)
    )
    net.add(label, [x], [net.output(dtype, net.encoding(dtype, 0.005, 0.05))])


@makes("CAST", (*REAL, "int32", "int64", "bool"))
def cast(net, label, dtype):
    x = net.input(shape_of(net), dtype, domain=(0, 100) if dtype == "float32" else None)
    net.add(label, [x], [net.output(net.pick(*REAL, "int32", "int64", "bool"))])


@makes("QUANTIZE", REAL)
def quantize(net, label, dtype):
    encoding, result = net.encoding(dtype), net.pick(*BYTES, *(["int16"] if dtype == "float32" else []))
    wanted = net.encoding(result) or (0.001, 0)
    if encoding and net.pick(True, False):
        wanted = encoding[0], encoding[1] - np.iinfo(dtype).min + np.iinfo(result).min
    net.add(label, [net.input([*shape_of(net, 1, 2), 19], dtype, encoding)], [net.output(result, wanted)])


@makes("QUANTIZE", ("int16",))
def narrow(net, label, dtype):
    result = net.pick("int8", "int16")
    net.add(label, [net.input(shape_of(net), dtype, net.encoding(dtype))], [net.output(result, net.encoding(result))])


@makes("DEQUANTIZE", (*BYTES, "int16", "float16"))
def dequantize(net, label, dtype):
    encoding = (0.001, 0) if dtype == "int16" else net.encoding(dtype)
    net.add(label, [net.input(shape_of(net), dtype, encoding)], [net.output("float32")])


@makes("MEAN SUM REDUCE_MAX REDUCE_MIN")
@makes("REDUCE_PROD", ("float32",))
@makes("REDUCE_ALL REDUCE_ANY", ("bool",))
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
    y = net.output(
        dtype, (1 / 256, np.iinfo(dtype).min) if dtype in BYTES else (2**-15, 0) if dtype == "int16" else None
    )
    net.add(label, [x], [y], "Softmax", beta=net.pick(1.0, 1.0, 0.6, 2.0))


@makes("LOG_SOFTMAX", REAL)
def log_softmax(net, label, dtype):
    x = net.input([*shape_of(net)[:-1], net.pick(*SIZES, 301)], dtype, net.encoding(dtype, 0.003, 0.5))
    net.add(label, [x], [net.output(dtype, (1 / 16, np.iinfo(dtype).max) if dtype in BYTES else None)])


@makes("L2_NORMALIZATION", REAL)
def normalization(net, label, dtype):
    encoding = net.encoding(dtype)
    near = encoding and (max(encoding[1] - 1, np.iinfo(dtype).min), encoding[1])
    x = net.input(shape_of(net), dtype, encoding, net.pick(None, None, near))
    y = net.output(dtype, (1 / 128, np.iinfo(dtype).min + 128) if encoding else None)
    net.add(label, [x], [y], "L2Norm")


@makes("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def resize(net, label, dtype):
    shape = shape_of(net, 4)
    enlarged = [net.pick(1, 2, 2, 4, 8, 16) * side for side in shape[1:3]]
    size = net.pick(enlarged, [net.integer(1, 14), net.integer(1, 14)])
    x, output = moved(net, dtype, shape)
    options = net.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})
    net.add(label, [x, net.constant(size)], [output()], label.title().replace("_", ""), **options)
