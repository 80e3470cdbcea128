"""The policy of timing, against a scripted board."""

import pytest

from edgec.devices.board import TimingSettings
from edgec.devices.faults import BoardLost
from edgec.devices.protocol import Ending, Report, Sample
from edgec.devices.stopwatch import Stopwatch


def report(ns, khz=2_400_000, first_khz=2_400_000, cycles=0):
    return Report(Ending.RETURNED, 0, 0, 0, first_khz, [], [Sample(10, 10 * n, cycles, khz) for n in ns], ())


def timed(reports, readings=(), top_khz=None, **settings):
    """Each reading is a temperature, the firmware's flags and perhaps an alarm; after the last, all is well."""
    reports, readings = iter(reports), iter(readings)

    def read_files(paths):
        files = {"/sys/class/hwmon/hwmon0/name": b"cpu_thermal\n", "/sys/class/hwmon/hwmon3/name": b"rpi_volt\n"}
        if not paths[0].endswith("name"):
            watched = (*paths[:2], "/sys/class/hwmon/hwmon3/in0_lcrit_alarm")
            files = dict(zip(watched, next(readings, (b"50000\n", b"0\n", b"0\n")), strict=False))
        return [files.get(path) for path in paths]

    stopwatch = Stopwatch("pi", TimingSettings(**settings), read_files, lambda _: top_khz)
    return stopwatch.time(lambda _: next(reports), "k_run", 0)[1]


def test_the_median_and_the_spread_ignore_an_outlier():
    timing = timed([report([98, 5000, 100, 102, 90])])
    assert (timing.seconds, timing.spread, timing.core_cycles) == pytest.approx((100e-9, 0.04, 240))
    assert timed([report([100], cycles=2390)]).core_cycles == 239


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        ((b"81000", None), r"is hot \(81 C"),
        ((None, b"50005\n"), "short of power"),
        ((None, b"8"), "throttled"),
        ((None, None, b"1\n"), "short of power"),
    ],
)
def test_a_trial_is_repeated_once_the_board_has_recovered(reading, message):
    with pytest.warns(UserWarning, match=message):
        timing = timed([report([900]), report([100])], [(None, None), reading, reading, (b"77000", None)])
    assert (timing.seconds, timing.repeats) == (pytest.approx(100e-9), 1)


@pytest.mark.parametrize("slow", [report([100], cycles=1500), report([100], 1_500_000, 1_500_000)])
def test_a_clock_that_is_steadily_low_is_refused_unless_it_is_meant(slow):
    assert timed([slow, report([100])], top_khz=2_400_000).repeats == 1
    with pytest.raises(BoardLost, match=r"ran at 1500 MHz instead of 2400.*nominal_mhz"):
        timed([slow] * 6, top_khz=2_400_000)
    assert timed([slow], top_khz=2_400_000, nominal_mhz=1500).repeats == 0


def test_throttling_that_is_past_does_not_count():
    assert timed([report([100])], [(b"-5000", b"50000\n")] * 2).repeats == 0


def test_a_trial_is_repeated_when_the_clock_moved_but_not_for_ever():
    rising = report([900], first_khz=600_000)
    assert timed([rising, rising, report([100])]).repeats == 2
    with pytest.raises(BoardLost, match=r"between 600 and 2400 MHz.*governor"):
        timed([rising] * 6)
