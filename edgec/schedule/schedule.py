"""The schedule that users hold: it applies primitives, records them in a trace, and replays one."""

from __future__ import annotations

import copy
import functools
import inspect
import math
import numbers
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast, overload

from edgec.errors import ScheduleError
from edgec.ir.expr import Const
from edgec.ir.printer import to_script
from edgec.ir.sizes import UndecidedSize
from edgec.ir.stmt import Block, Loop, PrimFunc
from edgec.ir.visit import blocks, buffers_read, buffers_written, children
from edgec.lang.value import Value
from edgec.schedule import (
    arithmetic,
    binding,
    blockizing,
    caching,
    expansion,
    factoring,
    inlining,
    layout,
    loops,
    matrices,
    nests,
    notes,
    ordering,
    padding,
    placement,
    reductions,
    rolling,
    staging,
)
from edgec.schedule import tensorize as intrinsics
from edgec.schedule.handles import (
    BlockHandle,
    BlockLike,
    BufferLike,
    LoopHandle,
    block_of,
    child_blocks,
    find_block,
    find_buffer,
    integer,
    loop_path,
    loops_of,
)
from edgec.schedule.index_map import IndexMap, MapLike
from edgec.schedule.loops import factorings
from edgec.schedule.passes import Pass, run_pass
from edgec.schedule.trace import Step, Trace, decode, encode
from edgec.schedule.tree import loop_at, path_to_loop, scope_start

Choose: TypeAlias = Callable[[str, Sequence[Any], int], int]  # (name, candidates, default index) -> index

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Choice = TypeVar("_Choice", int, str)
_MOST_TILE_LEVELS = 6
_STEPS: dict[str, tuple[Callable[..., Any], inspect.Signature]] = {}  # all that a trace may name


