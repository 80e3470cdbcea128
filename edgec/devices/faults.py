"""The two ways in which a trial fails. After either, the caller can go on to the next."""

from __future__ import annotations

from typing import Literal

from edgec.errors import DeviceError

FaultKind = Literal["crash", "hang", "illegal", "status"]


class CodeFault(DeviceError):
    """The code failed, and would fail again on any board of this kind. The device is still usable."""

    def __init__(self, message: str, kind: FaultKind = "crash") -> None:
        super().__init__(message)
        self.kind = kind


class BoardLost(DeviceError):
    """The board failed, not the code: another board may take the work."""
