"""Takes timings that can be trusted: those taken while the board was hot, or while its clock moved, are taken again."""

from __future__ import annotations

import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from edgec.devices.board import TimingSettings
from edgec.devices.faults import BoardLost
from edgec.devices.measurement import Timing
from edgec.devices.probe import CPU_FOLDER, SENSOR, celsius_of, text_of
from edgec.devices.protocol import Report, Sampling

# A Raspberry Pi's firmware slows the clock without telling cpufreq. Older kernels show its flags, whose low four bits
# say that it is doing so now. Newer ones have only an alarm for low voltage, on one of the numbered hwmon devices.
_THROTTLE_FLAGS = "/sys/devices/platform/soc/soc:firmware/get_throttled"
_MONITORS = [f"/sys/class/hwmon/hwmon{number}" for number in range(16)]
_ATTEMPTS = 6
_COOLING_MARGIN = 5  # degrees below the limit, so that the next trial does not cross it at once
_CLOCK_TOLERANCE = 0.05


class Stopwatch:
    def __init__(
        self,
        board: str,
        settings: TimingSettings,
        read_files: Callable[[Sequence[str]], list[bytes | None]],
        top_khz: Callable[[int | None], int | None] = lambda cpu: None,
    ) -> None:
        self._top_khz = top_khz
        self._board = board
        self._settings = settings
        self._read_files = read_files

    def time(
        self, trial: Callable[[Sampling], Report], symbol: str, cpu: int | None, share: float = 1
    ) -> tuple[Report, Timing]:
        """Spends `share` of the usual time on it."""
        settings = self._settings
        seconds = settings.min_seconds * share
        clock = settings.clock or f"{CPU_FOLDER}/cpu{cpu or 0}/cpufreq/scaling_cur_freq"
        sampling = Sampling(symbol, settings.samples, seconds / settings.samples, seconds / 4, clock)
        nominal_khz = settings.nominal_mhz * 1000 if settings.nominal_mhz else self._top_khz(cpu)
        for repeats in range(_ATTEMPTS):
            self._await_health()
            report = trial(sampling)
            if report.status:
                return report, Timing(0, 0, 0)
            problem = self._ailment() or _clock_movement(report) or _slow_clock(report, nominal_khz)
            if not problem:
                return report, _summarise(report, repeats)
            # A governor may need longer to raise the clock.
            sampling = replace(sampling, warm_up_seconds=max(0.01, 2 * sampling.warm_up_seconds))
        raise BoardLost(
            f"{self._board} gave no steady timing in {_ATTEMPTS} trials: it {problem}. Cool it, check its power "
            "supply, and set its CPU governor to performance. For a clock that is low on purpose, set nominal_mhz "
            "under [timing] in its board file."
        )

    @cached_property
    def _voltage_alarms(self) -> list[str]:
        names = map(text_of, self._read_files([f"{monitor}/name" for monitor in _MONITORS]))
        return [f"{each}/in0_lcrit_alarm" for each, name in zip(_MONITORS, names, strict=True) if name == "rpi_volt"]

    def _ailment(self, margin: float = 0) -> str | None:
        paths = [self._settings.sensor or SENSOR, _THROTTLE_FLAGS, *self._voltage_alarms]
        temperature, flags, *alarms = self._read_files(paths)
        celsius, limit = celsius_of(temperature), self._settings.max_celsius - margin
        if celsius is not None and celsius >= limit:
            return f"is hot ({celsius:g} C, and must be under {limit:g} C)"
        last = (text_of(flags) or "0")[-1]
        if last in "13579bdf" or "1" in map(text_of, alarms):
            return "is short of power and has slowed its clock"
        return "is throttled by its firmware" if last in "2468ace" else None

    def _await_health(self) -> None:
        if not (ailment := self._ailment()):
            return
        warnings.warn(f"{self._board} {ailment}. Timing waits until that has passed.", stacklevel=1)
        deadline, pause = time.monotonic() + self._settings.cool_seconds, 0.05
        while ailment := self._ailment(_COOLING_MARGIN):
            if time.monotonic() >= deadline:
                raise BoardLost(
                    f"{self._board} {ailment}, after {self._settings.cool_seconds:g} s of waiting. Fit a heat sink or "
                    "a fan and check the power supply, or raise max_celsius under [timing] in its board file."
                )
            time.sleep(pause)
            pause = min(2 * pause, 1)


def _clock_movement(report: Report) -> str | None:
    khz = [reading for reading in (report.first_khz, *(sample.khz for sample in report.samples)) if reading]
    if khz and min(khz) < max(khz) * (1 - _CLOCK_TOLERANCE):
        return f"moved its clock between {min(khz) // 1000} and {max(khz) // 1000} MHz"
    return None


def _slow_clock(report: Report, nominal_khz: float | None) -> str | None:
    """The counted cycles tell the true clock. Without them, cpufreq's word has to do."""
    stated = statistics.median(sample.khz for sample in report.samples)
    counted = statistics.median(sample.cycles * 1e6 / max(1, sample.ns) for sample in report.samples)
    khz, wanted = counted or stated, nominal_khz or stated
    if 0 < khz < wanted * (1 - _CLOCK_TOLERANCE):
        return f"ran at {khz / 1000:.0f} MHz instead of {wanted / 1000:.0f}, as a throttled or busy core does"
    return None


def _summarise(report: Report, repeats: int) -> Timing:
    samples = report.samples
    low, median, high = np.percentile([max(1, s.ns) / s.calls / 1e9 for s in samples], [25, 50, 75]).tolist()
    cycles = statistics.median(s.cycles / s.calls for s in samples) if all(s.cycles for s in samples) else None
    return Timing(median, (high - low) / median, len(samples), cycles, samples[-1].khz * 1000 or None, repeats)