def _recorded(method: Callable[Concatenate[Schedule, _P], _R]) -> Callable[Concatenate[Schedule, _P], _R]:
    name, signature = method.__name__.lstrip("_"), inspect.signature(method)

    @functools.wraps(method)
    def recorded(self: Schedule, /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        before, result = self.program, method(self, *args, **kwargs)
        after, self.program = self.program, before  # until the arguments have proved storable
        _, *given = signature.bind(self, *args, **kwargs).arguments.items()
        arguments = {key: encode(key, value, before, self._samples) for key, value in given}
        if "decision" in signature.parameters:
            arguments["decision"] = self._decision
        self.program, self.trace = after, Trace((*self.trace, Step(name, arguments)))
        return result

    _STEPS[name] = recorded, signature
    return recorded


@overload
def _primitive(
    function: Callable[Concatenate[PrimFunc, _P], PrimFunc],
) -> Callable[Concatenate[Schedule, _P], None]: ...
@overload
def _primitive(
    function: Callable[Concatenate[PrimFunc, _P], tuple[PrimFunc, _R]],
) -> Callable[Concatenate[Schedule, _P], _R]: ...
def _primitive(function: Callable[..., Any]) -> Callable[..., Any]:
    """A method, from a function that returns a new program, or that and handles into it."""

    @functools.wraps(function)
    def method(self: Schedule, /, *args: Any, **kwargs: Any) -> Any:
        try:
            result = function(self.program, *args, **kwargs)
        except UndecidedSize as error:
            raise ScheduleError(f"cannot apply {function.__name__}: {error}") from None
        self.program, handles = result if isinstance(result, tuple) else (result, None)
        return handles

    return _recorded(method)


class Sampled(int):
    """An integer that a sampling primitive chose. A trace refers to the choice, so it follows when that changes."""


class SampledText(str):
    """The same, for text."""


class _Module(PrimFunc):
    def __getitem__(self, name: str) -> PrimFunc:
        if name not in ("main", self.name):
            raise KeyError(name)
        return self

    def script(self) -> str:
        return to_script(self)

    def show(self) -> None:
        print(to_script(self))


class Schedule:
    """Rewrites a program step by step without changing its results, apart from the rounding of declared float sums.

    `program` is the program as it stands, `original` the one that it started as, and `trace` the steps between them.
    A primitive that would change a result raises `ScheduleError` and leaves the schedule as it was.
    """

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
        self._samples: tuple[object, ...] = ()
        self._passes: Mapping[str, Pass] = {}
        self._decision: Any = None  # of the latest sampling primitive
        self.trace = Trace()

    split = _primitive(loops.split)
    fuse = _primitive(loops.fuse)
    skew = _primitive(loops.skew)
    shift = _primitive(loops.shift)
    loop_partition = _primitive(loops.loop_partition)
    add_unit_loop = _primitive(loops.add_unit_loop)
    tile = _primitive(ordering.tile)
    reorder = _primitive(ordering.reorder)
    parallel = _primitive(ordering.parallel)
    vectorize = _primitive(ordering.vectorize)
    vectorize_reduction = _primitive(ordering.vectorize_reduction)
    fuse_multiply_add = _primitive(arithmetic.fuse_multiply_add)
    unroll = _primitive(ordering.unroll)
    bind = _primitive(binding.bind)
    swizzle = _primitive(binding.swizzle)
    pipeline = _primitive(binding.pipeline)
    as_matrices = _primitive(matrices.as_matrices)
    merge = _primitive(nests.merge)
    distribute = _primitive(nests.distribute)
    compute_inline = _primitive(inlining.compute_inline)
    reverse_compute_inline = _primitive(inlining.reverse_compute_inline)
    compute_at = _primitive(placement.compute_at)
    reverse_compute_at = _primitive(placement.reverse_compute_at)
    rolling_buffer = _primitive(rolling.rolling_buffer)
    decompose_reduction = _primitive(reductions.decompose_reduction)
    expand_buffer = _primitive(expansion.expand_buffer)
    compose_reduction = _primitive(expansion.compose_reduction)
    rfactor = _primitive(factoring.rfactor)
    blockize = _primitive(blockizing.blockize)
    cache_read = _primitive(caching.cache_read)
    cache_write = _primitive(caching.cache_write)
    set_scope = _primitive(caching.set_scope)
    storage_align = _primitive(layout.storage_align)
    bind_to_loops = _primitive(staging.bind_to_loops)
    reindex = _primitive(staging.reindex)
    skip_zeros = _primitive(staging.skip_zeros)
    pad_reduction = _primitive(staging.pad_reduction)
    pad_result = _primitive(staging.pad_result)
    pad_einsum = _primitive(padding.pad_einsum)
    annotate = _primitive(notes.annotate)
    unannotate = _primitive(notes.unannotate)
    prefetch = _primitive(notes.prefetch)
    tensorize = _primitive(intrinsics.tensorize)
    auto_tensorize = intrinsics.auto_tensorize
    why_not_tensorized = intrinsics.why_not_tensorized
    _transform_layout = _primitive(layout.transform_layout)
    _transform_block_layout = _primitive(layout.transform_block_layout)

    def transform_layout(
        self, block: BlockLike, buffer: BufferLike, index_map: MapLike, pad_value: float | Value | None = None
    ) -> None:
        """Lay a buffer out by a one-to-one map of its indices. A bare index counts the buffers that the block reads.

        B = T.alloc_buffer((10,), "int8")   ->  B = T.alloc_buffer((3, 4), "int8")      # lambda i: (i // 4, i % 4)
        B[i] = A[i]                             B[i // 4, i % 4] = A[i]

        Places that no element maps to hold `pad_value`, if it is given. A parameter keeps its layout, and the block
        gets a copy in the new one, named NAME_global; the copy of a constant is made at compile time.
        """
        rank = len(find_buffer(self.program, block, buffer, "read").shape)
        constant = pad_value.expr if isinstance(pad_value, Value) else None
        value: Any = constant.value if isinstance(constant, Const) else pad_value
        self._transform_layout(block, buffer, IndexMap.of(index_map, rank), value)

    def transform_block_layout(self, block: BlockLike, index_map: MapLike) -> None:
        """Give a block new iterators, and a loop for each, by a one-to-one map of its old ones.

        for i in range(12):             ->  for ax0, ax1 in T.grid(3, 4):       # lambda i: (i // 4, i % 4)
            B[i // 4, i % 4] = A[i]             B[ax0, ax1] = A[ax0 * 4 + ax1]
        """
        self._transform_block_layout(block, IndexMap.of(index_map, len(self.get(block).iterators)))

    def apply_pass(self, function: Pass, name: str | None = None, check: bool = True) -> None:
        """Replace the program by `function(program)`.

        B[i] = A[i] * 2         ->      B[i] = A[i] + A[i]

        The result must be valid and keep the parameters. That it computes the same cannot be proved, so with `check`
        both programs are interpreted on one random input and compared. The trace holds only the pass's name.
        """
        if not callable(function):
            raise ScheduleError(f"apply_pass takes a function from a program to a program, not {function!r}.")
        label = str(name or getattr(function, "__name__", "pass"))
        while self._passes.get(label, function) is not function:
            label += "_"
        self._passes = {**self._passes, label: function}
        self._apply_pass(label, bool(check))

    @_recorded
    def _apply_pass(self, name: str, check: bool) -> None:
        if name not in self._passes:
            raise ScheduleError(
                f"the pass {name!r} is not at hand. Give it to replay, as passes={{{name!r}: function}}."
            )
        self.program = run_pass(self.program, self._passes[name], name, check)

    @_recorded
    def sample_categorical(
        self, candidates: Sequence[_Choice], probs: Sequence[float] | None = None, decision: int | None = None
    ) -> _Choice:
        """Choose one of some integers or texts. `decision` is its place in the list.

        size = sch.sample_categorical([4, 8, 16])       ->      8
        """
        if not isinstance(candidates, list | tuple | range) or not candidates:
            raise ScheduleError("sample_categorical takes a list of one or more candidates.")
        values = [str(each) if isinstance(each, str) else integer(each, "a candidate") for each in candidates]
        weights = [1.0] * len(values) if probs is None else list(probs) if isinstance(probs, Iterable) else []
        is_sound = all(isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf for weight in weights)
        if len(weights) != len(values) or not is_sound or not sum(weights):
            raise ScheduleError("probs must give each candidate a weight of 0 or more, and some a positive one.")
        given = None if decision is None else integer(decision, "the decision", 0, len(values) - 1)
        self._decision = self._decide("categorical", values, given, weights.index(max(weights)), weights)
        value = values[self._decision]
        return cast(_Choice, self._remember(SampledText(value) if isinstance(value, str) else Sampled(value)))

    @_recorded
    def sample_perfect_tile(
        self, loop: LoopHandle, n: int, max_innermost_factor: int = 16, decision: Sequence[int] | None = None
    ) -> list[int]:
        """Choose `n` factors whose product is a loop's extent, to give to `split`. A limit of -1 is no limit.

        for i in range(24): ...     ->      [3, 8]          # sample_perfect_tile(i, 2)
        """
        extent = loop_at(loop_path(self.program, loop)).extent
        if not extent:
            raise ScheduleError(
                f"cannot sample tiles of loop {loop.name}, whose extent is 0 or varies. Use sample_categorical."
            )
        count = integer(n, "the number of factors", 2, _MOST_TILE_LEVELS)
        most = extent if max_innermost_factor == -1 else integer(max_innermost_factor, "max_innermost_factor", 1)
        candidates = factorings(extent, count, most)
        given = None
        if isinstance(decision, Iterable) and list(decision) in candidates:
            given = candidates.index(list(decision))
        elif decision is not None and self._choose is None:  # `choose` may have changed the loop
            raise ScheduleError(
                f"the decision {decision!r} is not {count} factors of {extent} that end in {most} or less."
            )
        widest = max(range(len(candidates)), key=lambda place: candidates[place][-1])
        self._decision = candidates[self._decide("perfect_tile", candidates, given, widest)]
        return [self._remember(Sampled(factor)) for factor in self._decision]

    @_recorded
    def sample_compute_location(self, block: BlockLike, decision: int | None = None) -> LoopHandle | str:
        """Choose a legal place for a producer, to give to `compute_at`: "root", "inline" or a loop of its consumer.

        sch.compute_at(B, sch.sample_compute_location(B))       ->      B is computed at loop i_0

        `decision` is -1 for "root", -2 for "inline", or the depth of the loop.
        """
        consumers = self.get_consumers(block)
        places: dict[int, LoopHandle | str] = {-1: "root", -2: "inline"}
        places.update(enumerate(self.get_loops(consumers[0]) if consumers else ()))
        legal = [number for number, place in places.items() if self._can_compute_at(block, place)]
        if decision is not None and decision not in legal and self._choose is None:
            raise ScheduleError(f"the decision {decision!r} is not among the legal places, {legal}.")
        given = legal.index(decision) if decision is not None and decision in legal else None
        self._decision = legal[self._decide("compute_location", legal, given, 0)]
        place = places[self._decision]
        return cast(LoopHandle | str, self._remember(SampledText(place) if isinstance(place, str) else place))

    def _can_compute_at(self, block: BlockLike, place: LoopHandle | str) -> bool:
        try:
            self.copy().compute_at(block, place)
        except ScheduleError:
            return False
        return True

    def _decide(
        self, kind: str, candidates: list[Any], given: int | None, default: int, weights: list[float] | None = None
    ) -> int:
        if self._choose is not None:
            number = len(self.trace.decisions)
            chosen = self._choose(f"{kind}_{number}", candidates, default if given is None else given)
            return integer(chosen, "the choice", 0, len(candidates) - 1)
        return self._random.choices(range(len(candidates)), weights)[0] if given is None else given

    def _remember(self, sample: Any) -> Any:
        self._samples += (sample,)
        return sample

    @property
    def mod(self) -> PrimFunc:
        """`program`, as TVM's users expect it."""
        return _Module(self.program.name, self.program.params, self.program.body, self.program.constants)

    def copy(self) -> Schedule:
        """A schedule that goes on from here by itself. Handles serve in both."""
        other = copy.copy(self)
        other._random = copy.copy(self._random)
        return other

    def show(self) -> None:
        """Print the program in the Python dialect."""
        print(to_script(self.program))

    def get_block(self, name: str) -> BlockHandle:
        return BlockHandle(self.get(name).name)

    def get_blocks(self) -> list[BlockHandle]:
        """Every block, in program order."""
        return [BlockHandle(block.name) for block in blocks(self.program.body)]

    def get_child_blocks(self, parent: BlockLike | LoopHandle) -> list[BlockHandle]:
        """The outermost blocks inside a block or a loop."""
        return child_blocks(self.get(parent))

    def get_loops(self, block: BlockLike) -> list[LoopHandle]:
        """The loops around a block, outermost first, as far out as the block that holds it."""
        return loops_of(self.program, block)

    @overload
    def get(self, handle: BlockLike) -> Block: ...
    @overload
    def get(self, handle: LoopHandle) -> Loop: ...
    def get(self, handle: BlockLike | LoopHandle) -> Block | Loop:
        """The statement that a handle names, as it stands now."""
        if isinstance(handle, LoopHandle):
            return loop_at(path_to_loop(self.program.body, handle.var))
        return block_of(self.program, handle)

    def get_producers(self, block: BlockLike) -> list[BlockHandle]:
        """The other blocks of its scope that write a buffer which this one reads."""
        read = set(buffers_read(self.get(block)))
        return [BlockHandle(b.name) for b in self._siblings(block) if not read.isdisjoint(buffers_written(b))]

    def get_consumers(self, block: BlockLike) -> list[BlockHandle]:
        """The other blocks of its scope that read a buffer which this one writes."""
        written = set(buffers_written(self.get(block)))
        return [BlockHandle(b.name) for b in self._siblings(block) if not written.isdisjoint(buffers_read(b))]

    def _siblings(self, block: BlockLike) -> list[Block]:
        path = find_block(self.program, block)
        found, pending = [], [path[max(0, scope_start(path) - 1)]]
        while pending:
            stmt = pending.pop()
            if isinstance(stmt, Block) and stmt not in path[:-1]:
                found.append(stmt)
            else:
                pending.extend(reversed(children(stmt)))
        return [other for other in found if other is not path[-1]]

    @classmethod
    def replay(
        cls,
        program: PrimFunc,
        trace: Trace | dict[str, Any],
        choose: Choose | None = None,
        passes: Mapping[str, Pass] | None = None,
    ) -> Schedule:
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
        if step.primitive not in _STEPS:
            raise ScheduleError("there is no such primitive.")
        function, signature = _STEPS[step.primitive]
        try:
            named = {key: decode(value, self.program, self._samples) for key, value in step.arguments.items()}
            spread = [p.name for p in signature.parameters.values() if p.kind is p.VAR_POSITIONAL]
            positional = named.pop(spread[0], []) if spread else []
            function(self, *positional, **named)
        except (TypeError, ValueError, LookupError, AttributeError, RecursionError) as error:
            raise ScheduleError(f"its arguments are damaged ({error}).") from None
