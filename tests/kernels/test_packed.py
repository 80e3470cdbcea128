"""Integers of under 8 bits in users' kernels."""

import ml_dtypes
import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te

RANDOM = np.random.default_rng(0)


def product(rows, columns, depth, dtype="int4"):
    a, w = te.placeholder((rows, depth), "int8", "A"), te.placeholder((columns, depth), dtype, "W")
    k = te.reduce_axis(depth)
    c = te.compute((rows, columns), lambda i, j: te.sum(a[i, k].astype("int32") * w[j, k].astype("int32"), axis=k))
    return te.create_prim_func([a, w, c])


def constant_bytes(library):
    return sum(len(file.content) for file in library.binary.objects if "constants" in file.name)


@pytest.mark.parametrize(
    ("core", "shape"), [("cortex-a76", (9, 256, 256)), ("cortex-a72", (1, 254, 271)), ("cortex-a53", (3, 255, 257))]
)
def test_constant_weights_stay_packed(core, shape):
    rows, columns, depth = shape
    a, w = RANDOM.integers(-128, 128, (rows, depth), "int8"), RANDOM.integers(-8, 8, (columns, depth), "int8")
    library = edgec.build(product(*shape), core, constants={"W": w.astype(ml_dtypes.int4)})
    np.testing.assert_array_equal(library.run(a)[0], a.astype("int32") @ w.T)
    assert constant_bytes(library) < 0.56 * w.size
    assert library.binary.entries[0].layers[0].instruction not in ("scalar", "vector")


@pytest.mark.parametrize(
    ("dtype", "low", "high"), [("int4", -8, 7), ("uint4", 0, 15), ("int2", -2, 1), ("uint1", 0, 1)]
)
@pytest.mark.parametrize("length", [7, 48, 256])
def test_any_element_can_be_read(dtype, low, high, length):
    data = RANDOM.integers(low, high + 1, (5, length))
    table, rows = te.constant(data, dtype=dtype), te.placeholder((3,), "int32")
    picked = te.compute(
        (3, length + 2), lambda i, j: te.if_then_else(j < length, table[rows[i], j], 1).astype("int32") + rows[i]
    )
    given = np.array([4, 0, 3], "int32")
    (got,) = edgec.build(te.create_prim_func([rows, picked]), "cortex-a76").run(given)
    np.testing.assert_array_equal(got, np.pad(data, ((0, 0), (0, 2)), constant_values=1)[given] + given[:, None])


def test_a_row_may_be_spread_over_several_runs():
    data = RANDOM.integers(-8, 8, (9, 4, 4))
    table, row = te.constant(data, dtype="int4"), te.placeholder((1,), "int32")
    picked = te.compute((36,), lambda k: table[k // 4, row[0] % 4, k % 4])
    (got,) = edgec.build(te.create_prim_func([row, picked]), "cortex-a76").run(np.array([2], "int32"))
    np.testing.assert_array_equal(got, data[:, 2].reshape(-1))


def test_an_input_comes_as_bytes():
    a, w = RANDOM.integers(-128, 128, (2, 33), "int8"), RANDOM.integers(-8, 8, (5, 33), "int8")
    even = np.pad(w, ((0, 0), (0, 1))).view("uint8") & 15
    library = edgec.build(product(2, 5, 33), "cortex-a76")
    np.testing.assert_array_equal(library.run(a, even[:, ::2] | even[:, 1::2] << 4)[0], a.astype("int32") @ w.T)
    library.check()


def test_the_type_prints_and_parses():
    program = product(2, 4, 8)
    assert T.structurally_equal(T.from_source(T.to_script(program)), program)
    assert not T.structurally_equal(product(2, 4, 8, "int2"), program)


def test_mistakes_are_named():
    with pytest.raises(edgec.UsageError, match=r"holds 8 to 8, outside its bounds \(-8, 7\)"):
        edgec.build(product(1, 1, 1), "cortex-a76", constants={"W": np.full((1, 1), 8, "int8")})
    with pytest.raises(edgec.ProgramError, match="int4 is only for inputs and constants"):
        te.const(1, "int32").astype("int4")

    @T.prim_func
    def clear(A: T.Buffer((4,), "int4")):
        for i in range(4):
            A[i] = 0

    with pytest.raises(edgec.ProgramError, match="can only be read"):
        edgec.build(clear, "cortex-a76")


@pytest.mark.parametrize(
    ("core", "instruction", "rows"),
    [
        ("cortex-a76", "sdot_lane", te.var("n", max=400)),
        ("cortex-a510", "smmla", 7),
        ("cortex-a72", "smull_sadalp_lane", 7),
    ],
)
def test_blocks_with_a_scale_each_reach_an_intrinsic(core, instruction, rows):
    w, scales = RANDOM.integers(-8, 8, (22, 3, 32)), RANDOM.integers(1, 9, (22, 3)).astype("float32")
    a, steps, factors = te.placeholder((rows, 3, 32), "int8"), te.constant(w, dtype="int4"), te.constant(scales)
    k, b = te.reduce_axis(32), te.reduce_axis(3)
    sums = te.compute(
        (rows, 3, 22), lambda i, c, j: te.sum(a[i, c, k].astype("int32") * steps[j, c, k].astype("int32"), k)
    )
    y = te.compute((rows, 22), lambda i, j: te.sum(sums[i, b, j].astype("float32") * factors[j, b], b))
    library = edgec.build(te.create_prim_func([a, y]), core)
    assert (library.binary.entries[0].layers[0].instruction, library.workspace_bytes) == (instruction, 0)
    for count in [rows] if isinstance(rows, int) else [0, 1, 15, 16, 37]:
        x = RANDOM.integers(-128, 128, (count, 3, 32), "int8")
        np.testing.assert_array_equal(library.run(x)[0], np.einsum("ibk,jbk,jb->ij", x, w, scales))
