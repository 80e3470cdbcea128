"""Operators that move elements, or that make and read shapes."""

from __future__ import annotations

from edgec.importers.tflite.site import ANY, BYTES, FLOAT, INTEGERS, NUMBERS, WIDE, Site, converts
from edgec.ir.dtypes import FLOAT32, INT32
from edgec.ops.movement import DepthToSpace, Gather, GatherND, PadMode, SpaceToDepth
from edgec.ops.operator import NO_CLAMP, Value
from edgec.ops.quantized import unary
from edgec.ops.quantized.table import LookupTable
from edgec.ops.scatter import ScatterND, UpdateSlice
from edgec.ops.shapes import MAX_RANK, Span, Unsupported, broadcast, positive_axes, positive_axis, require


@converts("SHAPE", ANY)
def _shape(site: Site) -> Value:
    require(site.output().dtype in INTEGERS, "it must give integers")
    return site.sizes(site.input().shape, site.output().dtype)


@converts("RESHAPE", ANY)
def _reshape(site: Site) -> Value:
    if (given := site.optional(1)) and len(given.shape) == 1 and given.dtype == INT32:
        return site.reshape(site.input(), site.integers(1, "shape"))
    shape: list[int] = list(site.option("NewShape", ()))
    return site.reshape(site.input(), [] if shape == [0] else shape)  # how old files write a scalar


converts("DENSIFY", ANY)(lambda site: site.input())  # a sparse tensor is read as a dense one
converts("ZEROS_LIKE", ANY)(lambda site: site.filled(site.input().shape, 0, site.input().dtype))
converts("SQUEEZE", ANY)(lambda site: site.squeeze(site.input(), site.option("SqueezeDims", ())))
converts("EXPAND_DIMS", ANY)(lambda site: site.unsqueeze(site.input(), site.integers(1, "axis", 1)))
converts("TILE", ANY)(lambda site: site.tile(site.input(), site.integers(1, "multiples", len(site.input().shape))))
converts("BROADCAST_TO", ANY)(lambda site: site.expand(site.input(), site.integers(1, "shape")))
converts("FILL", ANY, operand=1)(lambda site: site.expand(site.input(1), site.integers(0, "shape")))
converts("DEPTH_TO_SPACE", ANY)(lambda site: site.emit(DepthToSpace(site.option("BlockSize", 0)), site.input(0, [4])))
converts("SPACE_TO_DEPTH", ANY)(lambda site: site.emit(SpaceToDepth(site.option("BlockSize", 0)), site.input(0, [4])))


@converts("TRANSPOSE", ANY)
def _transpose(site: Site) -> Value:
    return site.transpose(site.input(), positive_axes(site.integers(1, "permutation"), len(site.input().shape)))


@converts("CONCATENATION PACK", ANY)
def _join(site: Site) -> Value:
    parts, axis = site.all_inputs(), site.option("Axis", 0)
    output = site.output(site.same_type(*parts))
    if site.clamp() != NO_CLAMP:
        raise Unsupported("a fused activation is not supported")

    def rescaled(x: Value) -> Value:
        same = (x.scale, x.zero_point) == (output.scale, output.zero_point)
        if x.dtype not in BYTES or same or not (x.quantization and output.quantization):
            return x
        return site.emit(LookupTable(unary.concatenated(x, output)), x, like=output)

    return site.concat([rescaled(site.unsqueeze(x, [axis]) if site.label == "PACK" else x) for x in parts], axis)


@converts("SLICE", ANY)
def _slice(site: Site) -> Value:
    x = site.input()
    begins, sizes = site.integers(1, "start", len(x.shape)), site.integers(2, "size", len(x.shape))
    spans = [Span(b, extent - b if n == -1 else n) for b, n, extent in zip(begins, sizes, x.shape, strict=True)]
    fits = all(0 <= b <= b + n <= extent for (b, n, _), extent in zip(spans, x.shape, strict=True))
    require(fits, f"it takes {sizes} elements from {begins} of {list(x.shape)}")
    return site.slice(x, dict(enumerate(spans)))


