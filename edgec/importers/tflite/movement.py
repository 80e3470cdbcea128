"""Operators that move elements, or that make and read shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from edgec.importers.tflite.site import ANY, BYTES, INTEGERS, Site, converts
from edgec.importers.tflite.tensors import Unsupported
from edgec.ir.dtypes import INT16, INT32
from edgec.ops.activation import NO_CLAMP
from edgec.ops.movement import Concat, DepthToSpace, Gather, Pad, PadMode, Slice, SpaceToDepth, Tile, Transpose
from edgec.ops.operator import Value
from edgec.ops.quantized import unary
from edgec.ops.quantized.scaling import scale, zero_point
from edgec.ops.quantized.table import LookupTable


@converts("SHAPE", ANY)
def _shape(site: Site) -> Value:
    shape = site.input().shape
    output = site.output((len(shape),))
    site.require(output.dtype in INTEGERS, f"gives a shape as {output.dtype}")
    return replace(output, data=np.array(shape, output.dtype))


@converts("RESHAPE", ANY)
def _reshape(site: Site) -> Value:
    x, given = site.input(), site.optional(1)
    if given is not None and len(given.shape) == 1 and given.dtype == INT32:
        shape = site.integers(1, "shape")
    else:
        shape = list(site.option("NewShape", ()))
        shape = [] if shape == [0] else shape  # how old files write a scalar
    problem = f"cannot reshape {list(x.shape)} to {shape[:16]}"
    site.require(len(shape) <= 16, problem)
    if shape.count(-1) == 1:
        shape[shape.index(-1)] = x.size // max(-math.prod(shape), 1)
    site.require(math.prod(shape) == x.size, problem)
    return site.finish(x, shape)


@converts("SQUEEZE", ANY)
def _squeeze(site: Site) -> Value:
    x = site.input()
    named: tuple[int, ...] = site.option("SqueezeDims", ())
    axes = [site.axis(axis, len(x.shape)) for axis in named] or [a for a, size in enumerate(x.shape) if size == 1]
    site.require(all(x.shape[axis] == 1 for axis in axes), f"cannot drop axes {axes} of {list(x.shape)}")
    return site.finish(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@converts("EXPAND_DIMS", ANY)
def _expand_dims(site: Site) -> Value:
    x = site.input()
    axis = site.axis(site.integers(1, "axis", 1)[0], len(x.shape) + 1)
    return site.finish(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@converts("TRANSPOSE", ANY)
def _transpose(site: Site) -> Value:
    x = site.input()
    order = tuple(site.axis(axis, len(x.shape)) for axis in site.integers(1, "permutation", len(x.shape)))
    site.require(len(set(order)) == len(order), f"has {list(order)} as its permutation")
    return site.emit(Transpose(order), [x], site.output([x.shape[axis] for axis in order], x.dtype))


def _join(site: Site, parts: Sequence[Value], axis: int) -> Value:
    first = parts[0].shape
    fits = all(
        len(x.shape) == len(first) and x.shape[:axis] + x.shape[axis + 1 :] == first[:axis] + first[axis + 1 :]
        for x in parts
    )
    site.require(fits, f"has inputs that differ outside axis {axis}")
    output = site.output((*first[:axis], sum(x.shape[axis] for x in parts), *first[axis + 1 :]), site.same_type(*parts))

    def rescaled(x: Value) -> Value:
        same = (scale(x), zero_point(x)) == (scale(output), zero_point(output))
        if x.dtype not in BYTES or same or not (x.quantization and output.quantization):
            return x
        return site.emit(
            LookupTable(unary.concatenated(x, output)), [x], replace(x, quantization=output.quantization, data=None)
        )

    return site.emit(Concat(axis), [rescaled(x) for x in parts if x.size], output)


@converts("CONCATENATION", ANY)
def _concatenation(site: Site) -> Value:
    if site.clamp() != NO_CLAMP:
        raise Unsupported("a fused activation is not supported")
    return _join(site, site.every_input(), site.axis(site.option("Axis", 0), len(site.input().shape)))


@converts("PACK", ANY)
def _pack(site: Site) -> Value:
    axis = site.axis(site.option("Axis", 0), len(site.input().shape) + 1)
    return _join(site, [site.reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in site.every_input()], axis)


def _sliced(site: Site, x: Value, ranges: Sequence[range], shape: Sequence[int] | None = None, index: int = 0) -> Value:
    """One output: a box of `x`, perhaps in another shape."""
    box = [len(each) for each in ranges]
    operator = Slice(tuple(each.start for each in ranges), tuple(each.step if len(each) > 1 else 1 for each in ranges))
    if shape is None or list(shape) == box:
        return site.emit(operator, [x], site.output(box, x.dtype, index))
    return site.finish(site.derive(operator, [x], box), shape, index)


@converts("SLICE", ANY)
def _slice(site: Site) -> Value:
    x = site.input()
    begins, sizes = site.integers(1, "start", len(x.shape)), site.integers(2, "size", len(x.shape))
    ranges = [
        range(b, extent if size == -1 else b + size) for b, size, extent in zip(begins, sizes, x.shape, strict=True)
    ]
    fits = all(0 <= each.start <= each.stop <= extent for each, extent in zip(ranges, x.shape, strict=True))
    site.require(fits, f"takes {sizes} elements from {begins} of {list(x.shape)}")
    return _sliced(site, x, ranges)


@converts("STRIDED_SLICE", ANY)
def _strided_slice(site: Site) -> Value:
    x, begins = site.input(), site.integers(1, "start")
    ends, steps = site.integers(2, "end", len(begins)), site.integers(3, "stride", len(begins))
    site.require(len(begins) <= 16 and 0 not in steps, "has malformed strides")

    def masked(name: str, entry: int) -> bool:
        return bool(site.option(f"{name}Mask", 0) >> entry & 1)

    ellipses = [entry for entry in range(len(begins)) if masked("Ellipsis", entry)]
    named = sum(entry not in ellipses and not masked("NewAxis", entry) for entry in range(len(begins)))
    site.require(len(ellipses) <= 1 and named <= len(x.shape), f"names {named} axes of {list(x.shape)}")
    ranges: list[range] = []
    shape: list[int] = []

    def take_whole(count: int) -> None:
        extents = x.shape[len(ranges) : len(ranges) + count]
        ranges.extend(map(range, extents))
        shape.extend(extents)

    for entry, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if entry in ellipses:
            take_whole(len(x.shape) - named)
        elif masked("NewAxis", entry):
            shape.append(1)
        else:
            whole = range(x.shape[len(ranges)])
            start = None if masked("Begin", entry) else begin
            stop = None if masked("End", entry) else end + begin * site.option("Offset", False)
            if masked("ShrinkAxis", entry):
                ranges.append(whole[start::step][:1])
                site.require(ranges[-1], f"takes element {begin} of {len(whole)}")
            else:
                ranges.append(whole[start:stop:step])
                shape.append(len(ranges[-1]))
    take_whole(len(x.shape))
    return _sliced(site, x, ranges, shape)


def _parts(site: Site, x: Value, axis: int, sizes: Sequence[int], drop_axis: bool = False) -> list[Value]:
    fits = len(sizes) == len(site.record.outputs) and min(sizes, default=0) >= 0 and sum(sizes) == x.shape[axis]
    site.require(fits, f"cannot cut an axis of {x.shape[axis]} into its {len(site.record.outputs)} outputs")
    parts, start, ranges = [], 0, [range(extent) for extent in x.shape]
    for index, size in enumerate(sizes):
        ranges[axis], start = range(start, start + size), start + size
        parts.append(_sliced(site, x, ranges, x.shape[:axis] + x.shape[axis + 1 :] if drop_axis else None, index))
    return parts


@converts("SPLIT", ANY, operand=1)
def _split(site: Site) -> list[Value]:
    x, count = site.input(1), max(len(site.record.outputs), 1)
    axis = site.axis(site.integers(0, "axis", 1)[0], len(x.shape))
    return _parts(site, x, axis, [x.shape[axis] // count] * count)


@converts("SPLIT_V", ANY)
def _split_v(site: Site) -> list[Value]:
    x, sizes = site.input(), site.integers(1, "sizes")
    axis = site.axis(site.integers(2, "axis", 1)[0], len(x.shape))
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.shape[axis] - sum(sizes) - 1
    return _parts(site, x, axis, sizes)


@converts("UNPACK", ANY)
def _unpack(site: Site) -> list[Value]:
    x = site.input()
    return _parts(
        site, x, site.axis(site.option("Axis", 0), len(x.shape)), [1] * len(site.record.outputs), drop_axis=True
    )


def _sides(site: Site, index: int, role: str, axes: int) -> tuple[list[int], list[int]]:
    amounts = site.integers(index, role, 2 * axes)
    site.require(min(amounts, default=0) >= 0, f"has negative {role}")
    return amounts[::2], amounts[1::2]


def _pad(site: Site, mode: PadMode = "constant") -> Value:
    x = site.input()
    before, after = _sides(site, 1, "padding", len(x.shape))
    output = site.output([sum(sizes) for sizes in zip(before, x.shape, after, strict=True)], x.dtype)
    fill = zero_point(output)
    if (given := site.optional(2)) is not None:
        site.require(given.size == 1 and given.dtype == x.dtype, "has a malformed value")
        fill = site.constant(2, "value").item()
    return site.emit(Pad(tuple(before), mode, fill), [x], output)


converts("PAD", ANY)(_pad)
converts("PADV2", ANY)(_pad)
converts("MIRROR_PAD", ANY)(lambda site: _pad(site, "symmetric" if site.option("Mode", 0) else "reflect"))


@converts("GATHER", ANY)
def _gather(site: Site) -> Value:
    x, indices = site.input(0), site.input(1)
    axis, batch = site.axis(site.option("Axis", 0), len(x.shape)), site.option("BatchDims", 0)
    batch += len(indices.shape) * (batch < 0)
    fits = 0 <= batch <= min(axis, len(indices.shape)) and x.shape[:batch] == indices.shape[:batch]
    site.require(
        fits and indices.dtype in (INT16, *INTEGERS),
        f"cannot index {list(x.shape)} with {indices.dtype}{list(indices.shape)}",
    )
    if indices.data is not None:
        site.require(((indices.data >= 0) & (indices.data < x.shape[axis])).all(), "has an index out of range")
    output = site.output(x.shape[:axis] + indices.shape[batch:] + x.shape[axis + 1 :], x.dtype)
    return site.emit(Gather(axis, batch), [x, indices], output)


@converts("TILE", ANY)
def _tile(site: Site) -> Value:
    x = site.input()
    shape = [size * times for size, times in zip(x.shape, site.integers(1, "multiples", len(x.shape)), strict=True)]
    return site.emit(Tile(), [x], site.output(shape, x.dtype))


def _broadcast_to(data: int, site: Site) -> Value:
    x = site.input(data)
    output = site.output(site.integers(1 - data, "shape"), x.dtype)
    site.require(
        site.broadcast(x.shape, output.shape) == output.shape, f"cannot make {list(output.shape)} from {list(x.shape)}"
    )
    return site.emit(Tile(), [x], output)


converts("BROADCAST_TO", ANY)(partial(_broadcast_to, 0))
converts("FILL", ANY, operand=1)(partial(_broadcast_to, 1))


@converts("REVERSE_V2", ANY)
def _reverse(site: Site) -> Value:
    x = site.input()
    axes = [site.axis(axis, len(x.shape)) for axis in site.integers(1, "axes")]
    return _sliced(site, x, [range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(x.shape)])


@converts("DEPTH_TO_SPACE", ANY)
def _depth_to_space(site: Site) -> Value:
    x, block = site.input(0, rank=4), site.option("BlockSize", 0)
    batch, height, width, depth = x.shape
    site.require(block > 0 and depth % block**2 == 0, f"has blocks of {block} for {depth} channels")
    return site.emit(
        DepthToSpace(block), [x], site.output((batch, height * block, width * block, depth // block**2), x.dtype)
    )


@converts("SPACE_TO_DEPTH", ANY)
def _space_to_depth(site: Site) -> Value:
    x, block = site.input(0, rank=4), site.option("BlockSize", 0)
    batch, height, width, depth = x.shape
    site.require(block > 0 and height % block == width % block == 0, f"has blocks of {block} for {list(x.shape)}")
    return site.emit(
        SpaceToDepth(block), [x], site.output((batch, height // block, width // block, depth * block**2), x.dtype)
    )


def _blocks(site: Site, x: Value) -> list[int]:
    site.require(len(x.shape) in (3, 4), f"needs 3 or 4 axes, not {list(x.shape)}")
    blocks = site.integers(1, "block shape", len(x.shape) - 2)
    site.require(min(blocks) > 0, f"has blocks of {blocks}")
    return blocks


@converts("SPACE_TO_BATCH_ND", ANY)
def _space_to_batch(site: Site) -> Value:
    x = site.input()
    blocks = _blocks(site, x)
    (batch, *spatial, depth), (before, after) = x.shape, _sides(site, 2, "padding", len(blocks))
    spatial = [sum(sizes) for sizes in zip(before, spatial, after, strict=True)]
    counts, rests = zip(*map(divmod, spatial, blocks), strict=True)
    site.require(not any(rests), f"has blocks of {blocks} for {spatial}")
    output = site.output((batch * math.prod(blocks), *counts, depth), x.dtype)
    if any(before + after):
        x = site.derive(Pad((0, *before, 0), "constant", zero_point(output)), [x], (batch, *spatial, depth))
    x = site.reshaped(x, (batch, *(size for pair in zip(counts, blocks, strict=True) for size in pair), depth))
    last = len(x.shape) - 1
    return site.finish(site.transposed(x, (*range(2, last, 2), 0, *range(1, last, 2), last)), output.shape)


@converts("BATCH_TO_SPACE_ND", ANY)
def _batch_to_space(site: Site) -> Value:
    x = site.input()
    blocks = _blocks(site, x)
    (batches, *counts, depth), (before, after), axes = x.shape, _sides(site, 2, "crops", len(blocks)), len(blocks)
    batch, rest = divmod(batches, math.prod(blocks))
    site.require(not rest, f"has blocks of {blocks} for a batch of {batches}")
    x = site.reshaped(x, (*blocks, batch, *counts, depth))
    x = site.transposed(x, (axes, *(axis for n in range(axes) for axis in (axes + 1 + n, n)), 2 * axes + 1))
    spatial = [count * block for count, block in zip(counts, blocks, strict=True)]
    kept = [range(low, size - high) for low, size, high in zip(before, spatial, after, strict=True)]
    return _sliced(site, site.reshaped(x, (batch, *spatial, depth)), [range(batch), *kept, range(depth)])
