"""Opens the device that a target or a board stands for."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack

from edgec.devices.board import LOCAL, Board, load_board, load_core
from edgec.devices.device import Device
from edgec.devices.emulator import Emulator
from edgec.devices.faults import BoardLost
from edgec.devices.pool import BoardPool
from edgec.devices.ssh.prompts import Prompts
from edgec.errors import UsageError
from edgec.target import Target, load_target

BoardSpec = Board | str | os.PathLike[str]


def open_device(
    board: BoardSpec | None = None, target: Target | str | None = None, prompts: Prompts | None = None
) -> Device:
    """With no board, the built-in emulator of `target`. With one, `target` overrides the board's core."""
    core = load_core(target) if isinstance(target, str) else target
    if board is not None and not isinstance(board, Board):
        board = load_board(board)
    if core is None and board is not None and board.target:
        core = load_target(board.target)
    # The other kinds of device are imported only when used, since paramiko is slow to load.
    if board is not None and board.ssh:
        from edgec.devices.ssh.device import SshDevice

        return SshDevice(board, board.ssh, core, prompts or Prompts())
    if board is not None and board.emulator == LOCAL:
        from edgec.devices.local import open_local

        return open_local(board, core)
    if core is None:
        raise UsageError("name a target, such as cortex-a76, or a board, such as rpi5.")
    if board is None and core.is_gpu:
        from edgec.devices.gpu.cuda import open_gpu

        return open_gpu(core)
    if board is None:
        return Emulator(core)
    if board.emulator == "qemu-user":
        from edgec.devices.qemu_user import QemuUser

        return QemuUser(board, core)
    if board.emulator == "qemu-system":
        from edgec.devices.bare_metal import BareMetal

        return BareMetal.of(board, core)
    return Emulator.of(board, core)


def open_pool(boards: Sequence[BoardSpec], target: Target | str | None = None) -> BoardPool:
    """Opens every board that can be reached; the pool's `lost` says why the others cannot be."""
    devices, lost = [], []
    specs: Sequence[BoardSpec | None] = boards or [None]
    with ExitStack() as opened:
        for board in specs:
            try:
                devices.append(opened.enter_context(open_device(board, target)))
            except BoardLost as error:
                lost.append(str(error))
        if not devices:
            raise BoardLost(" ".join(lost))
        pool = BoardPool(devices, lost)
        opened.pop_all()
    return pool