@converts("STRIDED_SLICE", ANY)
def _strided_slice(site: Site) -> Value:
    x, begins = site.input(), site.integers(1, "start")
    ends, steps = site.integers(2, "end", len(begins)), site.integers(3, "stride", len(begins))

    def masked(name: str, entry: int) -> bool:
        return bool(site.option(f"{name}Mask", 0) >> entry & 1)

    ellipses = [entry for entry in range(len(begins)) if masked("Ellipsis", entry)]
    named = sum(entry not in ellipses and not masked("NewAxis", entry) for entry in range(len(begins)))
    require(len(ellipses) <= 1 and named <= len(x.shape), f"it names {named} axes of {list(x.shape)}")
    axis, spans, shape = 0, {}, list[int]()
    for entry, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if entry in ellipses:
            shape += x.shape[axis : (axis := axis + len(x.shape) - named)]
        elif masked("NewAxis", entry):
            shape.append(1)
        else:
            start, shrinks = None if masked("Begin", entry) else begin, masked("ShrinkAxis", entry)
            stop = None if shrinks or masked("End", entry) else end + begin * site.option("Offset", False)
            span = Span.of(slice(start, stop, step), x.shape[axis])
            require(span.length or not shrinks, f"it takes element {begin} of {x.shape[axis]}")
            spans[axis], axis = Span(span.start, 1) if shrinks else span, axis + 1
            shape += [] if shrinks else [span.length]
    return site.reshape(site.slice(x, spans), [*shape, *x.shape[axis:]])


