"""The survey, against scripted boards."""

from types import SimpleNamespace

import pytest

from edgec.devices.probe import CPU_FOLDER, SENSOR, survey

V8_0, V8_2 = 0xFF, 0x119FFF


def board(hwcap, midrs, files=None):
    def read_files(paths):
        return [(files or {}).get(path) for path in paths]

    return survey(SimpleNamespace(hwcap=hwcap, hwcap2=0, midrs=dict(enumerate(midrs)), read_files=read_files))


def test_big_and_little_cores_are_told_apart():
    cpu7 = {"cpufreq/cpuinfo_max_freq": b"2400000\n", "cpufreq/scaling_governor": b"ondemand\n"}
    cpu7 |= {"cache/index0/level": b"1\n", "cache/index0/type": b"Data\n", "cache/index0/size": b"64K\n"}
    files = {f"{CPU_FOLDER}/cpu7/{name}": content for name, content in cpu7.items()}
    files |= {SENSOR: b"45300\n", "/proc/device-tree/model": b"Radxa ROCK 5B\0", "/bin/sh": b"\x7fELF\1\1"}
    found = board(V8_2, [0x412FD050] * 4 + [0x414FD0B0] * 4, files)
    big, little = found.clusters
    assert (big.target, big.cpus, little.target, little.cpus) == (
        "cortex-a76",
        (4, 5, 6, 7),
        "cortex-a55",
        (0, 1, 2, 3),
    )
    assert (big.max_khz, big.governor, big.caches) == (2_400_000, "ondemand", {"L1D": "64K"})
    assert (found.model, found.celsius, found.userland_bits) == ("Radxa ROCK 5B", 45.3, 32)
    assert found.features == {"neon", "dotprod", "fullfp16"}


@pytest.mark.parametrize(
    ("hwcap", "midr", "target", "known"),
    [
        (V8_0, 0x410FD083, "cortex-a72", True),
        (V8_2, 0x410FD421, "cortex-a78ae", True),
        (V8_0, 0x410FD092, "cortex-a72", False),  # an A73
        (V8_0, 0x411FD040, "cortex-a53", False),  # an A35
        (V8_2, 0x610F0220, "cortex-a76", False),
        (V8_0, 0x414FD0B1, "cortex-a72", False),  # an A76 under a kernel that hides sdot
    ],
)
def test_the_nearest_core_has_no_feature_that_the_board_lacks(hwcap, midr, target, known):
    (cluster,) = board(hwcap, [midr]).clusters
    assert (cluster.target, cluster.known) == (target, known)
