import math

import numpy as np
import pytest

from edgec import te
from edgec.errors import ProgramError
from edgec.ir.interpreter import interpret

REFERENCES = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "sin": np.sin,
    "cos": np.cos,
}
EDGES = [0.0, math.inf, math.nan, 1, 2, 3, 0.5, 2.5, 1e-45, 1e-38, 1e30, 3.4e38, 88.72, 88.73, 103.9, 104.1]


def run(function, *arrays):
    inputs = [te.placeholder(array.shape, array.dtype, f"x{n}") for n, array in enumerate(arrays)]
    result = te.compute(arrays[0].shape, lambda i: function(*(x[i] for x in inputs)), "y")
    return interpret(te.create_prim_func([*inputs, result]), {x.name: a for x, a in zip(inputs, arrays, strict=True)})[
        "y"
    ]


def assert_within(ulps, got, reference, *arrays):
    with np.errstate(all="ignore"):
        exact = reference(*(array.astype("float64") for array in arrays))
        rounded = exact.astype(got.dtype)
        finite = np.isfinite(rounded)
        error = np.abs(got - exact)[finite] / np.spacing(np.abs(rounded[finite]))
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(rounded[finite]))
    assert error.max() <= ulps, [array[finite][error.argmax()] for array in arrays]


@pytest.mark.parametrize("name", REFERENCES)
def test_float32_is_within_three_ulp(name):
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 1 << 32, 100_000, dtype="uint32").view("float32")
    ordinary = [rng.uniform(-scale, scale, 50_000).astype("float32") for scale in (1, 5, 110)]
    x = np.concatenate([any_bits, *ordinary, np.float32(EDGES), -np.float32(EDGES)])
    if name in ("sin", "cos"):
        assert (np.abs(run(getattr(te, name), x[np.isfinite(x)])) <= 1).all()
        x = x[~np.isfinite(x) | (np.abs(x) < 1e8)]
    assert_within(3, run(getattr(te, name), x), REFERENCES[name], x)


@pytest.mark.parametrize("name", REFERENCES)
def test_every_float16_is_within_one_ulp(name):
    x = np.arange(1 << 16, dtype="uint16").view("float16")
    assert_within(1, run(getattr(te, name), x), REFERENCES[name], x)


def test_power_has_the_special_cases_of_c():
    x, y = (grid.ravel() for grid in np.meshgrid(*[np.float32(EDGES + [-edge for edge in EDGES])] * 2))
    assert_within(3, run(te.power, x, y), np.power, x, y)


def test_power_is_accurate_up_to_overflow():
    rng = np.random.default_rng(0)
    x = np.exp(rng.normal(0, 1, 50_000) * rng.choice([1e-3, 1, 15], 50_000)).astype("float32")
    x = x[x != 1]
    y = (rng.uniform(-105, 90, x.size) / np.log(x)).astype("float32")
    assert_within(3, run(te.power, x, y), np.power, x, y)


@pytest.mark.parametrize("exponent", [-1, 0, 1, 2, 3, 4.0, 5, 0.75, -2.5])
def test_literal_exponents(exponent):
    x = np.linspace(-9, 9, 1001, dtype="float32")
    assert_within(3, run(lambda v: v**exponent, x), lambda v: v**exponent, x)


def test_integer_powers_wrap():
    x = np.arange(-50, 50, dtype="int16")
    np.testing.assert_array_equal(run(lambda v: v**7, x), x**7)


@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_other_types_are_refused(dtype):
    with pytest.raises(ProgramError, match=f"exp takes float16 or float32, not {dtype}"):
        te.exp(te.const(1, dtype))
