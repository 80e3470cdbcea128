"""Programs that strain the emitter's register tiles, deferred loads and reordering still give the right result."""

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from tests.support.schedules import assert_compiles_to_same_results, kernel

each_pipeline = pytest.mark.parametrize("core", ["cortex-a76", "cortex-a55", "cortex-a53"])

REGISTER_TILES = {
    "indexed by a loop": """
R = T.alloc_buffer((8,), "int32", "register")
for i in range(8):
    R[i] = A[i] * 3
for i in range(8):
    B[i] = R[7 - i]
""",
    "indexed by data": """
R = T.alloc_buffer((8,), "int32", "register")
for i in T.vectorized(8):
    R[i] = A[i] * 3
for i in T.unroll(8):
    B[i] = R[C[i] & 7]
""",
    "changed in a branch": """
R = T.alloc_buffer((8,), "int32", "register")
for i in T.vectorized(8):
    R[i] = A[i]
for k in range(8):
    if C[k] > 0:
        for i in T.vectorized(8):
            R[i] += M[k, i]
for i in T.vectorized(8):
    B[i] = R[i]
""",
    "written by rows and read by columns": """
R = T.alloc_buffer((8, 8), "int32", "register")
for i in T.unroll(8):
    for j in T.vectorized(8):
        R[i, j] = M[i, j]
for i in T.unroll(8):
    for j in T.vectorized(8):
        N[i, j] = R[j, i]
""",
    "loaded before its source changes": """
R = T.alloc_buffer((8,), "int32", "register")
for i in T.vectorized(8):
    R[i] = A[i]
for i in T.vectorized(8):
    A[i] = C[i]
for i in T.vectorized(8):
    B[i] = R[i] - A[i]
""",
}

MEMORY_ORDER = {
    "a gather before a store to its table": """
for k in T.unroll(8):
    for i in T.vectorized(8):
        N[k, i] = A[M[k, i] & 7]
    for i in T.vectorized(8):
        A[i] = A[i] + M[k, i]
""",
    "a load after a scatter": """
for k in T.unroll(8):
    A[C[k] & 7] = B[k]
    for i in T.vectorized(8):
        N[k, i] = A[i] * M[k, i]
""",
    "rows that feed the next": """
for k in T.unroll(1, 8):
    for i in T.vectorized(8):
        M[k, i] = M[k - 1, 7 - i] * 3 + M[k, i]
""",
    "overlapping stores": """
for k in T.unroll(5):
    for i in T.vectorized(4):
        A[k + i] = M[k, i] * N[k, i]
""",
}


@each_pipeline
@pytest.mark.parametrize("name", REGISTER_TILES)
def test_register_tile(name, core):
    assert_compiles_to_same_results(kernel(REGISTER_TILES[name]), core)


@each_pipeline
@pytest.mark.parametrize("name", MEMORY_ORDER)
def test_loads_and_stores_keep_their_order(name, core):
    assert_compiles_to_same_results(kernel(MEMORY_ORDER[name]), core)


@each_pipeline
def test_a_tile_larger_than_the_register_file_spills(core):
    @T.prim_func
    def sums(A: T.Buffer((5, 192), "int32"), B: T.Buffer((192,), "int32")):
        R = T.alloc_buffer((192,), "int32", "register")
        for i in T.vectorized(192):
            R[i] = 1
        for k in range(5):
            for i in T.vectorized(192):
                R[i] = R[i] * 3 + A[k, i]
        for i in T.vectorized(192):
            B[i] = R[i]

    assert_compiles_to_same_results(edgec.Schedule(sums), core)


@each_pipeline
@pytest.mark.parametrize("width", [1, 3, 16, 37])
def test_an_index_from_data_never_leaves_its_buffer(width, core):
    table, rows = te.placeholder((5, width), "float32", "table"), te.placeholder((9,), "int64", "rows")
    picked = te.compute((9, width), lambda i, j: table[rows[i], j], "picked")
    library = edgec.build(te.create_prim_func([table, rows, picked]), core)
    values, good = np.arange(5 * width, dtype="float32").reshape(5, width), np.arange(9) % 5
    np.testing.assert_array_equal(library.run(values, good)[0], values[good])
    for place, bad in ((0, -1), (4, 5), (8, 1 << 32)):
        with pytest.raises(edgec.EdgecError, match="index"):
            library.run(values, np.where(np.arange(9) == place, bad, good))


