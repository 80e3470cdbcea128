"""The state of a schedule, and the recording and replay of its primitives."""

from __future__ import annotations

import copy
import functools
import inspect
import math
import numbers
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias, TypeVar, overload

from edgec.analysis.dependences import carried_conflict
from edgec.analysis.sites import Context, Path, walk
from edgec.errors import ScheduleError
from edgec.ir.expr import Buffer
from edgec.ir.stmt import Block, Loop, PrimFunc, Stmt
from edgec.ir.visit import blocks, buffers_read, buffers_written, children, statements
from edgec.schedule.handles import BlockHandle, BlockLike, BufferLike, LoopHandle
from edgec.schedule.index_map import IndexMap
from edgec.schedule.trace import Step, Trace
from edgec.schedule.tree import all_buffers, block_at, loop_at, path_to_block, path_to_loop, scope_start

Choose: TypeAlias = Callable[[str, Sequence[Any], int], int]  # (name, candidates, default index) -> index
Pass: TypeAlias = Callable[[PrimFunc], PrimFunc]
CONCURRENT_KINDS = ("parallel", "vectorized")

_S = TypeVar("_S", bound="ScheduleBase")
_P = ParamSpec("_P")
_R = TypeVar("_R")
_PRIMITIVES: dict[str, tuple[Callable[..., Any], inspect.Signature]] = {}


class Sampled(int):
    """An integer that a sampling primitive chose. A trace refers to the choice, so it follows when that changes."""


class SampledText(str):
    """The same, for text."""


