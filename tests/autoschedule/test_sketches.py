"""Every mixture of decisions, on every core and at every remainder, gives the sums that NumPy does."""

import os
import random
import re

import numpy as np
import pytest

import edgec
from edgec import te
from edgec.autoschedule.sketch import auto_schedule
from edgec.devices.emulator import Emulator
from edgec.target import load_target
from tests.support.schedules import link_program

CORES = ["cortex-a53", "cortex-a55", "cortex-a72", "cortex-a76", "cortex-a510"]
TYPES = (
    [("int8", "int8")] * 4 + [("float32", "float32")] * 2 + [("uint8", "uint8"), ("uint8", "int8"), ("int8", "int16")]
)
CASES = int(os.environ.get("EDGEC_SKETCH_CASES", "40"))


class Case:
    """A random program of convolutions or matrix products, with NumPy's result for it."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.inputs, self.arrays = [], []
        self.narrow, self.weight_type = self.random.choice(TYPES)
        self.wide = "float32" if self.narrow == "float32" else "int32"

    def size(self, most):
        return self.random.choice([1, 2, 3, 4, 8, 16, *range(1, most + 1)]) % (most + 1) or 1

    def values(self, shape, dtype, least=-128):
        low, high = {"int8": (least, 128), "uint8": (0, 256), "int16": (-255, 256)}.get(dtype, (-9, 10))
        return self.numbers.integers(low, high, shape).astype(dtype)

    def given(self, shape, dtype):
        self.inputs.append(te.placeholder(shape, dtype, f"x{len(self.inputs)}"))
        self.arrays.append(self.values(shape, dtype))
        return self.inputs[-1], self.arrays[-1]

    def weights(self, shape):
        if self.random.random() < 0.2:
            return self.given(shape, self.weight_type)
        is_symmetric = self.weight_type == "int8" and self.random.random() < 0.7
        data = self.values(shape, self.weight_type, -127 if is_symmetric else -128)
        return te.constant(data, "w", bounds=(-127, 127) if is_symmetric else None), data

    def finish(self, sums, want):
        if self.wide == "float32":
            return te.compute(sums.shape, lambda *at: te.maximum(te.minimum(sums[at], 9), -9)), want.clip(-9, 9)
        low, high = np.iinfo(self.narrow).min, np.iinfo(self.narrow).max
        narrowed = te.compute(sums.shape, lambda *at: te.sat_cast(sums[at] >> 9, self.narrow))
        return narrowed, (want >> 9).clip(low, high)

    def convolution(self, x, image, groups, filters, window=None):
        pick = self.random.choice
        window = window or (pick([1, 2, 3, 3, 3, 5]), pick([1, 2, 3, 3, 3, 4]))
        step, gap, fill = pick([1, 1, 2, 3]), pick([1, 1, 1, 2]), pick([0, 7])
        reach = [(taps - 1) * gap + 1 for taps in window]
        before, depth = [self.random.randrange(each) for each in reach], x.shape[2] // groups
        image = np.pad(
            image, [*((b, r - 1 - b) for b, r in zip(before, reach, strict=True)), (0, 0)], constant_values=fill
        )

        def pad(i, j, c):
            i, j = i - before[0], j - before[1]
            return te.if_then_else(te.all(i >= 0, i < x.shape[0], j >= 0, j < x.shape[1]), x[i, j, c], fill)

        padded, (w, kernel) = te.compute(image.shape, pad), self.weights((groups * filters, *window, depth))
        bias = self.values((groups * filters,), self.wide)
        first, (r, s, c) = te.constant(bias, "bias"), (te.reduce_axis(n) for n in (*window, depth))

        def element(i, j, f):
            source = padded[i * step + r * gap, j * step + s * gap, f // filters * depth + c]
            return te.sum(source.astype(self.wide) * w[f, r, s, c].astype(self.wide), [r, s, c], init=first[f])

        windows = np.lib.stride_tricks.sliding_window_view(image.astype(np.int64), reach, (0, 1))
        windows = windows[::step, ::step, :, ::gap, ::gap]
        windows = windows.reshape(*windows.shape[:2], groups, depth, *window)
        want = np.einsum(
            "ijgcrs,gfrsc->ijgf", windows, kernel.reshape(groups, filters, *window, depth).astype(np.int64)
        )
        want = want.reshape(*want.shape[:2], -1) + bias.astype(np.int64)
        return te.compute(want.shape, element), want

    def dense(self):
        groups = self.random.choice([1, 1, 1, 2, 3])
        x = self.given((self.size(7), self.size(13), groups * self.size(37 // groups)), self.narrow)
        return self.convolution(*x, groups, self.size(40 // groups))

    def depthwise(self):
        x = self.given((self.size(7), self.size(17), self.size(40)), self.narrow)
        return self.convolution(*x, x[0].shape[2], self.random.choice([1, 1, 1, 2, 3]))

    def product(self):
        sizes = {"b": self.random.choice([1, 1, 3]), "m": self.size(23), "n": self.size(70), "k": self.size(90)}
        a_axes, b_axes, c_axes = ("".join(self.random.sample(axes, len(axes))) for axes in ("bmk", "bnk", "bmn"))
        a, left = self.given(tuple(sizes[axis] for axis in a_axes), self.narrow)
        b, right = self.weights(tuple(sizes[axis] for axis in b_axes))
        k = te.reduce_axis(sizes["k"])

        def element(*at):
            index = {**dict(zip(c_axes, at, strict=True)), "k": k}
            factors = [each[tuple(index[axis] for axis in axes)] for each, axes in ((a, a_axes), (b, b_axes))]
            return te.sum(factors[0].astype(self.wide) * factors[1].astype(self.wide), k)

        want = np.einsum(f"{a_axes},{b_axes}->{c_axes}", left.astype(np.int64), right.astype(np.int64))
        return te.compute(want.shape, element), want

    def expansion(self):
        """The tensor between the two is larger than any core's L1, so its rows roll."""
        x = self.given((self.random.randrange(30, 37), 47, 3), self.narrow)
        between = self.finish(*self.convolution(*x, 1, 48, window=(1, 1)))
        return self.convolution(*between, 48, 1, window=(3, 3))

    def build(self, kind):
        result, want = getattr(self, kind)()
        if self.random.random() < 0.7:
            result, want = self.finish(result, want)
        return te.create_prim_func([*self.inputs, result]), want