@pytest.mark.parametrize(
    ("channels", "taps", "core"), [(3, 7, "cortex-a76"), (9, 5, "cortex-a55"), (13, 9, "cortex-a76")]
)
def test_a_border_across_fused_taps_and_channels_divides_nothing_at_run_time(channels, taps, core):
    rng, half = np.random.default_rng(0), taps // 2
    weights, signal = (rng.integers(-127, 128, shape, "int8") for shape in ((8, taps, channels), (41, channels)))
    x, w = te.placeholder(signal.shape, "int8"), te.constant(weights)
    padded = te.compute(
        (41 + 2 * half, channels), lambda t, c: te.if_then_else((t >= half) & (t < 41 + half), x[t - half, c], 5)
    )
    k, c = te.reduce_axis(taps), te.reduce_axis(channels)
    y = te.compute((41, 8), lambda t, o: te.sum(padded[t + k, c].astype("int32") * w[o, k, c], axis=[k, c]))
    library = edgec.build(te.create_prim_func([x, y]), core)
    rows = np.pad(signal.astype("int32"), [(half, half), (0, 0)], constant_values=5)
    windows = np.lib.stride_tricks.sliding_window_view(rows, taps, axis=0)
    np.testing.assert_array_equal(library.run(signal)[0], np.einsum("tck,okc->to", windows, weights))
    assert "sdot" in library.assembly and not {"umulh", "smull", "udiv", "sdiv"} & set(library.assembly.split())


@pytest.mark.parametrize(
    "test", ["i + q < 3", "i + q <= 3", "q - i > 1", "i - q >= -2", "2 * q < i", "(k - 9) // 3 < i - 2"]
)
def test_conditions_on_quotients(test):
    body = f"""
for i in range(8):
    for h in range(2):
        for j in T.vectorized(4):
            N[i, h * 4 + j] = M[i, h * 4 + j] if {test.replace("q", "k // 3").replace("k", "(h * 4 + j)")} else 77
"""
    assert_compiles_to_same_results(kernel(body))


@pytest.mark.parametrize("shape", [(20, 160, 3), (32, 32, 12), (48, 40, 2), (6, 4, 16, 6), (3, 8, 2, 4, 3), (7, 9, 5)])
def test_loops_that_are_fused_and_split_again_still_move_whole_vectors(shape):
    x = te.placeholder(shape, "int8")
    library = edgec.build(te.create_prim_func([x, te.compute(shape, lambda *at: x[at] ^ 1)]), "cortex-a76")
    values = np.random.default_rng(0).integers(-128, 128, shape, "int8")
    np.testing.assert_array_equal(library.run(values)[0], values ^ 1)
    assert library.assembly.count("ldrb") <= 1


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
@pytest.mark.parametrize("divisor", [2, 3, 7, 8])
def test_indices_of_either_sign_from_data_are_divided(dtype, divisor):
    """The load that fills a vector shares its address with the loop, so LLVM may step one pointer for both."""
    program = T.from_source(f"""
def kernel(A: T.Buffer((3, 8), "{dtype}"), n: T.Buffer(4, "int32"), B: T.Buffer(8, "{dtype}"), R: T.Buffer(2, "int64")):
    for i in T.vectorized(8):
        B[i] = A[0, 0] + A[1, i]
    R[0] = 0
    R[1] = 0
    for i in range(3):
        for j in range(n[i], n[3]):
            R[0] += T.int64(A[i, j % {divisor}])
            R[1] += T.int64(j // {divisor}) + T.int64(A[i, j // 2] if n[0] > n[3] else 0)
""")
    library = edgec.build(edgec.Schedule(program), "cortex-a76")
    values = np.arange(24, dtype=dtype).reshape(3, 8) ** 2
    for stop in (10, 20 - 2**31, 2**31 - 1):
        starts = [stop - 20, stop - 11, stop - 3]
        filled, totals = library.run(values, np.array([*starts, stop], "int32"))
        steps = [(i, j) for i, start in enumerate(starts) for j in range(start, stop)]
        np.testing.assert_array_equal(filled, values[0, 0] + values[1])
        assert totals[0] == sum(int(values[i, j % divisor]) for i, j in steps)
        assert totals[1] == sum(j // divisor for _, j in steps)
