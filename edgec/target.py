"""Reads the descriptions of cores in `targets/`."""

from __future__ import annotations

import difflib
import pickle
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from typing import Any

from edgec.core_model import CoreModel
from edgec.errors import UsageError
from edgec.isa.base import Isa
from edgec.isa.neon import Neon
from edgec.isa.ptx import Ptx
from edgec.resources import data_folder

_ISAS: dict[str, Isa] = {"neon": Neon(), "ptx": Ptx()}
GPU = "sm_87"  # its file describes the other GPUs too
_GPUS = ("sm_80", "sm_86", GPU, "sm_89", "sm_90")  # the driver of a later one compiles the last one's PTX
_NOT_AARCH64 = re.compile(r"[mr]\d.*|a(5|7|8|9|12|15|17|32)")


@dataclass(frozen=True)
class Target:
    """One AArch64 core, or a GPU."""

    name: str  # LLVM's name for it
    features: frozenset[str]  # LLVM's names: "neon", "dotprod", "fullfp16", "i8mm"
    in_order: bool
    isa: Isa = field(compare=False, repr=False)
    l1d_bytes: int
    l2_bytes: int
    peak_macs: Mapping[str, int] = field(compare=False)  # for each cycle, by operand type
    tables: Mapping[str, Any] = field(compare=False, repr=False)  # the whole file

    @property
    def is_gpu(self) -> bool:
        return "gpu" in self.tables

    @property
    def llvm_name(self) -> str:
        return _GPUS[-1] if self.is_gpu and self.name not in _GPUS else self.name

    @cached_property
    def model(self) -> CoreModel:
        if self.is_gpu:
            raise UsageError(f"edgec has no model of what code costs on {self.name}. Choose a CPU core for this.")
        return CoreModel(self.tables)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (pickle.dumps([getattr(self, each.name) for each in fields(self)]),)


@cache
def _unpickled(values: bytes) -> Target:
    """Every job brings its target. As one object, its model and its instruction set find their caches again."""
    return Target(*pickle.loads(values))


def target_names() -> list[str]:
    """Of the CPU cores."""
    return sorted(path.stem for path in data_folder("targets").glob("*.toml") if path.stem != GPU)


def _hint(name: str, known: list[str]) -> str:
    model = name.lower().removeprefix("cortex").lstrip("-_ ")
    if re.fullmatch(r"sm.?\d+\w?|cuda|gpu", model):
        return f" For a GPU, give {', '.join(_GPUS)} or a later one. The Jetson Orin's is {GPU}."
    if _NOT_AARCH64.fullmatch(model):
        return " edgec compiles only for 64-bit Cortex-A cores, not for Cortex-M, Cortex-R or 32-bit ones."
    close = difflib.get_close_matches(f"cortex-{model}", known, n=1)
    return f" Did you mean {close[0]}?" if close else ""


@cache
def load_target(name: str) -> Target:
    known, is_gpu = target_names(), name in _GPUS or bool(re.fullmatch(r"sm_1\d\d", str(name), re.ASCII))
    if name not in known and not is_gpu:
        raise UsageError(f"unknown core {name!r}.{_hint(name, known)} The cores are {', '.join(known)}.")
    tables = tomllib.loads((data_folder("targets") / f"{GPU if is_gpu else name}.toml").read_text(encoding="utf-8"))
    if like := tables.get("pipeline", {}).get("like"):
        for part in ("pipeline", "costs"):
            tables[part] = {**load_target(like).tables[part], **tables.get(part, {})}
    return Target(
        name=name,
        features=frozenset(tables["features"]),
        in_order=tables["in_order"],
        isa=_ISAS[tables["isa"]],
        l1d_bytes=tables["cache"]["l1d_kib"] * 1024,
        l2_bytes=tables["cache"]["l2_kib"] * 1024,
        peak_macs=tables["peak_macs"],
        tables=tables,
    )
