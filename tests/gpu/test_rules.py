"""Default schedules, run from their PTX and compared with NumPy."""

import itertools
import re

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.autoschedule.sketch import auto_schedule
from edgec.devices.faults import CodeFault
from edgec.ir.interpreter import interpret
from edgec.target import load_target
from tests.support.gpu import GPU, built, counted, instructions, small

TYPES = {"float16": ("float32", "mma_f16_f32"), "int8": ("int32", "mma_s8")}
EITHER = pytest.mark.parametrize("dtype", ["float16", "int8"])


def product(m, n, k, left="float16", right=None, total=None, transposed=True):
    right, total = right or left, total or TYPES[left][0]
    A, B = te.placeholder((m, k), left, name="A"), te.placeholder((n, k) if transposed else (k, n), right, name="B")
    r = te.reduce_axis(k, name="k")

    def element(i, j):
        return te.sum(A[i, r].astype(total) * (B[j, r] if transposed else B[r, j]).astype(total), axis=r)

    return te.create_prim_func([A, B, te.compute((m, n), element, name="C")])


def assert_multiplies(library, m, n, k, left, right=None, transposed=True):
    a, b = small((m, k), left), small((n, k), right or left, seed=1)
    (got,) = library.run(a, b if transposed else np.ascontiguousarray(b.T))
    np.testing.assert_array_equal(got, a.astype(float) @ b.T.astype(float))


@pytest.mark.parametrize(
    ("shape", "left", "right", "total", "transposed", "instruction"),
    [
        ((70, 50, 104), "float16", "float16", "float32", True, "mma_f16_f32"),
        ((1, 10, 33), "float16", "float16", "float16", False, "mma_f16"),
        ((37, 1, 130), "int8", "int8", "int32", True, "mma_s8"),
        ((17, 9, 1), "uint8", "uint8", "int32", False, "mma_u8"),
        ((33, 19, 48), "uint8", "int8", "int32", True, "mma_u8_s8"),
    ],
)
def test_a_product_of_any_shape_is_on_the_tensor_cores(shape, left, right, total, transposed, instruction):
    library = built(product(*shape, left, right, total, transposed))
    assert instructions(library) == [instruction]
    assert_multiplies(library, *shape, left, right, transposed)


@pytest.mark.slow
@EITHER
@pytest.mark.parametrize("shape", list(itertools.product((1, 45), (1, 67), (1, 71))))
def test_every_kind_of_remainder(shape, dtype):
    library = built(product(*shape, dtype))
    assert instructions(library) == [TYPES[dtype][1]]
    assert_multiplies(library, *shape, dtype)


@EITHER
def test_whole_tiles_move_in_chunks_with_one_barrier_a_step_and_no_bank_conflict(dtype, monkeypatch):
    library, a = built(product(64, 64, 256, dtype)), small((64, 256), dtype)
    (got,), counts = counted(library, a, a, monkeypatch=monkeypatch)
    np.testing.assert_array_equal(got, a.astype(float) @ a.T.astype(float))
    steps, warps = 256 * a.itemsize // 64, 4
    assert counts["mma"] == 4 * 8 * 2 * steps
    assert counts["ldmatrix"] == warps * (2 + 4) * 2 * steps
    assert counts["bar"] + counts["barrier"] == warps * (steps + 1)
    assert counts["bank conflicts"] == 0
    assert not re.search(r"ld\.global|st\.shared|\.local", library.assembly)


@pytest.mark.parametrize("dtype", ["float16", pytest.param("int8", marks=pytest.mark.slow)])
def test_a_large_product_has_large_tiles_that_do_not_spill(dtype):
    ((launch,),) = (layer.launches for layer in built(product(4096, 4096, 4096, dtype)).binary.gpu.entries[0].layers)
    assert (launch.grid, launch.block) == ((32, 32, 1), (32, 4, 2))