@pytest.mark.parametrize("seed", range(CASES))
def test_any_decisions_give_the_same_result(seed):
    case = Case(seed)
    program, want = case.build((["dense", "depthwise", "product"] * 4 + ["expansion"])[seed % 13])
    target, threads = load_target(case.random.choice(CORES)), case.random.choice([1, 1, 3])
    daring = case.random.choice([0, 0.3, 1])

    def choose(name, candidates, default):
        return case.random.randrange(len(candidates)) if case.random.random() < daring else default

    schedule = auto_schedule(program, target, threads, choose)
    session = Emulator(target).load(link_program(schedule.program, target, "case", threads))
    for fence in ("start", "end"):
        (got,) = session.run(case.arrays, parallel=threads > 1 and fence == "end", fence=fence)
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize(("dtype", "move"), [("int8", r"fmov\s+d\d+, x"), ("float32", r"mov\s+v\d+\.d\[1\], x")])
def test_the_a53_loads_half_of_each_operand_as_an_integer(dtype, move):
    total, k = "int32" if dtype == "int8" else dtype, te.reduce_axis(64)
    a, b = te.placeholder((16, 64), dtype, name="A"), te.placeholder((64, 16), dtype, name="B")
    c = te.compute((16, 16), lambda i, j: te.sum(a[i, k].astype(total) * b[k, j].astype(total), axis=k))
    x, w = (np.random.default_rng(0).integers(-9, 9, each.shape).astype(dtype) for each in (a, b))
    library = edgec.build(te.create_prim_func([a, b, c]), target="cortex-a53", constants={"B": w})
    assert re.search(move, library.assembly)
    np.testing.assert_array_equal(library.run(x)[0], x.astype(total) @ w.astype(total))
