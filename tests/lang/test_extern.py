import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.errors import ProgramError
from edgec.lang.extern import extern

WEIGHTS = np.arange(1, 9, dtype="int32")


def weighted_histogram():
    @T.prim_func
    def histogram(x: T.Buffer((20,), "int32"), counts: T.Buffer((8,), "int32"), most: T.Buffer((), "int32")):
        for i in range(8):
            counts[i] = 0
        best = 0
        for i in range(20):
            counts[x[i]] += WEIGHTS[x[i]]
            best = max(best, counts[x[i]])
        most[()] = best

    return histogram


def test_programs_run_between_tensor_expressions():
    X = te.placeholder((20,), "int32", name="counts")
    low, most = extern(weighted_histogram(), [te.compute((20,), lambda i: X[i] & 7)])
    high, _ = extern(weighted_histogram(), [te.compute((20,), lambda i: X[i] >> 3)])
    Y = te.compute((8,), lambda i: low[i] * most[()] - high[i])
    x = np.random.default_rng(0).integers(0, 64, 20, "int32")
    (y,) = edgec.build(te.create_prim_func([X, Y]), target="cortex-a53").run(x)
    first, second = (np.bincount(part, minlength=8) * WEIGHTS for part in (x & 7, x >> 3))
    np.testing.assert_array_equal(y, first * first.max() - second)


def test_an_input_must_suit_its_parameter():
    with pytest.raises(ProgramError, match=r"must only read x, as int32\[21\]"):
        extern(weighted_histogram(), [te.placeholder((21,), "int32")])
