"""Imports what only some commands need, or says how to install it."""

from __future__ import annotations

import importlib
import os
from typing import Any

from edgec.errors import UsageError


def import_extra(module: str, extra: str) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(f"this needs the Python module {error.name}. Run: pip install 'edgec[{extra}]'") from None
