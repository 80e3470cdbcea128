"""The record of a schedule: a list of primitives with plain data for arguments.

Blocks, loops and buffers are stored by their position in the program as it stood at that step, so a trace replays on
any program of the same structure, whatever its names.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from edgec.errors import ScheduleError
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import blocks, loops
from edgec.schedule.handles import BlockHandle, LoopHandle
from edgec.schedule.index_map import IndexMap
from edgec.schedule.tree import all_buffers

TRACE_VERSION = 1
_R = TypeVar("_R")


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

    def show(self) -> None:
        """Print the steps."""
        print(self)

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


def encode(parameter: str, value: Any, program: PrimFunc, samples: Sequence[object]) -> Any:
    """An argument as plain data."""
    for number, sample in enumerate(samples):
        if sample is value:
            return {"sample": number}
    if isinstance(value, LoopHandle):
        return {"loop": [loop.var for loop in loops(program.body)].index(value.var)}
    if isinstance(value, BlockHandle) or (isinstance(value, str) and "block" in parameter):
        name = value if isinstance(value, str) else value.name
        return {"block": [block.name for block in blocks(program.body)].index(name)}
    if isinstance(value, str) and "buffer" in parameter:
        return {"buffer": [buffer.name for buffer in all_buffers(program)].index(value)}
    if isinstance(value, IndexMap):
        return {"map": value.to_json()}
    if isinstance(value, list | tuple | range):
        return [encode("" if "buffer" in parameter else parameter, item, program, samples) for item in value]
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else {"float": repr(float(value))}
    raise ScheduleError(f"a trace cannot store {value!r}, given for {parameter}. Pass numbers, text or lists.")


def decode(value: Any, program: PrimFunc, samples: Sequence[object]) -> Any:
    if isinstance(value, list):
        return [decode(item, program, samples) for item in value]
    if not isinstance(value, dict):
        return value
    match list(value.items()):
        case [("map", content)]:
            return IndexMap.from_json(content)
        case [("float", "inf" | "-inf" | "nan" as text)]:
            return float(text)
        case [("loop", place)]:
            return LoopHandle(_pick(loops(program.body), place, "loop").var)
        case [("block", place)]:
            return BlockHandle(_pick(blocks(program.body), place, "block").name)
        case [("buffer", place)]:
            return _pick(all_buffers(program), place, "buffer").name
        case [("sample", place)]:
            return _pick(samples, place, "sample")
    raise ScheduleError("an argument is damaged.")


def _pick(items: Sequence[_R], place: object, what: str) -> _R:
    if type(place) is not int or not 0 <= place < len(items):
        raise ScheduleError(f"the program has no {what} number {place!r}; the trace was made for another program.")
    return items[place]
