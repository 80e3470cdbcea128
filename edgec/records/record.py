"""One tuning record, and its form as a line of JSON."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

RECORD_VERSION = 1
VERSION_FIELD = "edgec_record"  # written first, so that a reader can find a record that follows a torn one

Method: TypeAlias = Literal["board", "estimate"]
Kind: TypeAlias = Literal["trial", "winner", "failed", "wrong"]
UNITS: Mapping[Method, str] = {"board": "seconds", "estimate": "estimated cycles"}  # the most trusted first


def format_cost(cost: float | None, method: Method) -> str:
    if cost is None:
        return "-"
    if method == "estimate":
        return f"{cost:,.0f} est. cycles"
    return f"{cost * 1e3:,.3f} ms" if cost >= 1e-3 else f"{cost * 1e6:,.2f} us"


class Key(NamedTuple):
    """What a record applies to. `workload` covers the program's structure and its buffers' shapes and types."""

    workload: str
    core: str
    threads: int
    trace_version: int


@dataclass(frozen=True)
class Record:
    """A "trial" ran and gave the right output. A "winner" was then measured again in turn with the default, and is
    the only kind that a compile uses. A "failed" candidate could not be built or timed; a "wrong" one misbehaved.
    """

    key: Key
    kind: Kind
    method: Method
    device: str = ""  # where the output was checked
    layer: str = ""
    cost: float | None = None
    default_cost: float | None = None
    kernel: str = ""  # a digest of the generated code
    error: str = ""
    replaces: tuple[str, ...] = ()  # the `identity` of each earlier winner that this one takes over from
    decisions: Mapping[str, Any] = field(default_factory=dict)
    feature_version: int = 0
    features: tuple[float, ...] = field(default=(), repr=False)
    trace: Any = field(default=None, repr=False)

    @property
    def relative_cost(self) -> float:
        """Of a trial or a winner. Unlike the cost, it can be compared between boards and between workloads."""
        assert self.cost is not None and self.default_cost is not None
        return self.cost / self.default_cost

    @cached_property
    def line(self) -> str:
        values = {name: getattr(self, name) for name in _OWN_FIELDS}
        given = {name: value for name, value in values.items() if value}
        return json.dumps({VERSION_FIELD: RECORD_VERSION, **self.key._asdict(), **given}, separators=(",", ":"))

    @cached_property
    def identity(self) -> str:
        """The same after a tool has respaced the line or sorted its fields."""
        canonical = json.dumps(json.loads(self.line), sort_keys=True)
        return hashlib.sha256(canonical.encode()).hexdigest()[:16]


_OWN_FIELDS = [each.name for each in fields(Record) if each.name != "key"]


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 31


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and -1e30 < value < 1e30


def _is_cost(value: Any) -> bool:
    return _is_number(value) and value > 1e-30


_CHECKS: Mapping[str, Callable[[Any], bool]] = {
    **dict.fromkeys(["workload", "core", "device", "layer", "kernel", "error"], _is_text),
    **dict.fromkeys(["threads", "trace_version", "feature_version"], _is_count),
    **dict.fromkeys(["cost", "default_cost"], _is_cost),
    "kind": lambda value: value in ("trial", "winner", "failed", "wrong"),
    "method": lambda value: _is_text(value) and value in UNITS,
    "replaces": lambda value: isinstance(value, list) and all(map(_is_text, value)),
    "decisions": lambda value: isinstance(value, dict),
    "features": lambda value: isinstance(value, list) and all(map(_is_number, value)),
    "trace": lambda value: isinstance(value, dict) and bool(value),
}


def record_from_json(value: Mapping[str, Any]) -> Record | None:
    """None if a field is missing or has the wrong type. Unknown fields are ignored."""
    known = {name: value[name] for name in _CHECKS if name in value}
    required = [*Key._fields, "kind", "method"]
    if known.get("kind") in ("trial", "winner"):
        required += ["cost", "default_cost", "trace"]
    if not all(name in known for name in required) or not all(_CHECKS[name](known[name]) for name in known):
        return None
    key = Key(*(known.pop(name) for name in Key._fields))
    known["replaces"] = tuple(known.get("replaces", ()))
    known["features"] = tuple(map(float, known.get("features", ())))
    for name in ("cost", "default_cost"):
        if name in known:
            known[name] = float(known[name])
    return Record(key, **known)
