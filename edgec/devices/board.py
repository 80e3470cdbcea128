"""Reads and writes board files, and finds the board that a user names."""

from __future__ import annotations

import difflib
import json
import math
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from edgec.errors import UsageError
from edgec.resources import data_folder
from edgec.target import Target, load_target, target_names
from edgec.text_files import decode_text

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 20
EMULATORS = ("builtin", "qemu-user", "qemu-system")
LOCAL = "local"  # the machine that edgec runs on: a board's name, and what stands for its emulator
_WRITE_ONE = "`edgec probe ssh://user@host -o FILE.toml` writes one."
_TOML_CURES = (
    (r"[\xa0\u2018\u2019\u201c\u201d]", "Retype the line with plain spaces and straight quotes."),
    (r"\\", "Write a path with / or in single quotes."),
)


@dataclass(frozen=True)
class SshSettings:
    """What is left out comes from the user's SSH configuration."""

    host: str
    port: int | None = None
    user: str | None = None
    key: str | None = None
    known_hosts: str | None = None
    config: str | None = None
    launcher: tuple[str, ...] = ()
    folder: str | None = None  # on the board, for the runner
    emulated: bool = False  # for an emulator that cannot be told from the launcher

    @property
    def launches_emulator(self) -> bool:
        return self.emulated or any(PurePosixPath(word).name.startswith("qemu") for word in self.launcher)


@dataclass(frozen=True)
class TimingSettings:
    cpus: tuple[int, ...] = ()  # to pin to; by default, the cores of the board's target
    min_seconds: float = 0.1  # of all the samples together
    samples: int = 7
    time_limit: float | None = None  # by default 20 s, or an hour in an emulator
    max_celsius: float = 80
    cool_seconds: float = 300  # the longest wait for a hot board
    sensor: str | None = None  # a file that holds thousandths of a degree
    clock: str | None = None  # a file that holds kHz
    nominal_mhz: float | None = None  # the clock that a trial must reach; by default, the core's highest


@dataclass(frozen=True)
class Board:
    name: str
    target: str | None  # None until the board is probed
    cores: int | None = None
    description: str = ""
    emulator: str = "builtin"  # when there is no `ssh`
    ssh: SshSettings | None = None
    timing: TimingSettings = field(default_factory=TimingSettings)

    @property
    def emulated(self) -> bool:
        return self.ssh.launches_emulator if self.ssh else self.emulator != LOCAL


def board_names() -> list[str]:
    return sorted(path.stem for path in data_folder("boards").glob("*.toml"))


def load_board(spec: str | os.PathLike[str]) -> Board:
    """Takes a profile's name, the path of a board file, or `ssh://user@host:port`."""
    if not isinstance(spec, str | os.PathLike):
        raise UsageError(f"a board is a profile's name, a path or an ssh:// address, not a {type(spec).__name__}.")
    text = os.fspath(spec)
    if "://" in text:
        return Board(text, None, ssh=parse_address(text))
    if text == LOCAL:
        return Board(LOCAL, None, emulator=LOCAL)
    if text in board_names():
        return _read(data_folder("boards") / f"{text}.toml")
    path = Path(os.path.expanduser(text))
    if path.suffix.lower() == ".toml" or len(path.parts) > 1 or os.path.isfile(path):
        return _read(path)
    if text in target_names():
        raise UsageError(f"{text} is a core, not a board. Give it as the target: --target {text}.")
    hint = f" Did you mean ssh://{text}?" if re.search("[@.]", text) else _did_you_mean(text, board_names())
    raise UsageError(
        f"unknown board {text!r}.{hint} Give a profile ({', '.join(board_names())}), local, a TOML file, "
        "or ssh://user@host:port."
    )


def load_core(name: str) -> Target:
    """`load_target`, which knows no boards and would take the name of one for a misspelt core."""
    if name.lower() in board_names():
        board = load_board(name.lower())
        raise UsageError(f"{name} is a board, not a core. Its core is {board.target}; or use --board {board.name}.")
    return load_target(name)


def format_board(board: Board) -> str:
    """The text of a board file, without the settings that are at their defaults."""

    def lines(settings: Any, skip: tuple[str, ...] = ()) -> list[str]:
        values = ((item, getattr(settings, item.name)) for item in fields(settings) if item.name not in skip)
        return [
            f"{item.name} = {json.dumps(value, ensure_ascii=False)}".replace("\x7f", "\\u007f")
            for item, value in values
            if value is not None and value != item.default
        ]

    text = [f"version = {FORMAT_VERSION}", *lines(board, skip=("name", "ssh", "timing"))]
    for table, settings in (("ssh", board.ssh), ("timing", board.timing)):
        if settings and lines(settings):
            text += ["", f"[{table}]", *lines(settings)]
    return "\n".join(text) + "\n"


def parse_address(url: str) -> SshSettings:
    form = "Write it as ssh://user@host:port; the user and the port may be left out."
    try:
        parts = urlsplit(url)
        if parts.password is not None:
            raise UsageError("a board's address must not hold a password. edgec asks for one when no key works.")
        port = parts.port
    except ValueError as error:
        raise UsageError(f"cannot read the board's address: {error}. {form}") from None
    if parts.scheme != "ssh" or not parts.hostname or port == 0 or parts.path.strip("/") or parts.query:
        raise UsageError(f"cannot read the board's address {url!r}. {form}")
    # `hostname` is in lower case, and an alias may not be.
    host = re.sub(r":\d*$", "", parts.netloc.rpartition("@")[2]).strip("[]")
    return SshSettings(host, port, unquote(parts.username) if parts.username else None)


