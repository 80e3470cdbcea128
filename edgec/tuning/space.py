"""The schedules that a search may try for one program. Everything here runs in build processes."""

from __future__ import annotations

import hashlib
import inspect
import json
import random
import sys
import sysconfig
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from types import ModuleType
from typing import Any, TypeAlias

import cloudpickle

from edgec.autoschedule.sketch import auto_schedule
from edgec.codegen.kernel import Kernel, vector_code
from edgec.errors import EdgecError, UsageError
from edgec.intrinsics.record import Intrinsic
from edgec.intrinsics.registry import registered_intrinsics, set_registered_intrinsics
from edgec.ir.stmt import PrimFunc
from edgec.records.index import replay
from edgec.schedule.schedule import Choose, Schedule
from edgec.schedule.trace import Trace
from edgec.target import Target
from edgec.tuning.features import named_features

Decisions: TypeAlias = Mapping[str, Any]
UserCode: TypeAlias = Callable[..., Any]
SYMBOL = "trial_kernel"


@dataclass(frozen=True)
class Proposal:
    """A decision that is not here, or whose value is not on offer, takes its default; or with a seed, any value."""

    decisions: Decisions = field(default_factory=dict)
    seed: int | None = None


class Chooser:
    """Answers one sketch's questions from a proposal, and notes what was asked."""

    def __init__(self, proposal: Proposal) -> None:
        self.proposal = proposal
        self.decisions: dict[str, Any] = {}
        self.options: dict[str, list[Any]] = {}

    def __call__(self, name: str, candidates: Sequence[Any], default: int) -> int:
        if len(candidates) == 1:
            return 0
        while name in self.decisions:
            name += "'"
        offered = self.options[name] = json.loads(json.dumps(list(candidates)))
        wanted, seed, chosen = self.proposal.decisions, self.proposal.seed, default
        if name in wanted and wanted[name] in offered:
            chosen = offered.index(wanted[name])
        elif seed is not None:
            chosen = random.Random(f"{seed} {name}").randrange(len(offered))
        self.decisions[name] = offered[chosen]
        return chosen


@dataclass(frozen=True)
class Candidate:
    decisions: Decisions
    options: Mapping[str, Sequence[Any]] = field(repr=False)  # what each decision could have been
    trace: Any = field(repr=False)  # as JSON
    kernel: Kernel
    digest: str  # equal for equal code
    features: tuple[float, ...] = field(repr=False)


class Space:
    """By default the sketch rules' decisions, with the user's `rules` tried first.

    A `function` that schedules a fresh `Schedule`, or the trace of the user's `own` schedule if it has sampling
    primitives, takes their place. `own` is also what a compile would use without records.
    """

    def __init__(
        self,
        program: PrimFunc,
        target: Target,
        threads: int = 1,
        *,
        own: Trace | None = None,
        function: UserCode | None = None,
        rules: Sequence[UserCode] = (),
    ) -> None:
        self.program = replace(program, constants={})  # a space is sent with each sketch
        self.target, self.threads, self._own = target, threads, own
        self._user_code = _pickle_whole(function, rules)
        self._intrinsics: tuple[Intrinsic, ...] = registered_intrinsics()
        self.starts_from_default = function is None and not rules and (own is None or bool(own.decisions))

    def default(self) -> Candidate:
        """What a compile builds when there is no record."""
        if self.starts_from_default:
            return self.sketch(Chooser(Proposal()))
        set_registered_intrinsics(self._intrinsics)
        if self._own is not None:
            return self._candidate(Schedule.replay(self.program, self._own))
        return self._candidate(auto_schedule(self.program, self.target, self.threads))

    def replay(self, trace: object, decisions: Decisions) -> Candidate:
        """What a compile builds from a record."""
        set_registered_intrinsics(self._intrinsics)
        return self._candidate(replay(self.program, trace), decisions)

    def sketch(self, chooser: Chooser) -> Candidate:
        set_registered_intrinsics(self._intrinsics)
        return self._candidate(self._schedule(chooser), chooser.decisions, chooser.options)

    def _schedule(self, choose: Choose) -> Schedule:
        function, rules = cloudpickle.loads(self._user_code)
        if function is not None:
            schedule = Schedule(self.program, choose)
            _call_users(function, schedule)
            return schedule
        if self._own is not None and self._own.decisions:
            return Schedule.replay(self.program, self._own, choose)
        return auto_schedule(
            self.program, self.target, self.threads, choose, rules=[partial(_call_users, rule) for rule in rules]
        )

    def _candidate(
        self, schedule: Schedule, decisions: Decisions | None = None, options: Decisions | None = None
    ) -> Candidate:
        if any(step.primitive == "apply_pass" for step in schedule.trace):
            raise UsageError(
                "a record cannot hold a pass of your own, since loading one runs no code. "
                "Apply the pass first, and tune the program that it gives."
            )
        code = vector_code(schedule.program, self.target, SYMBOL, self.threads)
        kernel, features = code.kernel(), named_features(schedule.program, code, self.target, self.threads)
        digest = hashlib.sha256(kernel.llvm_ir.encode()).hexdigest()[:16]
        trace = json.loads(json.dumps(schedule.trace.to_json()))
        return Candidate(decisions or {}, options or {}, trace, kernel, digest, tuple(features.values()))


def _call_users(function: UserCode, *arguments: object) -> Any:
    try:
        return function(*arguments)
    except EdgecError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = frames[min(1, len(frames) - 1)]
        raise UsageError(f"{frame.name} raised {type(error).__name__} at line {frame.lineno}: {error}") from None


def _pickle_whole(function: UserCode | None, rules: Sequence[UserCode]) -> bytes:
    """Takes in the code of the user's own modules, which a build process may be unable to import."""
    installed = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    own = [inspect.getmodule(getattr(code, "func", code)) for code in (function, *rules) if code is not None]
    used = [value for module in own if module for value in vars(module).values()]
    used = [
        v if isinstance(v, ModuleType) else inspect.getmodule(v) for v in used if callable(v) or inspect.ismodule(v)
    ]
    with ExitStack() as stack:
        for module in dict.fromkeys([*own, *used]):
            file = getattr(module, "__file__", None)
            is_users = module and file and file.endswith(".py") and not file.startswith(installed)
            if module and is_users and module.__name__.partition(".")[0] != "edgec" and module.__name__ in sys.modules:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return bytes(cloudpickle.dumps((function, tuple(rules))))
        except Exception as error:
            raise UsageError(
                f"a rule or a schedule function must be sent to other processes, and this one cannot be: {error}. "
                "Keep open files, locks and connections out of what it refers to."
            ) from None
