"""The sequences that the automatic scheduler applies, on shapes that leave tails everywhere."""

import itertools

import pytest

from edgec import te
from edgec.ir.stmt import Allocate
from edgec.schedule.schedule import Schedule
from tests.support.schedules import assert_same_results


def padded(x, name):
    _, height, width, channels = x.shape
    return te.compute(
        (1, height + 2, width + 2, channels),
        lambda n, y, z, c: te.if_then_else(te.all(y >= 1, y <= height, z >= 1, z <= width), x[n, y - 1, z - 1, c], 3),
        name=name,
    )


def layer(x, name, outputs=None, size=3):
    """A convolution, depthwise without `outputs`, and two elementwise stages. Returns its operands and result."""
    _, height, width, channels = x.shape
    source = padded(x, f"{name}_pad") if size == 3 else x
    w = te.placeholder((outputs or channels, size, size, channels if outputs else 1), "int8", name=f"{name}_w")
    bias = te.placeholder((w.shape[0],), "int32", name=f"{name}_bias")
    ky, kx, c = te.reduce_axis(size, "ky"), te.reduce_axis(size, "kx"), te.reduce_axis(w.shape[3], "c")
    shape = (1, height, width, w.shape[0])

    def total(n, y, x, o):
        term = source[n, y + ky, x + kx, c if outputs else o].astype("int32") * w[o, ky, kx, c].astype("int32")
        return te.sum(term, axis=[ky, kx, c], init=bias[o])

    sums = te.compute(shape, total, name=name)
    scaled = te.compute(shape, lambda n, y, x, o: sums[n, y, x, o] >> 7, name=f"{name}_scale")
    return [w, bias], te.compute(shape, lambda n, y, x, o: scaled[n, y, x, o].astype("int8"), name=f"{name}_out")


def single_layer(height, width, channels, outputs):
    x = te.placeholder((1, height, width, channels), "int8", name="x")
    operands, result = layer(x, "conv", outputs)
    schedule = Schedule(te.create_prim_func([x, *operands, result]))
    schedule.compute_inline("conv_pad")
    schedule.compute_inline("conv_scale")
    return schedule


def finish(schedule, name, outer, reducing, tile):
    schedule.reorder(*outer, *reducing, *tile)
    schedule.reverse_compute_at(f"{name}_out", outer[-1])
    schedule.set_scope(name, 0, "register")
    init = schedule.decompose_reduction(name, reducing[0])
    assert isinstance(schedule.get(outer[-1]).body, Allocate)
    for block in (init, f"{name}_out"):
        rows, lanes = schedule.get_loops(block)[-2:]
        schedule.unroll(rows)
        schedule.vectorize(schedule.split(lanes, [None, 4])[1])


def tile_convolution(schedule, name, pixels, channels):
    n, y, x, o, ky, kx, c = schedule.get_loops(name)[-7:]
    p0, p1 = schedule.split(schedule.fuse(y, x), [None, pixels])
    o0, o1 = schedule.split(o, [None, channels])
    k0, k1 = schedule.split(schedule.fuse(kx, c), [None, 4])
    finish(schedule, name, [n, p0, o0], [ky, k0], [k1, p1, o1])
    schedule.reorder(p1, o1, k1)
    schedule.vectorize(o1)
    return n, p0, o0


def tile_depthwise(schedule, name):
    n, y, x, o, ky, kx, c = schedule.get_loops(name)[-7:]
    y0, y1 = schedule.split(y, [None, 2])
    o0, o1 = schedule.split(o, [None, 8])
    _, row = schedule.skew(y1, ky, 1, rectangular=True)
    finish(schedule, name, [n, y0, x, o0], [kx, c], [row, y1, o1])
    schedule.reorder(y1, o1, row)
    schedule.vectorize(o1)
    return n, y0, x


@pytest.fixture
def without_isl(monkeypatch):
    monkeypatch.setattr("edgec.analysis.exact.Nest", None)


@pytest.mark.parametrize(
    ("height", "width", "pixels"), [(1, 1, 4), (1, 5, 4), (5, 1, 2), (3, 7, 5), (4, 4, 8), (3, 2, 4)]
)
def test_a_convolution_is_tiled_by_the_quick_checks_alone(without_isl, height, width, pixels):
    for channels, outputs in ((1, 1), (3, 10)):
        schedule = single_layer(height, width, channels, outputs)
        schedule.parallel(schedule.fuse(*tile_convolution(schedule, "conv", pixels, 8)))
        assert_same_results(schedule, check_form=False)


@pytest.mark.parametrize(("height", "channels"), list(itertools.product((1, 2, 5), (1, 11))))
def test_a_skewed_depthwise_is_tiled_by_the_quick_checks_alone(without_isl, height, channels):
    schedule = single_layer(height, 3, channels, None)
    schedule.parallel(schedule.fuse(*tile_depthwise(schedule, "conv")))
    assert_same_results(schedule, check_form=False)


def expansion_under_depthwise():
    x = te.placeholder((1, 7, 3, 2), "int8", name="x")
    first, expanded = layer(x, "expand", 10, size=1)
    second, result = layer(expanded, "depth")
    schedule = Schedule(te.create_prim_func([x, *first, *second, result]))
    for block in ("expand_scale", "depth_pad", "depth_scale"):
        schedule.compute_inline(block)
    _, rows, _ = tile_depthwise(schedule, "depth")
    schedule.compute_at("expand_out", rows)
    return schedule, rows


def test_an_expansion_is_computed_and_tiled_under_the_rows_of_a_depthwise():
    schedule, rows = expansion_under_depthwise()
    schedule.compute_at("expand", rows)
    assert [schedule.get(loop).extent for loop in schedule.get_loops("expand")] == [1, 4, 1, 4, 3, 10, 1, 1, 2]
    tile_convolution(schedule, "expand", 5, 8)
    schedule.parallel(rows)
    assert_same_results(schedule, check_form=False)