@converts("SPLIT", ANY, operand=1)
def _split(site: Site) -> list[Value]:
    x, count = site.input(1), max(len(site.record.outputs), 1)
    axis = site.axis(0, len(x.shape))
    return site.split(x, axis, [x.shape[axis] // count] * count)


@converts("SPLIT_V", ANY)
def _split_v(site: Site) -> list[Value]:
    x, sizes = site.input(), site.integers(1, "sizes", len(site.record.outputs))
    axis = site.axis(2, len(x.shape))
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    return site.split(x, axis, sizes)


@converts("UNPACK", ANY)
def _unpack(site: Site) -> list[Value]:
    x, axis = site.input(), positive_axis(site.option("Axis", 0), len(site.input().shape))
    require(x.shape[axis] == len(site.record.outputs), f"it needs {x.shape[axis]} outputs")
    return site.unstack(x, axis)


def _sides(site: Site, index: int, role: str, axes: int) -> list[tuple[int, int]]:
    amounts = site.integers(index, role, 2 * axes)
    require(min(amounts, default=0) >= 0, f"it has negative {role}")
    return list(zip(amounts[::2], amounts[1::2], strict=True))


@converts("PAD PADV2 MIRROR_PAD", ANY)
def _pad(site: Site) -> Value:
    x, fill = site.input(), site.output(site.input().dtype).zero_point
    if given := site.optional(2):
        require(given.dtype == x.dtype, "its value has another type")
        fill = site.scalar(2, "value")
    mode: PadMode = "constant" if site.label != "MIRROR_PAD" else "symmetric" if site.option("Mode", 0) else "reflect"
    return site.pad(x, _sides(site, 1, "padding", len(x.shape)), mode, fill)


@converts("GATHER", ANY)
def _gather(site: Site) -> Value:
    x, indices, batch = site.input(0), site.input(1), site.option("BatchDims", 0)
    axis = positive_axis(site.option("Axis", 0), len(x.shape))
    return site.gather(Gather(axis, batch + len(indices.shape) * (batch < 0)), x, indices)


@converts("GATHER_ND", ANY)
def _gather_nd(site: Site) -> Value:
    return site.gather(GatherND(), site.input(0), site.input(1))


@converts("EMBEDDING_LOOKUP", WIDE, operand=1)
def _embedding_lookup(site: Site) -> Value:
    ids, table = site.input(0, [1]), site.input(1, range(2, MAX_RANK + 1))
    rows = site.gather(Gather(0), table, ids)
    if site.output().dtype == table.dtype:
        return rows
    require(table.scales.size in (1, table.shape[0]), "its table needs one scale, or one for each row")
    scales = site.literal(table.scales)
    scales = site.gather(Gather(0), scales, ids) if table.per_axis else scales
    return site.apply("mul", site.cast(rows, FLOAT32), site.along(scales, 0, rows))


@converts("SCATTER_ND", NUMBERS, operand=1)
def _scatter_nd(site: Site) -> Value:
    indices, updates = site.input(0), site.input(1)
    require(indices.dtype in INTEGERS, "its indices must be integers")
    return site.emit(ScatterND("add"), site.filled(site.integers(2, "shape"), 0, updates.dtype), indices, updates)


@converts("DYNAMIC_UPDATE_SLICE", ANY)
def _dynamic_update_slice(site: Site) -> Value:
    site.same_type(site.input(0), site.input(1))
    require(site.input(2).dtype in INTEGERS, "its start must be integers")
    return site.emit(UpdateSlice(), site.input(0), site.input(1), site.input(2))


@converts("ONE_HOT", INTEGERS)
def _one_hot(site: Site) -> Value:
    on, off = (site.reshape(site.input(index), ()) for index in (2, 3))
    site.same_type(on, off)
    return site.one_hot(site.input(), site.integers(1, "depth", 1)[0], site.option("Axis", 0), on, off)


@converts("BROADCAST_ARGS", INTEGERS)
def _broadcast_args(site: Site) -> Value:
    return site.literal(broadcast(site.integers(0, "shape"), site.integers(1, "shape")), site.input().dtype)


@converts("REVERSE_V2", ANY)
def _reverse(site: Site) -> Value:
    axes = positive_axes(site.integers(1, "axes"), len(site.input().shape))
    return site.slice(site.input(), dict.fromkeys(axes, slice(None, None, -1)))


def _blocks(site: Site) -> tuple[Value, list[int], list[tuple[int, int]]]:
    """The input, the size of a block, and the padding or the crops of every axis."""
    x = site.input(0, [3, 4])
    blocks = site.integers(1, "block shape", len(x.shape) - 2)
    require(min(blocks) > 0, f"it has blocks of {blocks}")
    return x, blocks, [(0, 0), *_sides(site, 2, "margins", len(blocks)), (0, 0)]


@converts("SPACE_TO_BATCH_ND", ANY)
def _space_to_batch(site: Site) -> Value:
    x, blocks, padding = _blocks(site)
    x = site.pad(x, padding, "constant", site.output(x.dtype).zero_point)
    (batch, *spatial, depth), last = x.shape, 2 * len(blocks) + 1
    counts = [size // block for size, block in zip(spatial, blocks, strict=True)]
    x = site.reshape(x, (batch, *(size for pair in zip(counts, blocks, strict=True) for size in pair), depth))
    return site.reshape(site.transpose(x, (*range(2, last, 2), 0, *range(1, last, 2), last)), (-1, *counts, depth))


@converts("BATCH_TO_SPACE_ND", ANY)
def _batch_to_space(site: Site) -> Value:
    x, blocks, crops = _blocks(site)
    (_, *counts, depth), axes = x.shape, len(blocks)
    x = site.reshape(x, (*blocks, -1, *counts, depth))
    x = site.transpose(x, (axes, *(axis for n in range(axes) for axis in (axes + 1 + n, n)), 2 * axes + 1))
    x = site.reshape(x, (-1, *(count * block for count, block in zip(counts, blocks, strict=True)), depth))
    return site.pad(x, [(-low, -high) for low, high in crops])


@converts("RANGE", (*FLOAT, *INTEGERS))
def _range(site: Site) -> Value:
    start, limit, delta = (site.scalar(index, role) for index, role in enumerate(("start", "limit", "delta")))
    return site.range(start, limit, delta, site.input().dtype)