def convolution(dtype, size, channels, filters, taps, stride=1, dilation=1, groups=1, spread=1):
    """The program, and what it should compute. `spread` puts zeros between the inputs, which transposes it."""
    total, rank, depth = TYPES[dtype][0], len(size), channels // groups
    X = te.placeholder((2, *size, channels), dtype, name="X")
    W = te.placeholder((filters, *[taps] * rank, depth), dtype, name="W")
    wide = [(n - 1) * spread + 3 for n in size]
    result = [(n - (taps - 1) * dilation - 1) // stride + 1 for n in wide]

    def pad(n, *at):
        inside = at[0] >= 1
        for i, extent in zip(at, wide, strict=False):
            inside = inside & (i >= 1) & (i < extent - 1) & ((i - 1) % spread == 0 if spread > 1 else True)
        return te.if_then_else(inside, X[n, *((i - 1) // spread if spread > 1 else i - 1 for i in at[:-1]), at[-1]], 0)

    padded = te.compute((2, *wide, channels), pad, name="padded")

    def element(n, *at):
        rs, c = [te.reduce_axis(taps, name=f"r{axis}") for axis in range(rank)], te.reduce_axis(depth, name="c")
        place = [i * stride + r * dilation for i, r in zip(at, rs, strict=False)]
        x = padded[n, *place, c if groups == 1 else at[-1] // (filters // groups) * depth + c]
        return te.sum(x.astype(total) * W[at[-1], *rs, c].astype(total), axis=[*rs, c])

    sums = te.compute((2, *result, filters), element, name="sums")
    Y = te.compute(sums.shape, lambda *at: te.max(sums[at] + 1, 0), name="Y")

    def expected(x, w):
        full, y = np.zeros((2, *wide, channels)), np.zeros((2, *result, filters))
        full[:, *[slice(1, -1, spread)] * rank] = x
        for tap in np.ndindex(*[taps] * rank):
            window = [
                slice(r * dilation, r * dilation + (n - 1) * stride + 1, stride)
                for r, n in zip(tap, result, strict=True)
            ]
            parts = full[:, *window].reshape(2, *result, groups, depth)
            y += np.einsum("...gc,gfc->...gf", parts, w[:, *tap].reshape(groups, -1, depth)).reshape(y.shape)
        return np.maximum(y + 1, 0)

    return te.create_prim_func([X, W, Y]), expected


KINDS = {
    "1D": ((23,), 7, 11, 3, {"stride": 2}),
    "2D": ((7, 9), 16, 13, 3, {}),
    "3D": ((3, 5, 4), 3, 9, 3, {}),
    "depthwise": ((7, 6), 5, 5, 3, {"groups": 5}),
    "dilated": ((9, 8), 5, 10, 3, {"dilation": 2}),
    "grouped": ((5, 7), 9, 15, 3, {"groups": 3}),
    "transposed": ((4, 5), 6, 7, 3, {"spread": 2}),
}


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        pytest.param(kind, dtype, marks=[pytest.mark.slow] * ((row + column) % 2))
        for row, kind in enumerate(KINDS)
        for column, dtype in enumerate(TYPES)
    ],
)
def test_each_kind_of_convolution_is_on_the_tensor_cores_with_its_epilogue(kind, dtype):
    *shapes, options = KINDS[kind]
    program, expected = convolution(dtype, *shapes, **options)
    x, w = (small(buffer.shape, dtype, seed) for seed, buffer in enumerate(program.params[:2]))
    library = built(program, constants={"W": w})
    assert instructions(library) == [TYPES[dtype][1]]
    assert library.assembly.count(".entry") == 1 + (kind == "transposed")
    np.testing.assert_array_equal(library.run(x)[0], expected(x, w))


def test_a_default_schedule_means_the_same_in_order_and_replays():
    program, expected = convolution("int8", (3, 4), 3, 5, 3)
    sch, x, w = auto_schedule(program, load_target(GPU)), small((2, 3, 4, 3), "int8"), small((5, 3, 3, 3), "int8")
    replayed = edgec.Schedule.replay(program, sch.trace.to_json()).program
    np.testing.assert_array_equal(interpret(replayed, {"X": x, "W": w})["Y"], expected(x, w))


@pytest.mark.parametrize("shape", [(3, 1001), (301, 7)])
def test_a_softmax_shares_long_sums_among_threads(shape):
    X = te.placeholder(shape, "float32", name="X")
    j, k = te.reduce_axis(shape[1], name="j"), te.reduce_axis(shape[1], name="k")
    top = te.compute(shape[:1], lambda i: te.max(X[i, j], axis=j), name="top")
    powers = te.compute(shape, lambda i, c: te.exp(X[i, c] - top[i]), name="powers")
    total = te.compute(shape[:1], lambda i: te.sum(powers[i, k], axis=k), name="total")
    library = built(te.create_prim_func([X, te.compute(shape, lambda i, c: powers[i, c] / total[i], name="Y")]))
    assert ("st.shared" in library.assembly) == (shape[1] > 256)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    np.testing.assert_allclose(library.run(x)[0], np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


def test_steps_that_must_run_in_order_share_one_block():
    @T.prim_func
    def diffuse(A: T.Buffer((200,), "int32")):
        B = T.alloc_buffer((200,), "int32")
        for _step in range(5):
            for i in range(200):
                B[i] = A[(i + 1) % 200] + A[(i + 199) % 200]
            for i in range(200):
                A[i] = B[i]

    library, a = built(diffuse), small((200,), "int32")
    ((launch,),) = (layer.launches for layer in library.binary.gpu.entries[0].layers)
    assert (launch.grid, launch.block) == ((1, 1, 1), (128, 1, 1))
    (got,) = library.run(a)
    for _ in range(5):
        a = np.roll(a, 1) + np.roll(a, -1)
    np.testing.assert_array_equal(got, a)


def test_an_index_from_data_is_checked():
    @T.prim_func
    def gather(A: T.Buffer((9,), "int32"), At: T.Buffer((300,), "int32"), B: T.Buffer((300,), "int32")):
        for i in range(300):
            B[i] = A[At[i]]

    library, a, at = built(gather), small((9,), "int32"), np.arange(300, dtype=np.int32) % 9
    np.testing.assert_array_equal(library.run(a, at)[0], a[at])
    assert "GATHER_STATUS_OFFSET" in library.header
    with pytest.raises(CodeFault, match="an index that came from the data"):
        library.run(a, at + 1)