def primitive(method: Callable[Concatenate[_S, _P], _R]) -> Callable[Concatenate[_S, _P], _R]:
    """Records a method in the trace, unless another primitive called it. If it raises, the schedule is unchanged."""
    name, signature = method.__name__.lstrip("_"), inspect.signature(method)

    @functools.wraps(method)
    def recorded(self: _S, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        before = self.program
        self._nesting += 1
        try:
            result = method(self, *args, **kwargs)
            if self._nesting == 1:
                _, *given = signature.bind(self, *args, **kwargs).arguments.items()
                arguments = {key: self._encode(key, value, before) for key, value in given}
                if "decision" in signature.parameters:
                    arguments["decision"] = self._decision
                self._steps.append(Step(name, arguments))
            return result
        except BaseException:
            self.program = before
            raise
        finally:
            self._nesting -= 1

    _PRIMITIVES[name] = recorded, signature
    return recorded


def integer(value: object, what: str, least: int = -(1 << 24), most: int = 1 << 30) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        raise ScheduleError(f"{what} must be an integer from {least} to {most}, not {value!r}.")
    return int(value)


def is_tensorized(stmt: Stmt) -> bool:
    return isinstance(stmt, Block) and "intrinsic" in stmt.annotations


def operands(block: Block, role: str) -> list[Buffer]:
    """The buffers that a block reads or writes, in order of first use. A reduction does not read its own result."""
    inner = {buffer for stmt in statements(block) for buffer in getattr(stmt, "buffers", ())}
    if role == "write":
        return [buffer for buffer in buffers_written(block) if buffer not in inner]
    if block.init is not None:
        inner.update(buffers_written(block.init))
    found = [*buffers_read(block.body), *buffers_read(block)]
    return [buffer for buffer in dict.fromkeys(found) if buffer not in inner]


def _loops(program: PrimFunc) -> list[Loop]:
    return [stmt for stmt in statements(program.body) if isinstance(stmt, Loop)]


class ScheduleBase:
    def __init__(self, program: PrimFunc, choose: Choose | None = None, seed: int = 0) -> None:
        """Sampling primitives ask `choose` where it is given, and otherwise draw from `seed`."""
        if not isinstance(program, PrimFunc):
            raise ScheduleError(
                f"a Schedule takes a program, not a {type(program).__name__}. "
                "Make one with te.create_prim_func or @T.prim_func."
            )
        self.original = self.program = program
        self._choose = choose
        self._random = random.Random(seed)
        self._steps: list[Step] = []
        self._samples: list[object] = []
        self._passes: dict[str, Pass] = {}
        self._decision: Any = None  # of the latest sampling primitive
        self._nesting = 0

    @property
    def trace(self) -> Trace:
        return Trace(tuple(self._steps))

    def copy(self) -> Self:
        """A schedule that goes on from here by itself. Handles serve in both."""
        other = copy.copy(self)
        other._steps, other._samples, other._passes = list(self._steps), list(self._samples), dict(self._passes)
        other._random, other._nesting = copy.copy(self._random), 0
        return other

    def show(self) -> None:
        """Print the program in the Python dialect."""
        from edgec.ir.printer import to_script

        print(to_script(self.program))

    def get_block(self, name: str) -> BlockHandle:
        return BlockHandle(self.get(name).name)

    def get_blocks(self) -> list[BlockHandle]:
        """Every block, in program order."""
        return [BlockHandle(block.name) for block in blocks(self.program.body)]

    def get_child_blocks(self, parent: BlockLike | LoopHandle) -> list[BlockHandle]:
        """The outermost blocks inside a block or a loop."""

        def outermost(stmt: Stmt) -> list[Block]:
            return [b for child in children(stmt) for b in ([child] if isinstance(child, Block) else outermost(child))]

        return [BlockHandle(block.name) for block in outermost(self.get(parent))]

    def get_loops(self, block: BlockLike) -> list[LoopHandle]:
        """The loops around a block, outermost first, as far out as the block that holds it."""
        path = self._find_block(block)
        return [LoopHandle(stmt.var) for stmt in path[scope_start(path) :] if isinstance(stmt, Loop)]

    @overload
    def get(self, handle: BlockLike) -> Block: ...
    @overload
    def get(self, handle: LoopHandle) -> Loop: ...
    def get(self, handle: BlockLike | LoopHandle) -> Block | Loop:
        """The statement that a handle names, as it stands now."""
        if isinstance(handle, LoopHandle):
            return loop_at(path_to_loop(self.program.body, handle.var))
        return block_at(self._find_block(handle))

    def get_producers(self, block: BlockLike) -> list[BlockHandle]:
        """The other blocks of its scope that write a buffer which this one reads."""
        read = set(buffers_read(self.get(block)))
        return [BlockHandle(b.name) for b in self._siblings(block) if not read.isdisjoint(buffers_written(b))]

    def get_consumers(self, block: BlockLike) -> list[BlockHandle]:
        """The other blocks of its scope that read a buffer which this one writes."""
        written = set(buffers_written(self.get(block)))
        return [BlockHandle(b.name) for b in self._siblings(block) if not written.isdisjoint(buffers_read(b))]

    def _siblings(self, block: BlockLike) -> list[Block]:
        path = self._find_block(block)
        found, pending = [], [path[max(0, scope_start(path) - 1)]]
        while pending:
            stmt = pending.pop()
            if isinstance(stmt, Block) and stmt not in path[:-1]:
                found.append(stmt)
            else:
                pending.extend(reversed(children(stmt)))
        return [other for other in found if other is not path[-1]]

    def _find_block(self, block: BlockLike) -> Path:
        if not isinstance(block, BlockHandle | str):
            raise ScheduleError(f"expected a block from get_block, or a block's name, not {block!r}.")
        return path_to_block(self.program.body, block if isinstance(block, str) else block.name)

    def block_path(self, block: BlockLike) -> Path:
        """The statements from the root down to a block that is to be changed."""
        return _open(self._find_block(block))

    def loop_path(self, loop: LoopHandle) -> Path:
        """The statements from the root down to a loop that is to be changed."""
        if not isinstance(loop, LoopHandle):
            raise ScheduleError(f"expected a loop from get_loops or from a primitive, not {loop!r}.")
        return _open(path_to_loop(self.program.body, loop.var))

    def find_buffer(self, block: BlockLike, buffer: BufferLike, role: str) -> Buffer:
        """One of a block's operands. A bare index counts among those of `role`, "read" or "write"."""
        node = self.get(block)
        if isinstance(buffer, str):
            touched = list(dict.fromkeys([*operands(node, "read"), *operands(node, "write")]))
            for candidate in touched:
                if candidate.name == buffer:
                    return candidate
            names = ", ".join(candidate.name for candidate in touched)
            raise ScheduleError(f"block {node.name} uses no buffer named {buffer!r}. It uses: {names}.")
        index: object = buffer
        if isinstance(buffer, tuple | list) and len(buffer) == 2 and buffer[0] in ("read", "write"):
            role, index = buffer
        candidates = operands(node, role)
        if isinstance(index, bool) or not isinstance(index, numbers.Integral) or not 0 <= int(index) < len(candidates):
            listed = ", ".join(f"{place} is {candidate.name}" for place, candidate in enumerate(candidates)) or "none"
            raise ScheduleError(f"block {node.name} has no buffer {buffer!r} among those it {role}s: {listed}.")
        return candidates[int(index)]

    def update(self, program: PrimFunc, same_order: bool = False) -> None:
        """Takes a rewritten program, if its parallel and vectorized loops are still independent.

        `same_order` promises that every access runs in the order and under the concurrent loops that it did.
        """
        for outer in _loops(program):
            inside = statements(outer) if outer.kind == "vectorized" else ()
            for inner in (stmt for stmt in inside if isinstance(stmt, Loop) and stmt.kind == "parallel"):
                raise ScheduleError(
                    f"vectorized loop {outer.var.name} would hold parallel loop {inner.var.name}. "
                    "Keep the parallel loop outside."
                )
        if not same_order:
            concurrent = {loop for loop in _loops(program) if loop.kind in CONCURRENT_KINDS}
            changed = concurrent.difference(_loops(self.program)) if concurrent else concurrent
            for stmt, context, _ in walk(program.body, Context()) if changed else ():
                if stmt in changed and isinstance(stmt, Loop) and (conflict := carried_conflict(stmt, context)):
                    raise ScheduleError(
                        f"the iterations of {stmt.kind} loop {stmt.var.name} would depend on one another: {conflict}. "
                        f"Make this change first, and then choose which loop is {stmt.kind}."
                    )
        self.program = program

    def _encode(self, parameter: str, value: Any, program: PrimFunc) -> Any:
        for number, sample in enumerate(self._samples):
            if sample is value:
                return {"sample": number}
        if isinstance(value, LoopHandle):
            return {"loop": [loop.var for loop in _loops(program)].index(value.var)}
        if isinstance(value, BlockHandle) or (isinstance(value, str) and "block" in parameter):
            name = value if isinstance(value, str) else value.name
            return {"block": [block.name for block in blocks(program.body)].index(name)}
        if isinstance(value, str) and "buffer" in parameter:
            return {"buffer": [buffer.name for buffer in all_buffers(program)].index(value)}
        if isinstance(value, IndexMap):
            return {"map": value.to_json()}
        if isinstance(value, list | tuple | range):
            return [self._encode("" if "buffer" in parameter else parameter, item, program) for item in value]
        if value is None or isinstance(value, bool | str):
            return value
        if isinstance(value, numbers.Integral):
            return int(value)
        if isinstance(value, numbers.Real):
            return float(value) if math.isfinite(value) else {"float": repr(float(value))}
        raise ScheduleError(f"a trace cannot store {value!r}, given for {parameter}. Pass numbers, text or lists.")

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._decode(item) for item in value]
        if not isinstance(value, dict):
            return value
        match list(value.items()):
            case [("map", content)]:
                return IndexMap.from_json(content)
            case [("float", "inf" | "-inf" | "nan" as text)]:
                return float(text)
            case [("loop", place)]:
                return LoopHandle(_pick(_loops(self.program), place, "loop").var)
            case [("block", place)]:
                return BlockHandle(_pick(blocks(self.program.body), place, "block").name)
            case [("buffer", place)]:
                return _pick(all_buffers(self.program), place, "buffer").name
            case [("sample", place)]:
                return _pick(self._samples, place, "sample")
        raise ScheduleError("an argument is damaged.")

    @classmethod
    def replay(
        cls,
        program: PrimFunc,
        trace: Trace | dict[str, Any],
        choose: Choose | None = None,
        passes: Mapping[str, Pass] | None = None,
    ) -> Self:
        """Applies a trace, or what its `to_json` gave, to a program, with every check that its primitives make.

        With `choose`, each sampling primitive decides again, with the recorded decision as the default. A trace
        holds only the name of a pass that `apply_pass` ran, so `passes` must supply the function.
        """
        steps = trace if isinstance(trace, Trace) else Trace.from_json(trace)
        schedule = cls(program, choose)
        schedule._passes = dict(passes or {})
        for number, step in enumerate(steps, 1):
            try:
                schedule._apply(step)
            except ScheduleError as error:
                raise ScheduleError(f"step {number} of the trace, {step.primitive}, does not apply: {error}") from None
        return schedule

    def _apply(self, step: Step) -> None:
        if step.primitive not in _PRIMITIVES:
            raise ScheduleError("there is no such primitive.")
        function, signature = _PRIMITIVES[step.primitive]
        try:
            named = {key: self._decode(value) for key, value in step.arguments.items()}
            spread = [p.name for p in signature.parameters.values() if p.kind is p.VAR_POSITIONAL]
            positional = named.pop(spread[0], []) if spread else []
            function(self, *positional, **named)
        except (TypeError, ValueError, LookupError, RecursionError) as error:
            raise ScheduleError(f"its arguments are damaged ({error}).") from None


def _pick(items: Sequence[_R], place: object, what: str) -> _R:
    if type(place) is not int or not 0 <= place < len(items):
        raise ScheduleError(f"the program has no {what} number {place!r}; the trace was made for another program.")
    return items[place]


def _open(path: Path) -> Path:
    for stmt in path[:-1]:
        if isinstance(stmt, Block) and is_tensorized(stmt):
            raise ScheduleError(f"the inside of block {stmt.name} belongs to its intrinsic. Tensorize it last.")
    return path
