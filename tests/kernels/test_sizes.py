"""Kernels whose sizes, strides and scalars each call chooses, and loops that end early."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import edgec
from edgec import script as T
from edgec import te
from edgec.ir.interpreter import interpret
from edgec.ir.specializing import sizes_of, with_sizes
from edgec.package.manifest import read_entry
from tests.support.needs import CHECKOUT

A76 = "cortex-a76"
RNG = np.random.default_rng(0)
n = te.var("n", max=4096)


def ints(*shape, dtype="int8"):
    return RNG.integers(-128, 128, shape).astype(dtype)


def built(program, target=A76, **options):
    assert T.structurally_equal(T.from_source(T.to_script(program)), program)
    return edgec.build(program, target=target, **options)


@T.prim_func
def saxpy(alpha: T.float32, x: T.Buffer((n,), "float32"), y: T.Buffer((n,), "float32")):
    for i in range(n):
        y[i] += alpha * x[i]


def matmul(dtype="int8", most=200):
    rows, columns, depth = (te.var(name, max=most) for name in "mnk")
    a, b, k = (
        te.placeholder((rows, depth), dtype, "A"),
        te.placeholder((depth, columns), dtype, "B"),
        te.reduce_axis(depth),
    )
    wide = "int32" if dtype == "int8" else dtype
    c = te.compute((rows, columns), lambda i, j: te.sum(a[i, k].astype(wide) * b[k, j].astype(wide), k), "C")
    return te.create_prim_func([a, b, c], "mm")


def test_a_scalar_is_passed_by_value_and_a_size_comes_from_the_arrays(tmp_path):
    library = built(saxpy)
    assert "int saxpy_run(float alpha, const float *x, float *y, int32_t n, void *workspace);" in library.header
    assert "#define SAXPY_MAX_N 4096" in library.header
    for count in (0, 1, 7, 16, 4096):
        x, y = ints(count, dtype="float32"), ints(count, dtype="float32")
        assert_array_equal(library.run(1.5, x, y)[0], y + 1.5 * x)
    with pytest.raises(edgec.UsageError, match="n is 4097, and saxpy was compiled for 0 to 4096"):
        library.run(1, *[np.zeros(4097, "float32")] * 2)
    with pytest.raises(edgec.UsageError, match=r"y must be float32 of shape \(n,\), here \(3,\)"):
        library.run(1, np.zeros(3, "float32"), np.zeros(4, "float32"))
    library.export(tmp_path)
    manifest = json.loads((tmp_path / "saxpy.json").read_text())
    assert manifest["version"] == 2 and read_entry(manifest["entries"][0]) == library.binary.entries[0]
    first = json.loads((CHECKOUT / "tests/package/manifest_v2.json").read_text())
    assert read_entry(first["entries"][0]).ports == library.binary.entries[0].ports


def test_an_int8_product_with_three_sizes_is_exact_and_runs_on_the_dot_product():
    library = built(matmul())
    assert "sdot" in library.assembly
    for rows, columns, depth in [
        (200, 200, 200),
        (3, 5, 0),
        (0, 4, 4),
        (4, 0, 4),
        (1, 1, 1),
        *RNG.integers(0, 40, (25, 3)),
    ]:
        a, b = ints(rows, depth), ints(depth, columns)
        assert_array_equal(library.run(a, b)[0], a.astype("int32") @ b)


@pytest.mark.parametrize("most", [200, None])
def test_the_tails_of_three_sizes_do_not_multiply_a_float_products_code(most):
    library, a, b = built(matmul("float32", most)), ints(13, 7, dtype="float32"), ints(7, 21, dtype="float32")
    assert library.code_bytes < 64 * 1024
    assert_array_equal(library.run(a, b)[0], a @ b)


@pytest.mark.slow
@pytest.mark.parametrize("target", [A76, "cortex-a72", "cortex-a53"])
@pytest.mark.parametrize(("dtype", "most"), [("int8", 200), ("float32", 200), ("float32", None)])
def test_a_product_is_right_at_every_size_and_on_threads(target, dtype, most):
    library = built(matmul(dtype, most), target, threads=3)
    library.check()
    for sizes in zip(*(RNG.permutation(201) for _ in range(3)), strict=True):
        a, b = ints(sizes[0], sizes[2], dtype=dtype), ints(sizes[2], sizes[1], dtype=dtype)
        assert_array_equal(library.run(a, b, parallel=bool(sizes[0] % 2))[0], a.astype("int32") @ b.astype("int32"))


def softmax(rows, columns):
    x, k = te.placeholder((rows, columns), name="X"), te.reduce_axis(columns)
    top = te.compute(rows, lambda i: te.max(x[i, k], k))
    power = te.compute(x.shape, lambda i, j: te.exp(x[i, j] - top[i]))
    total = te.compute(rows, lambda i: te.sum(power[i, k], k))
    return [x, te.compute(x.shape, lambda i, j: power[i, j] / total[i])]


def convolution(rows, columns, stride=2, depthwise=False):
    x, w = te.placeholder((rows, columns, 8), "int8", "X"), te.constant(ints(3, 3, 8, 8))
    dy, dx, c = map(te.reduce_axis, (3, 3, 1 if depthwise else 8))

    def element(y, z, f):
        r, s = y * stride + dy - 1, z * stride + dx - 1
        value = te.if_then_else(te.all(r >= 0, r < rows, s >= 0, s < columns), x[r, s, f if depthwise else c], 0)
        return te.sum(value.astype("int32") * w[dy, dx, c, f].astype("int32"), [dy, dx, c])

    return [x, te.compute(((rows + stride - 1) // stride, (columns + stride - 1) // stride, 8), element)]


def depthwise(rows, columns):
    return convolution(rows, columns, 1, depthwise=True)


def transposed_and_reversed(rows, columns):
    x = te.placeholder((rows, columns), "int16", "X")
    return [x, te.compute((columns, rows), lambda j, i: te.if_then_else(x[i, j] > 0, x[rows - 1 - i, j], 7))]


def flattened(rows, columns):
    x = te.placeholder((rows * columns,), "int32", "X")
    shape = te.placeholder((rows, columns), "int8", "S")
    return [shape, x, te.compute(rows, lambda i: te.sum(x[i * columns + (k := te.reduce_axis(columns))] + rows, k))]


@pytest.mark.parametrize("define", [softmax, convolution, depthwise, transposed_and_reversed, flattened])
@pytest.mark.parametrize("target", [A76, pytest.param("cortex-a53", marks=pytest.mark.slow)])
def test_a_symbolic_build_equals_fixed_ones_at_random_sizes(define, target):
    program = te.create_prim_func(define(te.var("h", max=24), te.var("w", max=40)))
    library = built(program, target)
    library.check()
    for shape in RNG.integers(1, (25, 41), (2, 2)).tolist():
        fixed = with_sizes(program, dict(zip(sizes_of(program), shape, strict=True)))
        inputs = [ints(*each.shape, dtype=each.dtype) for each in fixed.params if each.name in "SX"]
        assert_allclose(library.run(*inputs)[0], edgec.build(fixed, target=target).run(*inputs)[0], 1e-5, 1e-30)


def test_rows_may_be_padded_by_a_stride_that_the_call_chooses():
    height, width, pitch = map(te.var, ("h", "w", "pitch"))

    @T.prim_func
    def brighten(
        image: T.Buffer((height, width), "uint8", strides=(pitch, 1)),
        gain: T.uint8,
        out: T.Buffer((height, width), "uint8", strides=(width + 3, 1)),
    ):
        for y, x in T.grid(height, width):
            out[y, x] = T.sat_add(image[y, x], gain)

    library, frame = built(brighten), ints(9, 64, dtype="uint8")
    assert (
        "int32_t h,\n    int32_t w,\n    int32_t pitch" in library.header
        or "int32_t h, int32_t w, int32_t pitch" in library.header
    )
    for image, sizes in [(frame[:, :37], None), (frame, None), (frame[:, :5].copy(), {"pitch": 11})]:
        assert_array_equal(library.run(image, 100, sizes=sizes)[0], np.minimum(image.astype(int) + 100, 255))
    with pytest.raises(edgec.UsageError, match=r"needs pitch - w >= 0"):
        library.run(frame, 1, sizes={"pitch": 63})
    library.check()


def test_tvms_ways_to_declare_a_size_mean_the_same():
    @T.prim_func
    def double(a: T.handle, b: T.handle):
        count = T.int32()
        A = T.match_buffer(a, (count,), "int32")
        B = T.match_buffer(b, (count,), "int32")
        for i in range(count):
            with T.block("B"):
                vi = T.axis.spatial(count, i)
                B[vi] = A[vi] * 2 + count

    @T.prim_func
    def declared(count: T.int32, a: T.handle, b: T.handle):
        A = T.match_buffer(a, (count,), "int32")
        B = T.match_buffer(b, (count,), "int32")
        for i in range(count):
            B[i] = A[i] * 2 + count

    size, x = te.var("count", "int32"), ints(21, dtype="int32")
    a = te.placeholder(size, "int32")
    expression = te.create_prim_func([size, a, te.compute(size, lambda i: a[i] * 2 + size)])
    for program, inputs in [(double, [x]), (declared, [21, x]), (expression, [x])]:
        assert_array_equal(built(program).run(*inputs)[0], x * 2 + 21)


def test_a_schedule_by_hand_takes_symbolic_loops_and_stays_exact_about_them():
    sch = edgec.Schedule(matmul("float32", 30))
    i, j, k = sch.get_loops("C")
    i0, j0, i1, j1 = sch.tile([i, j], [4, 8])
    sch.reorder(k, i1, j1)
    sch.reverse_compute_at(sch.cache_write("C", 0, "register"), j0)
    sch.decompose_reduction("C", k)
    sch.unroll(i1)
    sch.vectorize(j1)
    sch.parallel(i0)
    edgec.build(sch, target=A76, threads=2).check()

    @T.prim_func
    def halves(x: T.Buffer((2 * n + 1,), "int32")):
        for i in range(n):
            x[i + n] = x[i]
        for i in range(n + 1):
            x[i + n] = x[i]

    sch = edgec.Schedule(halves)
    sch.vectorize(*sch.get_loops("x"))
    with pytest.raises(edgec.ScheduleError, match=r"x\[1\] is written at \(i=0, n=1\)"):
        sch.vectorize(*sch.get_loops("x_1"))


def test_mistakes_with_sizes_are_explained():
    x, free = te.placeholder(n, name="X"), te.var("free")
    with pytest.raises(edgec.ProgramError, match=r"reads X\[1\] at \(i=0, n=1\), outside its shape"):
        edgec.build(te.create_prim_func([x, te.compute(n, lambda i: x[i + 1])]), target=A76)
    with pytest.raises(edgec.ProgramError, match="scalar gain is read but is not an argument"):
        te.create_prim_func([x, te.compute(n, lambda i: x[i] * te.var("gain", "float32"))])
    y = te.placeholder(free, name="Y")
    square = te.compute(free, lambda i: y[i] * y[i], "square")
    both = te.create_prim_func([y, te.compute(free, lambda i: square[i] + square[free - 1 - i])])
    with pytest.raises(edgec.ProgramError, match=r"square needs room.*Give its sizes a max"):
        edgec.build(edgec.Schedule(both), target=A76)
    with pytest.raises(edgec.UsageError, match="no input tells the size n"):
        edgec.build(te.create_prim_func([te.compute(n, lambda i: i)]), target=A76).run()


def search(x, steps, found):
    for row in range(3):
        value = x[row]
        if value < 0:
            continue
        while value != 1:
            if value == 0:
                found[0] = row
                return
            value = value // 2 if value % 2 == 0 else 3 * value + 1
            steps[row] += 1
            if steps[row] == 50:
                break
        else:
            steps[row] += 1000
    found[0] = -1


@pytest.mark.parametrize("x", [(6, 27, 1), (-4, 0, 3), (7, -1, 0)])
def test_while_break_continue_and_return_do_what_pythons_do(x):
    search.__annotations__ = {name: T.Buffer(1 if name == "found" else 3, "int32") for name in ("x", "steps", "found")}
    program, x = T.prim_func(search), np.array(x, "int32")
    search(x, steps := np.zeros(3, "int32"), found := np.zeros(1, "int32"))
    for got in (built(program).run(x, steps * 0), interpret(program, {"x": x}).values()):
        assert [each.tolist() for each in got] == [steps.tolist(), found.tolist()]
