"""Operators that only move data."""

import math

import numpy as np

from tests.support.tflite_cases.table import REAL, SIZES, any_axis, makes, moved, shape_of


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


@makes("DEPTH_TO_SPACE SPACE_TO_DEPTH", REAL)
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


@makes("GATHER_ND SCATTER_ND", ("float32", "int8"))
def nested(net, label, dtype):
    shape = shape_of(net)
    depth, count = net.integer(1, len(shape)), net.integer(1, 9)
    indices = net.input([count, depth], "int32", domain=(0, np.array(shape[:depth]) - 1))
    if label == "GATHER_ND":
        return net.add(label, [net.input(shape, dtype), indices], [net.output(dtype)])
    net.add(label, [indices, net.input([count, *shape[depth:]], dtype), net.constant(shape)], [net.output(dtype)])


@makes("EMBEDDING_LOOKUP", ("float32", "int8", "hybrid"))
def embedding(net, label, dtype):
    shape, stored = shape_of(net, 2), "float32" if dtype == "float32" else "int8"
    encoding = (
        (net.rng.uniform(0.1, 1, net.pick(1, shape[0]) if dtype == "hybrid" else 1), 0) if stored == "int8" else None
    )
    inputs = [net.input([7], "int32", domain=(0, shape[0] - 1)), net.constant(net.random(shape, stored), encoding)]
    net.add(label, inputs, [net.output("int8", encoding) if dtype == "int8" else net.output("float32")])


@makes("DYNAMIC_UPDATE_SLICE", ("float32", "int8"))
def update(net, label, dtype):
    shape = shape_of(net)
    box, start = net.input([net.integer(1, n) for n in shape], dtype), net.input([len(shape)], "int32", domain=(-2, 9))
    net.add(label, [net.input(shape, dtype), box, start], [net.output(dtype)])


@makes("ONE_HOT", ("int32", "int64"))
def one_hot(net, label, dtype):
    shape = shape_of(net, 1, 3)
    inputs = [
        net.input(shape, dtype, domain=(-1, 6)),
        net.constant(5),
        net.input([], "float32"),
        net.input([], "float32"),
    ]
    net.add(label, inputs, [net.output("float32")], "OneHot", axis=net.integer(-1, len(shape)))


@makes("BROADCAST_ARGS", ("int32",))
def broadcast_shapes(net, label, dtype):
    shape = shape_of(net)
    net.add(label, [net.constant([net.pick(n, 1) for n in shape]), net.constant([3, *shape])], [net.output(dtype)])


@makes("DENSIFY", ("float32", "int8", "float16"))
def densify(net, label, dtype):
    """Compressed rows, perhaps of blocks."""
    (rows, columns), block = shape_of(net, 2, 2), net.pick((), (1, 4), (2, 2))
    kept, schema = net.rng.random((rows, columns)) < 0.4, net.schema
    kept[0, 0] = True
    sparse = net.constant(net.random([kept.sum(), *block], dtype))
    vector = net.pick("Int32Vector", "Uint16Vector", "Uint8Vector")
    levels = [schema.DimensionMetadataT(denseSize=size) for size in (rows, 0, *block)]
    levels[1].format = schema.DimensionType.SPARSE_CSR
    levels[1].arraySegmentsType = levels[1].arrayIndicesType = getattr(schema.SparseIndexVector, vector)
    levels[1].arraySegments = getattr(schema, f"{vector}T")([0, *np.cumsum(kept.sum(axis=1)).tolist()])
    levels[1].arrayIndices = getattr(schema, f"{vector}T")(np.nonzero(kept)[1].tolist())
    tensor = net.graph.tensors[sparse]
    tensor.shape = np.multiply([rows, columns], block or 1).tolist()
    tensor.sparsity = schema.SparsityParametersT(list(range(len(levels))), [0, 1][: len(block)], levels)
    net.add(label, [sparse], [net.output(dtype)])