def _did_you_mean(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _whole(value: object, low: int, high: int) -> bool:
    return type(value) is int and low <= value <= high


_TEXT = ("text in quotes", lambda v: isinstance(v, str) and v.strip() != "" and "\0" not in v)
_TABLE = ("a table", lambda v: isinstance(v, dict))
_AMOUNT = ("a number above 0", lambda v: type(v) in (int, float) and 0 < v < math.inf)
_SECONDS = ("a number of seconds from 0 to 86400", lambda v: type(v) in (int, float) and 0 <= v <= 86400)
_SCHEMA: dict[str, dict[str, tuple[str, Any]]] = {
    "": {
        "version": ("a whole number", lambda v: _whole(v, 1, FORMAT_VERSION)),
        "description": ("text in quotes", lambda v: isinstance(v, str)),
        "target": _TEXT,
        "cores": ("a whole number from 1 to 1024", lambda v: _whole(v, 1, 1024)),
        "emulator": (f"one of {', '.join(map(repr, EMULATORS))}", lambda v: v in (*EMULATORS, LOCAL)),
        "ssh": _TABLE,
        "timing": _TABLE,
    },
    "ssh": {
        **dict.fromkeys(("host", "user", "key", "known_hosts", "config", "folder"), _TEXT),
        "port": ("a whole number from 1 to 65535", lambda v: _whole(v, 1, 65535)),
        "launcher": ('a list of words, such as ["nice"]', lambda v: isinstance(v, list) and all(map(_TEXT[1], v))),
        "emulated": ("true or false", lambda v: isinstance(v, bool)),
    },
    "timing": {
        "cpus": ("a list of core numbers", lambda v: isinstance(v, list) and all(_whole(n, 0, 1023) for n in v)),
        "min_seconds": _SECONDS,
        "samples": ("a whole number from 1 to 255", lambda v: _whole(v, 1, 255)),
        "time_limit": ("a number of seconds above 0, up to 86400", lambda v: _SECONDS[1](v) and v > 0),
        "max_celsius": _AMOUNT,
        "cool_seconds": _SECONDS,
        "sensor": _TEXT,
        "clock": _TEXT,
        "nominal_mhz": _AMOUNT,
    },
}


def _checked(values: Mapping[str, Any], table: str, path: Path) -> dict[str, Any]:
    schema = _SCHEMA[table]
    place = f" in [{table}]" if table else ""
    for key, value in values.items():
        if key not in schema:
            home = next((other for other, keys in _SCHEMA.items() if key in keys), None)
            moved = f" It belongs {f'under [{home}]' if home else 'above the first table'}."
            hint = _did_you_mean(key, schema) if home is None else moved
            raise UsageError(f"{path}: unknown key {key!r}{place}.{hint} The keys are {', '.join(schema)}.")
        if not schema[key][1](value):
            raise UsageError(f"{path}: {key}{place} must be {schema[key][0]}, not {value!r}.")
    return {key: tuple(value) if isinstance(value, list) else value for key, value in values.items()}


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            raw = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read the board file {path}: {error.strerror}. {_WRITE_ONE}") from None
    text = decode_text(raw)
    if len(raw) > MAX_FILE_BYTES or "\0" in text:
        raise UsageError(f"{path} is not a board file, which is TOML text of at most 1 MiB. {_WRITE_ONE}")
    return text


def _read_toml(path: Path) -> dict[str, Any]:
    text = _read_text(path)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise UsageError(f"{path} is not a board file: its values nest too deeply. {_WRITE_ONE}") from None
    except ValueError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.strip().rpartition("\n")[2]
        cure = next((cure for sign, cure in _TOML_CURES if re.search(sign, line)), 'Write key = "text" or key = 4.')
        raise UsageError(f"{path} is not a TOML file: {error}, in {line[:100]!r}. {cure}") from None


def _read(path: Path) -> Board:
    document = _read_toml(path)
    if type(version := document.get("version")) is int and version > FORMAT_VERSION:
        raise UsageError(f"{path} has version {version}, and this edgec reads up to {FORMAT_VERSION}. Upgrade edgec.")
    top = _checked(document, "", path)
    ssh = None
    if "ssh" in top:
        values = _checked(top["ssh"], "ssh", path)
        if "host" not in values:
            raise UsageError(f'{path}: [ssh] needs a host, such as host = "pi5.local".')
        if re.search(r"[@/]|^[^:]*:[0-9]+$", values["host"]):
            raise UsageError(f"{path}: host is {values['host']!r}. Give only the name there, and set user and port.")
        if "emulator" in top:
            raise UsageError(f"{path}: a board has either an emulator or [ssh]. Remove one of them.")
        for key in values.keys() & {"key", "known_hosts", "config"}:
            if not values[key].startswith("~"):
                values[key] = str(path.absolute().parent / values[key])
        ssh = SshSettings(**values)
    elif "target" not in top and top.get("emulator") != LOCAL:
        raise UsageError(f'{path}: an emulated board needs a target, such as target = "cortex-a76".')
    if "target" in top:
        try:
            load_core(top["target"])
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None
    timing = TimingSettings(**_checked(top.get("timing", {}), "timing", path))
    rest = {key: top[key] for key in ("cores", "description", "emulator") if key in top}
    return Board(path.stem, top.get("target"), ssh=ssh, timing=timing, **rest)
