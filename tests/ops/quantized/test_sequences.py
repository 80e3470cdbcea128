"""The cheap requantisations, against the reference's arithmetic in Python's own integers, on every sum in range."""

import numpy as np
import pytest

from edgec.ir.dtypes import INT8, UINT8
from edgec.ops.operator import NO_CLAMP, Quantization, Value
from edgec.ops.quantized.fixed_point import Multiplier
from edgec.ops.quantized.functions import tabulate
from edgec.ops.quantized.line import Line
from edgec.ops.quantized.scaling import Rescale, Storage
from edgec.ops.quantized.sequences import Shifted, cheapest_requantizer

RELU, LINEAR, RELU6 = Storage(INT8, -128, -128, 127), Storage(INT8, 5, -128, 127), Storage(UINT8, 3, 3, 200)


def gemmlowp(total, mantissa, exponent):
    product = (total << max(exponent, 0)) * mantissa
    nudged = product + (2**30 if product >= 0 else 1 - 2**30)
    high, right = abs(nudged) // 2**31 * (1 if nudged >= 0 else -1), max(-exponent, 0)
    mask = 2**right - 1
    return (high >> right) + ((high & mask) > (mask >> 1) + (high < 0))


def results(requantizer, sums, channel=0):
    offset = requantizer.offset[channel % requantizer.offset.size]
    return tabulate(lambda total: requantizer.apply(total, channel), (sums + offset).astype(np.int32))


def test_the_multiplier_rounds_twice():
    rng = np.random.default_rng(0)
    for real in [*np.exp(rng.uniform(-25, 2, 40)), 0.5, 0.25, 2.0**-31, 2.0**-33, 1 - 2.0**-40]:
        multiplier, sums = Multiplier.of(real), np.concatenate([rng.integers(-(2**27), 2**27, 60), np.arange(-20, 20)])
        expected = [gemmlowp(int(each), int(multiplier.mantissa[0]), int(multiplier.exponent[0])) for each in sums]
        assert multiplier.times(sums).tolist() == expected
        assert tabulate(multiplier.apply, sums.astype(np.int32)).tolist() == expected


@pytest.mark.parametrize("rounding", ["double", "away", "even"])
@pytest.mark.parametrize("storage", [RELU, LINEAR, RELU6])
@pytest.mark.parametrize("in_floats", [False, True])
def test_every_sum_in_range(storage, rounding, in_floats):
    rng, kinds = np.random.default_rng(1), set()
    for _ in range(12):
        channels = int(rng.choice([1, 3]))
        scales = np.exp(rng.uniform(-8, -1) + rng.uniform(-2, 1.3, channels))
        scales = 2 ** np.round(np.log2(scales)) if rng.random() < 0.25 else scales
        low = rng.integers(-40000, 5000, channels)
        high = low + rng.choice([0, 300, 70000], channels, p=[0.1, 0.2, 0.7])
        rescale = Rescale.of(scales, storage, rounding)
        requantizer = cheapest_requantizer(rescale, low, high, in_floats)
        kinds.add(type(requantizer))
        for channel in range(channels):
            sums = np.arange(low[channel], high[channel] + 1)
            expected = storage.stored(rescale.steps(sums[:, None])[:, channel])
            np.testing.assert_array_equal(results(requantizer, sums, channel), expected)
    assert kinds - {Rescale}


def test_a_wide_relu_layer_takes_one_multiply():
    scales = np.random.default_rng(2).uniform(0.001, 0.004, 256)
    line = cheapest_requantizer(Rescale.of(scales, RELU, "double"), -400_000, 400_000)
    assert isinstance(line, Line)
    assert line.drop == 0


def test_negative_ties_need_the_sign():
    shifted = cheapest_requantizer(Rescale.of(np.linspace(0.001, 0.004, 16), LINEAR, "double"), -400_000, 400_000)
    assert isinstance(shifted, Shifted)
    assert shifted.ties_away


def test_constant_channels_do_not_spoil_a_layer():
    """Pruned channels have tiny scales, and biases near 2**30."""
    rescale = Rescale.of([0.002, 1e-12, 3e-8, 3e-8], RELU, "double")
    low, high = np.array([-9000, -500, 2**30, -(2**30)]), np.array([9000, 500, 2**30 + 20000, 20000 - 2**30])
    line = cheapest_requantizer(rescale, low, high)
    assert isinstance(line, Line)
    for channel in range(4):
        sums = np.arange(low[channel], high[channel] + 1)
        expected = RELU.stored(rescale.steps(sums[:, None])[:, channel])
        np.testing.assert_array_equal(results(line, sums, channel), expected)


def test_sums_that_may_overflow_keep_the_reference():
    assert isinstance(cheapest_requantizer(Rescale.of(1e-7, RELU, "double"), 0, 2**31 + 5), Rescale)


def test_a_layer_of_very_many_scales_is_not_proved():
    rescale = Rescale.of(
        np.linspace(0.001, 0.002, 100_000),
        Storage.of(Value("y", (1,), "int8", Quantization(np.ones(1), np.zeros(1, int))), NO_CLAMP),
        "double",
    )
    assert isinstance(cheapest_requantizer(rescale, -1000, 1000), Rescale)


@pytest.mark.parametrize(("storage", "stages"), [(RELU, 1), (RELU6, 1), (LINEAR, 2)])
def test_a_usual_layer_requantises_in_floats(storage, stages):
    rescale = Rescale.of(np.geomspace(0.002, 0.02, 16), storage, "double")
    line = cheapest_requantizer(rescale, -200_000, 200_000, in_floats=True)
    assert len(line.stages) == stages
    sums = np.arange(-200_000, 200_001)
    for channel in (0, 7, 15):
        expected = storage.stored(rescale.steps(sums[:, None])[:, channel])
        np.testing.assert_array_equal(results(line, sums, channel), expected)
