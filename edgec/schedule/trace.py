"""The record of a schedule: a list of primitives with plain data for arguments.

Blocks, loops and buffers are stored by their position in the program as it stood at that step, so a trace replays on
any program of the same structure, whatever its names.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from edgec.errors import ScheduleError

TRACE_VERSION = 1


@dataclass(frozen=True)
class Step:
    primitive: str
    arguments: Mapping[str, Any]  # JSON values, by parameter name

    def __str__(self) -> str:
        return f"{self.primitive}({', '.join(f'{name}={_show(value)}' for name, value in self.arguments.items())})"


def _show(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_show, value))}]"
    if isinstance(value, dict):
        return " ".join(f"{kind}#{content}" for kind, content in value.items())
    return repr(value)


@dataclass(frozen=True)
class Trace:
    steps: tuple[Step, ...] = ()

    def __iter__(self) -> Iterator[Step]:
        return iter(self.steps)

    def __len__(self) -> int:
        return len(self.steps)

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps))

    @property
    def decisions(self) -> list[Any]:
        """What each sampling primitive chose, in order."""
        return [step.arguments["decision"] for step in self.steps if "decision" in step.arguments]

    def to_json(self) -> dict[str, Any]:
        """Plain values, ready for `json.dumps`."""
        return {"version": TRACE_VERSION, "steps": [[step.primitive, dict(step.arguments)] for step in self.steps]}

    @staticmethod
    def from_json(data: object) -> Trace:
        """Checks the form only. `Schedule.replay` checks each step as it applies it."""
        if not isinstance(data, dict) or "version" not in data or not isinstance(data.get("steps"), list):
            raise ScheduleError('this is not a trace: expected an object with "version" and a list of "steps".')
        if type(data["version"]) is not int or data["version"] != TRACE_VERSION:
            raise ScheduleError(
                f"the trace has version {data['version']!r}, and this edgec reads version {TRACE_VERSION}. "
                "Use the edgec that wrote it, or make the schedule again."
            )
        steps = []
        for number, step in enumerate(data["steps"], 1):
            match step:
                case [str(primitive), dict(arguments)]:
                    steps.append(Step(primitive, dict(arguments)))
                case _:
                    raise ScheduleError(f"step {number} of the trace is damaged: expected [primitive, arguments].")
        return Trace(tuple(steps))
