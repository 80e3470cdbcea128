"""Whatever a user writes, the automatic schedule builds it and gives the interpreter's result."""

import os
import random

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.autoschedule.sketch import auto_schedule
from edgec.ir.interpreter import interpret
from edgec.target import load_target
from tests.support.python_kernels import BODIES, kernel_text

CASES = int(os.environ.get("EDGEC_FUZZ_CASES", "12"))
SIZES = [1, 2, 3, 4, 5, 7, 8, 13, 16, 19, 33]


class Pipeline:
    """Random stages over small whole numbers, so that float sums are exact in any order."""

    def __init__(self, seed):
        self.rng, self.inputs = random.Random(seed), []
        self.dtype = self.rng.choice(["int8", "int8", "uint8", "int16", "int32", "float32", "float32", "float16"])
        self.wide = "float32" if "float" in self.dtype else "int32"
        stages = [self.operand(self.rng.choices(SIZES, k=self.rng.randint(1, 3)))]
        kinds = [self.broadcast, self.move, self.reduce, self.contract, self.window, self.gather, self.scan]
        for _ in range(self.rng.randint(1, 3)):
            made = self.rng.choice([*kinds, self.contract, self.normalize])(stages[-1])
            stages.append(self.narrow(made))
        outputs = [stage for stage in stages[1:-1] if self.rng.random() < 0.2]
        self.program = te.create_prim_func([*self.inputs, *outputs, stages[-1]])

    def operand(self, shape):
        if self.inputs and self.rng.random() < 0.4:
            return te.constant(small(np.random.default_rng(0), shape, self.dtype))
        self.inputs.append(te.placeholder(shape, self.dtype))
        return self.inputs[-1]

    def narrow(self, x):
        return te.compute(x.shape or 1, lambda *i: te.clip(x[i[: x.ndim]], 0, 99).astype(self.dtype), "narrow")

    def axis(self, x):
        return self.rng.randrange(x.ndim)

    def broadcast(self, x):
        kept = [axis for axis in range(x.ndim) if self.rng.random() < 0.6]
        y = self.operand([x.shape[axis] for axis in kept])
        combine = self.rng.choice([te.maximum, lambda a, b: a * b + 1, lambda a, b: te.if_then_else(a < b, a, 7)])
        return te.compute(x.shape, lambda *i: combine(x[i], y[[i[axis] for axis in kept]]), "broadcast")

    def move(self, x):
        order, step = self.rng.sample(range(x.ndim), x.ndim), self.rng.choice([1, 2, -1])

        def element(*i):
            place = [i[order.index(axis)] for axis in range(x.ndim)]
            return x[*place[:-1], place[-1] * step % x.shape[-1]]

        return te.compute([x.shape[axis] for axis in order], element, "move")

    def reduce(self, x):
        chosen = sorted({self.axis(x), self.axis(x)})
        axes = {axis: te.reduce_axis(x.shape[axis]) for axis in chosen}
        reducer = self.rng.choice([te.sum, te.sum, te.max, te.min, te.argmax])

        def element(*i):
            free = iter(i)
            term = x[[axes[axis] if axis in axes else next(free) for axis in range(x.ndim)]]
            return reducer(term.astype(self.wide), list(axes.values()))

        return te.compute([size for axis, size in enumerate(x.shape) if axis not in axes], element, "reduce")

    def contract(self, x):
        axis, size, flip = self.axis(x), self.rng.choice(SIZES), self.rng.choice([1, -1])
        k, w = te.reduce_axis(x.shape[axis]), self.operand([x.shape[axis], size][::flip])
        offset, triangular = self.rng.choice([0, 0, 1]), self.rng.random() < 0.15

        def element(*i):
            left = x[replaced(i, axis, k)].astype(self.wide)
            term = (left - offset if offset else left) * w[[k, i[axis]][::flip]].astype(self.wide)
            return te.sum(term, k, where=k <= i[axis] if triangular else None)

        return te.compute(replaced(x.shape, axis, size), element, "contract")

    def window(self, x):
        axis, width, step = self.axis(x), self.rng.choice([2, 3, 5]), self.rng.choice([1, 1, 2])
        k, per_channel = te.reduce_axis(width), self.rng.random() < 0.5 and axis < x.ndim - 1
        w = self.operand([width, x.shape[-1]][: 1 + per_channel])

        def element(*i):
            at = i[axis] * step + k - 1
            tap = te.if_then_else((at >= 0) & (at < x.shape[axis]), x[replaced(i, axis, at)], 1)
            return te.sum(tap.astype(self.wide) * w[[k, i[-1]][: w.ndim]].astype(self.wide), k)

        return te.compute(replaced(x.shape, axis, -(-x.shape[axis] // step)), element, "window")

    def gather(self, x):
        axis, places = self.axis(x), self.operand([self.rng.choice(SIZES)])
        shape = replaced(x.shape, axis, places.shape[0])
        return te.compute(shape, lambda *i: x[replaced(i, axis, places[i[axis]].astype("int32") % x.shape[axis])])

    def scan(self, x):
        state = te.placeholder(x.shape, self.wide)
        first = te.compute((1, *x.shape[1:]), lambda *i: x[i].astype(self.wide))
        return te.scan(first, te.compute(x.shape, lambda t, *i: state[t - 1, *i] + x[t, *i]), state)

    def normalize(self, x):
        axis = self.axis(x)
        k = te.reduce_axis(x.shape[axis])

        def element(*i):
            row = x[replaced(i, axis, k)].astype("float32")
            return te.floor(x[i] * 50.0 / te.sum(te.floor(te.exp(row - te.max(row, k)) * 8), k))

        return te.compute(x.shape, element, "normalize")


def replaced(items, position, item):
    return (*items[:position], item, *items[position + 1 :])


def small(rng, shape, dtype):
    return rng.integers(0 if dtype == "uint8" else -3, 5, shape).astype(dtype)


def assert_builds_right(program, target, threads=1):
    rng = np.random.default_rng(1)
    library = edgec.build(program, target=target, threads=threads)
    ports = library.binary.entries[0].ports
    arrays = {port.name: small(rng, port.shape, port.dtype) for port in ports if port.access != "write"}
    expected = interpret(program, arrays)
    for got, (name, want) in zip(library.run(*arrays.values(), parallel=threads > 1), expected.items(), strict=True):
        np.testing.assert_array_equal(got, want, f"{name} of\n{T.to_script(program)}")
    return library


@pytest.mark.parametrize("seed", range(CASES))
def test_random_pipelines(seed):
    target = ["cortex-a76", "cortex-a53", "cortex-a72", "cortex-a510", "cortex-a55"][seed % 5]
    assert_builds_right(Pipeline(seed).program, target, 4 if seed % 7 == 0 else 1)


@pytest.mark.parametrize("name", BODIES)
def test_plain_python(name):
    assert_builds_right(T.from_source(kernel_text(BODIES[name])), "cortex-a76")


def test_a_sum_that_is_cleared_inside_its_loops_is_tensorized():
    @T.prim_func
    def matmul(A: T.Buffer((5, 19), "int8"), B: T.Buffer((19, 7), "int8"), C: T.Buffer((5, 7), "int32")):
        for i, j in T.grid(5, 7):
            C[i, j] = 0
            for k in range(19):
                C[i, j] += T.int32(A[i, k]) * B[k, j]

    assert "sdot" in assert_builds_right(matmul, "cortex-a76").assembly


def test_a_sum_whose_term_only_ends_in_a_product():
    x, k = te.placeholder((6, 8)), te.reduce_axis(8)
    softmax = te.compute(x.shape, lambda i, j: te.exp(x[i, j]) / te.sum(te.exp(x[i, k]), k))
    (got,) = edgec.build(te.create_prim_func([x, softmax]), target="cortex-a53").run(np.zeros(x.shape, "float32"))
    assert (got == 1 / 8).all()


def test_a_sum_that_feeds_a_reduction_with_no_init_is_tensorized():
    @T.prim_func
    def best_score(A: T.Buffer((5, 19), "int8"), B: T.Buffer((7, 19), "int8"), C: T.Buffer((5,), "int32")):
        for i, j in T.grid(5, 7):
            score = 0
            for k in range(19):
                score += T.int32(A[i, k]) * B[j, k]
            C[i] = max(C[i], score)

    assert "sdot" in assert_builds_right(best_score, "cortex-a76").assembly


def test_a_schedule_does_not_change_which_arrays_a_kernel_takes():
    @T.prim_func
    def positive(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
        for i in range(8):
            if A[i] > 0:
                B[i] = A[i]

    sch, values = edgec.Schedule(positive), np.arange(1, 9, dtype="int32")
    sch.cache_write("B", 0, "global")
    for kernel in (positive, sch):
        np.testing.assert_array_equal(edgec.build(kernel, "cortex-a76").run(values)[0], values)


def test_an_epilogue_that_also_reads_row_sums_is_fused():
    a, b = te.placeholder((64, 32), "int8"), te.constant(np.arange(32 * 48).astype("int8").reshape(32, 48))
    k = te.reduce_axis(32)
    products = te.compute((64, 48), lambda i, j: te.sum(a[i, k].astype("int32") * b[k, j], axis=k))
    rows = te.compute((64,), lambda i: te.sum(a[i, k].astype("int32"), axis=k))
    c = te.compute((64, 48), lambda i, j: te.sat_cast((products[i, j] - 3 * rows[i]) >> 9, "int8"))
    assert assert_builds_right(te.create_prim_func([a, c]), "cortex-a76").workspace_bytes < 64 * 48 * 4


@pytest.mark.parametrize(("channels", "stride", "border"), [(8, 1, 0), (7, 2, 1), (3, 1, 1)])
def test_a_channels_first_convolution_is_copied_for_sdot(channels, stride, border):
    x, w = te.placeholder((2, channels, 9, 11), "int8"), te.placeholder((19, channels, 3, 3), "int8")

    def pixel(n, c, i, j):
        inside = te.all(i >= border, i < 9 + border, j >= border, j < 11 + border)
        return te.if_then_else(inside, x[n, c, i - border, j - border], 0)

    padded = te.compute((2, channels, 9 + 2 * border, 11 + 2 * border), pixel)
    c, r, s = map(te.reduce_axis, (channels, 3, 3))
    y = te.compute(
        (2, 19, *((side - 3) // stride + 1 for side in padded.shape[2:])),
        lambda n, o, i, j: te.sum(
            padded[n, c, i * stride + r, j * stride + s].astype("int32") * w[o, c, r, s], [c, r, s]
        ),
    )
    program = te.create_prim_func([x, w, y])
    assert "sdot" in assert_builds_right(program, "cortex-a76").assembly
    assert "transform_layout" in str(auto_schedule(program, load_target("cortex-a76")).trace)
