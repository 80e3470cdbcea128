"""Reads the descriptions of cores in `targets/`."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from edgec.core_model import CoreModel
from edgec.errors import UsageError
from edgec.isa.base import Isa
from edgec.isa.neon import Neon
from edgec.resources import data_folder

_ISAS: dict[str, Isa] = {"neon": Neon()}
_NOT_AARCH64 = re.compile(r"[mr]\d.*|a(5|7|8|9|12|15|17|32)")


@dataclass(frozen=True)
class Target:
    """One AArch64 core."""

    name: str  # LLVM's name for it
    features: frozenset[str]  # LLVM's names: "neon", "dotprod", "fullfp16", "i8mm"
    in_order: bool
    isa: Isa = field(compare=False, repr=False)
    l1d_bytes: int
    l2_bytes: int
    peak_macs: Mapping[str, int] = field(compare=False)  # for each cycle, by operand type
    tables: Mapping[str, Any] = field(compare=False, repr=False)  # the whole file
    model: CoreModel = field(compare=False, repr=False)


def target_names() -> list[str]:
    return sorted(path.stem for path in data_folder("targets").glob("*.toml"))


def _hint(name: str, known: list[str]) -> str:
    model = name.lower().removeprefix("cortex").lstrip("-_ ")
    if _NOT_AARCH64.fullmatch(model):
        return " edgec compiles only for 64-bit Cortex-A cores, not for Cortex-M, Cortex-R or 32-bit ones."
    close = difflib.get_close_matches(f"cortex-{model}", known, n=1)
    return f" Did you mean {close[0]}?" if close else ""


@cache
def load_target(name: str) -> Target:
    known = target_names()
    if name not in known:
        raise UsageError(f"unknown core {name!r}.{_hint(name, known)} The cores are {', '.join(known)}.")
    tables = tomllib.loads((data_folder("targets") / f"{name}.toml").read_text(encoding="utf-8"))
    if like := tables["pipeline"].get("like"):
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
        model=CoreModel(tables),
    )
