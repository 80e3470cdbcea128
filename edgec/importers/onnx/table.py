"""The table of supported operators. The modules of `operators/` fill it, and the manual is generated from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from edgec.importers.onnx.call import Call
from edgec.ops.operator import Value

Translate = Callable[[Call], Value | Sequence[Value]]
_Function = TypeVar("_Function", bound=Translate)

MICROSOFT, ML = "com.microsoft.", "ai.onnx.ml."


@dataclass(frozen=True)
class Translation:
    translate: Translate
    note: str = ""  # its limits, for the manual
    moves: bool = False  # its results are elements of its first input, so it can run before a DequantizeLinear


TRANSLATIONS: dict[str, Translation] = {}  # an operator outside the default domain is "domain.Name"


def translates(*kinds: str, note: str = "", moves: bool = False) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        TRANSLATIONS.update(dict.fromkeys(kinds, Translation(function, note, moves)))
        return function

    return register
