"""Finds out what a board is, through its runner."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import product

from edgec.devices.protocol import Connection
from edgec.target import Target, load_target, target_names

CPU_FOLDER = "/sys/devices/system/cpu"
SENSOR = "/sys/class/thermal/thermal_zone0/temp"
_ARM = 0x41
_IN_ORDER_PARTS = (0xD02, 0xD03, 0xD04, 0xD05, 0xD46, 0xD80, 0xD88)  # A34, A53, A35, A55, A510, A520, A520AE
_HWCAP_BITS = {"neon": 1, "fullfp16": 10, "dotprod": 20, "i8mm": 64 + 13}  # HWCAP2 stands above HWCAP
_CACHE_NAMES = {("1", "Data"): "L1D", ("1", "Instruction"): "L1I", ("2", "Unified"): "L2", ("3", "Unified"): "L3"}


@dataclass(frozen=True)
class Cluster:
    """The cores of one design."""

    target: str
    known: bool  # if not, `target` is only the nearest of edgec's cores
    midr: int
    cpus: tuple[int, ...]
    max_khz: int | None
    governor: str | None
    caches: dict[str, str]


@dataclass(frozen=True)
class Survey:
    model: str | None
    clusters: tuple[Cluster, ...]  # the biggest cores first
    features: frozenset[str]
    celsius: float | None
    userland_bits: int | None

    def cluster_of(self, target: str) -> Cluster | None:
        return next((cluster for cluster in self.clusters if cluster.target == target), None)


def text_of(content: bytes | None) -> str | None:
    return content.decode(errors="replace").strip("\0 \n") or None if content else None


def celsius_of(content: bytes | None) -> float | None:
    text = text_of(content) or ""
    return int(text) / 1000 if re.fullmatch(r"-?[0-9]{1,9}", text) else None


def survey(connection: Connection, sensor: str | None = None) -> Survey:
    capabilities = connection.hwcap | connection.hwcap2 << 64
    features = frozenset(name for name, bit in _HWCAP_BITS.items() if capabilities >> bit & 1)
    designs: dict[int, list[int]] = {}
    for cpu, midr in connection.midrs.items():
        designs.setdefault(midr & 0xFF00FFF0, []).append(cpu)  # without the variant and the revision
    clusters = [_cluster(connection, midr, cpus, features) for midr, cpus in (designs or {0: [0]}).items()]
    clusters.sort(key=lambda cluster: (load_target(cluster.target).in_order, -(cluster.max_khz or 0)))
    model, temperature, shell = connection.read_files(["/proc/device-tree/model", sensor or SENSOR, "/bin/sh"])
    bits = {b"\x7fELF\1": 32, b"\x7fELF\2": 64}.get((shell or b"")[:5])
    return Survey(text_of(model), tuple(clusters), features, celsius_of(temperature), bits)


def _cluster(connection: Connection, midr: int, cpus: list[int], features: frozenset[str]) -> Cluster:
    caches = [f"cache/index{index}/{name}" for index, name in product(range(4), ("level", "type", "size"))]
    names = ["cpufreq/cpuinfo_max_freq", "cpufreq/scaling_governor", *caches]
    khz, governor, *rest = map(text_of, connection.read_files([f"{CPU_FOLDER}/cpu{cpus[-1]}/{name}" for name in names]))
    described = ((_CACHE_NAMES.get((rest[at] or "", rest[at + 1] or "")), rest[at + 2]) for at in range(0, 12, 3))
    target, known = _nearest_target(midr, features)
    max_khz = int(khz) if khz and khz.isdecimal() else None
    sizes = {name: size for name, size in described if name and size}
    return Cluster(target.name, known, midr, tuple(cpus), max_khz, governor, sizes)


def _nearest_target(midr: int, features: frozenset[str]) -> tuple[Target, bool]:
    part = midr >> 4 & 0xFFF if midr >> 24 == _ARM else None
    usable = [target for target in map(load_target, target_names()) if target.features <= features | {"neon"}]
    best = max(
        usable,
        key=lambda t: (t.tables["part"] == part, t.in_order == (part in _IN_ORDER_PARTS), len(t.features)),
    )
    return best, best.tables["part"] == part
