"""What a build is asked for, checked before any work starts."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from edgec.errors import UsageError
from edgec.package.names import check_library_name

if TYPE_CHECKING:
    from edgec.target import Target

MAX_THREADS = 64
GOALS = ("speed", "size")
HOSTS = ("aarch64", "x86_64")
PathLike: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[str, int, int], None]  # the activity, steps done, and steps in all or 0


def no_progress(activity: str, done: int, total: int) -> None:
    pass


def user_path(path: PathLike, what: str) -> Path:
    """Expands `~`, which a shell leaves alone in `--option=~/file` and in quotes."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise UsageError(f"{what} must be a path, not {path!r}.")
    return Path(os.path.expanduser(path))


@dataclass(frozen=True)
class Options:
    name: str
    target: Target
    threads: int = 1
    records: Path | None = None
    fp16: bool = False
    progress: Progress = field(default=no_progress, compare=False)
    optimize: str = "speed"
    quantize_activations: bool = False
    host: str = HOSTS[0]  # of a GPU

    def __post_init__(self) -> None:
        check_library_name(self.name)
        if type(self.threads) is not int or not 1 <= self.threads <= MAX_THREADS:
            raise UsageError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {self.threads!r}.")
        if self.optimize not in GOALS:
            raise UsageError(f'optimize must be "speed" or "size", not {self.optimize!r}.')
        if self.host not in HOSTS:
            raise UsageError(f'host must be "aarch64" or "x86_64", not {self.host!r}.')
        if self.host != HOSTS[0] and not self.target.is_gpu:
            raise UsageError(
                f"host is for the code that launches a GPU's, and {self.target.name} is a CPU. Leave it out."
            )
        if self.threads > 1 and self.target.is_gpu:
            raise UsageError(f"threads is for a CPU's cores, and {self.target.name} is a GPU. Leave it out.")
        if self.fp16 and "fullfp16" not in self.target.features:
            raise UsageError(f"{self.target.name} has no fp16 arithmetic. Leave fp16 out, or choose another core.")


def resolve_target(target: str | Target | None, board: PathLike | None) -> Target:
    """The core that is named, or else the board's. A board is reached only if nothing else says what its core is."""
    from edgec.devices.board import load_board, load_core
    from edgec.target import Target

    named = load_board(board).target if board is not None else None
    if isinstance(target, Target):
        return target
    if target is not None or named:
        return load_core(str(target or named))
    if board is None:
        raise UsageError('say where the code will run: target="cortex-a76", say, or board="rpi5".')
    from edgec.devices.connect import open_device

    with open_device(board) as device:
        return device.target
