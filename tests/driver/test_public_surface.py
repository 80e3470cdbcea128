"""The first things that a user writes, in the released spelling."""

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from tests.support.samples import digits_model


def test_a_matrix_product_is_built_run_and_exported(tmp_path):
    A, B = te.placeholder((37, 71), "int8", name="A"), te.placeholder((71, 53), "int8", name="B")
    k = te.reduce_axis((0, 71), name="k")
    C = te.compute((37, 53), lambda i, j: te.sum(A[i, k].astype("int32") * B[k, j].astype("int32"), axis=k), name="C")
    matmul, rng = te.create_prim_func([A, B, C]), np.random.default_rng(0)
    a, b = rng.integers(-128, 128, (37, 71), "int8"), rng.integers(-128, 128, (71, 53), "int8")

    library = edgec.build(matmul, target="cortex-a76", name="mm")
    library.export(tmp_path)
    packed = edgec.build(matmul, target="cortex-a76", constants={"B": b})

    for (c,) in (library.run(a, b), packed.run(a)):
        np.testing.assert_array_equal(c, a.astype("int32") @ b)
    assert {"libmm.a", "mm.h", "mm.json"} <= {path.name for path in tmp_path.iterdir()}


@T.prim_func
def relax(A: T.Buffer((64, 64), "int32")):
    for i in range(1, 64):
        for j in range(1, 64):
            A[i, j] = A[i - 1, j] + A[i, j - 1]


def test_a_wavefront_is_parallel_only_once_it_is_skewed():
    schedule = edgec.Schedule(relax)
    i, j = schedule.get_loops(schedule.get_block("A"))
    with pytest.raises(edgec.ScheduleError):
        schedule.parallel(i)
    i, wave = schedule.skew(i, j, factor=1)
    schedule.reorder(wave, i)
    schedule.parallel(i)
    expected = np.ones((64, 64), "int32")
    for row in range(1, 64):
        expected[row, 1:] = 1 + np.cumsum(expected[row - 1, 1:], dtype="int32")
    np.testing.assert_array_equal(edgec.build(schedule, target="cortex-a53").run(np.ones_like(expected))[0], expected)


def test_a_model_is_compiled_from_its_path(tmp_path):
    library = edgec.compile(str(digits_model(tmp_path)), target="cortex-a76")
    assert library.target == "cortex-a76" and library.run(np.load(tmp_path / "digits.npy"))[0].argmax() == 2
