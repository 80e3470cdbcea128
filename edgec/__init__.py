"""edgec: a tensor compiler for Arm edge devices.

The public names are those here and those of `edgec.te` and `edgec.script`. Each is imported when it is first used.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from edgec.errors import CompileError, DeviceError, EdgecError, ModelError, ProgramError, ScheduleError, UsageError
from edgec.version import VERSION

if TYPE_CHECKING:
    from edgec import script, te
    from edgec.driver.compiler import auto_schedule, build, compile
    from edgec.driver.library import Library
    from edgec.driver.tune import tune
    from edgec.graph.custom import custom_operator
    from edgec.intrinsics.registry import register_intrinsic
    from edgec.ir.stmt import PrimFunc
    from edgec.schedule.schedule import Schedule

__version__ = VERSION
__all__ = [
    "CompileError",
    "DeviceError",
    "EdgecError",
    "Library",
    "ModelError",
    "PrimFunc",
    "ProgramError",
    "Schedule",
    "ScheduleError",
    "UsageError",
    "auto_schedule",
    "build",
    "compile",
    "custom_operator",
    "register_intrinsic",
    "script",
    "te",
    "tune",
]

_HOMES = {
    "Library": "driver.library",
    "PrimFunc": "ir.stmt",
    "Schedule": "schedule.schedule",
    "auto_schedule": "driver.compiler",
    "build": "driver.compiler",
    "compile": "driver.compiler",
    "custom_operator": "graph.custom",
    "register_intrinsic": "intrinsics.registry",
    "tune": "driver.tune",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        if name in _HOMES:
            return getattr(importlib.import_module(f"edgec.{_HOMES[name]}"), name)
        if name in ("script", "te"):
            return importlib.import_module(f"edgec.{name}")
        raise AttributeError(f"module 'edgec' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
