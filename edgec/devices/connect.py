"""Opens the device that a target or a board stands for."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack

from edgec.devices.board import Board, load_board
from edgec.devices.device import Device
from edgec.devices.emulator import Emulator
from edgec.devices.faults import BoardLost
from edgec.devices.pool import BoardPool
from edgec.errors import UsageError
from edgec.target import Target, load_target

BoardSpec = Board | str | os.PathLike[str]


def open_device(board: BoardSpec | None = None, target: Target | str | None = None) -> Device:
    """With no board, the built-in emulator of `target`. With one, `target` overrides the board's core."""
    core = load_target(target) if isinstance(target, str) else target
    if board is not None and not isinstance(board, Board):
        board = load_board(board)
    if core is None and board is not None and board.target:
        core = load_target(board.target)
    if core is None:
        raise UsageError("name a target, such as cortex-a76, or a board, such as rpi5.")
    if board is None:
        return Emulator(core)
    return Emulator(core, name=board.name, cores=board.cores or 1)


def open_pool(boards: Sequence[BoardSpec], target: Target | str | None = None) -> BoardPool:
    """Opens every board that can be reached; the pool's `lost` says why the others cannot be."""
    devices, lost = [], []
    with ExitStack() as opened:
        for board in boards or [None]:
            try:
                devices.append(opened.enter_context(open_device(board, target)))
            except BoardLost as error:
                lost.append(str(error))
        if not devices:
            raise BoardLost(" ".join(lost))
        pool = BoardPool(devices, lost)
        opened.pop_all()
    return pool
