"""`edgec.tune`."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack

from edgec.analysis.validate import validate
from edgec.codegen.link import ports_of
from edgec.devices.connect import open_pool
from edgec.driver.arrays import GivenArray, match_inputs
from edgec.driver.kernels import (
    Buildable,
    Kernels,
    bind_constants,
    check_constant_names,
    named_kernels,
    require_fixed_work,
    unscheduled,
)
from edgec.driver.options import Options, PathLike, user_path
from edgec.driver.sources import Ranges, load_source, model_settings
from edgec.driver.surroundings import SurroundingOptions, Surroundings
from edgec.errors import UsageError
from edgec.graph.model import Graph
from edgec.graph.optimize import optimize
from edgec.ir.dtypes import INT32
from edgec.ir.sizes import SizeVariable
from edgec.ir.specializing import sizes_of
from edgec.plan.definitions import rival_definitions
from edgec.plan.partition import partition_entries
from edgec.records import Records
from edgec.records.file import append
from edgec.records.index import key_of
from edgec.schedule.schedule import Schedule
from edgec.tuning.cluster import DaskPool
from edgec.tuning.judging import Subject
from edgec.tuning.result import TuningResult
from edgec.tuning.session import Budget, Session
from edgec.tuning.space import Space, UserCode
from edgec.workers import Pool

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

TRIALS_FOR_EACH_WORKLOAD = 64
MAX_JOBS = 256


def tune(
    source: PathLike | Buildable,
    target: str | None = None,
    *,
    board: PathLike | Sequence[PathLike] | None = None,
    records: PathLike,
    trials: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    threads: int = 1,
    shapes: Ranges | None = None,
    values: Mapping[str, ArrayLike] | None = None,
    keep: Sequence[str] = (),
    state: Mapping[str, str] | None = None,
    context: int | None = None,
    fp16: bool = False,
    optimize: str = "speed",
    quantize_activations: bool = False,
    constants: Mapping[str, ArrayLike] | None = None,
    inputs: Sequence[ArrayLike | GivenArray] | None = None,
    sizes: Mapping[str, int] | None = None,
    rules: Sequence[Callable[..., bool]] = (),
    schedule: Callable[[Schedule], object] | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    progress: Callable[[TuningResult], None] | None = None,
    **surroundings: Unpack[SurroundingOptions],
) -> TuningResult:
    """Searches for faster schedules of whatever `compile` or `build` takes, and appends them to the file `records`.

    `board` is one board or several of a kind; with only a `target`, costs are estimates. The run ends when the file
    holds `trials` trials of this source, or after `seconds`; by default, at 64 for each distinct layer.
    The options that it shares with `compile` must be the later build's. `inputs` are arrays to time one kernel on.
    `sizes` gives those that matter most, of the sizes that are chosen at run time.

    Each of `rules`, `rule(sch, block, target, choose) -> bool`, is tried before the built-in ones. `schedule(sch)`
    replaces them all with a function that uses sampling primitives; so does a `Schedule` that has some.

    Candidates are built in `jobs` local processes, or on the Dask scheduler at the address `cluster`. `progress` is
    called often with the result so far.
    """
    _check_numbers(trials, seconds, seed, jobs)
    if not isinstance(rules, Sequence) or not all(map(callable, rules)) or not (schedule is None or callable(schedule)):
        raise UsageError("rules must be a list of functions, and schedule a function that takes a Schedule.")
    path = user_path(records, "records")
    known = Records.load(path) if path.exists() else Records()
    for note in known.notes:
        warnings.warn(note, stacklevel=2)
    settings = model_settings(shapes, context, values, keep, state)
    subject = load_source(source, settings) if isinstance(source, str | os.PathLike) else named_kernels(source)
    subject = Surroundings.of(**surroundings).around(subject)
    boards = [] if board is None else [board] if isinstance(board, str | os.PathLike) else list(board)
    with open_pool(boards, target) as pool:
        options = Options(
            "tune", pool.target, threads, fp16=fp16, optimize=optimize, quantize_activations=quantize_activations
        )
        if pool.target.is_gpu:
            raise UsageError(
                f"edgec cannot tune for a GPU yet. Compile for {pool.target.name} with its default schedules."
            )
        if isinstance(subject, Graph):
            if constants or schedule or inputs is not None:
                raise UsageError("constants, inputs and schedule are for kernels. For a model's layers, give rules.")
            subjects = _layers(subject, options, rules, sizes or {})
        else:
            subjects = _kernels(subject, options, constants or {}, inputs, schedule, rules)
            subjects = _sized(subjects, sizes or {})
        if trials is None and seconds is None:
            trials = TRIALS_FOR_EACH_WORKLOAD * len(subjects)
        with closing(Pool(jobs) if cluster is None else DaskPool(cluster)) as builder:
            append(path, [])
            return Session(subjects, pool, builder, path, known, Budget(trials, seconds), seed, progress).run()


def _check_numbers(trials: Any, seconds: Any, seed: Any, jobs: Any) -> None:
    if trials is not None and (type(trials) is not int or trials < 0):
        raise UsageError(f"trials must be a whole number, 0 or more, not {trials!r}.")
    if seconds is not None and (type(seconds) not in (int, float) or not 0 < seconds < math.inf):
        raise UsageError(f"seconds must be a number above 0, not {seconds!r}.")
    if type(seed) is not int:
        raise UsageError(f"seed must be a whole number, not {seed!r}.")
    if jobs is not None and (type(jobs) is not int or not 1 <= jobs <= MAX_JOBS):
        raise UsageError(f"jobs must be a whole number from 1 to {MAX_JOBS}, not {jobs!r}.")


def _check_sizes(sizes: Mapping[str, int], known: Sequence[SizeVariable]) -> None:
    for name, value in sizes.items():
        if not any(x.name == name and type(value) is int and x.least <= value <= x.largest for x in known):
            listed = "; ".join(dict.fromkeys(x.description for x in known)) or "it has none to choose"
            raise UsageError(f"{name}={value} is no size that this source takes: {listed}.")


def _sized(subjects: Sequence[Subject], sizes: Mapping[str, int]) -> list[Subject]:
    _check_sizes(sizes, [size for each in subjects for size in sizes_of(each.program)])
    return [replace(x, sizes={n.name: sizes[n.name] for n in sizes_of(x.program) if n.name in sizes}) for x in subjects]


def _layers(graph: Graph, options: Options, rules: Sequence[UserCode], sizes: Mapping[str, int]) -> list[Subject]:
    _check_sizes(sizes, [x for each in (graph, *graph.entries.values()) for x in (*each.sizes, *each.counters)])
    graph = optimize(graph, options.fp16, options.target.isa.lanes(INT32), options.quantize_activations)
    rivals = rival_definitions(graph, options.target) if options.optimize == "speed" else [graph]
    subjects: dict[str, Subject] = {}
    for parts in (partition_entries(rival, options.target) for rival in rivals):
        for step in (step for part in parts for step in part.steps):
            if (each := parts[0].workloads[step.workload]).key not in subjects:
                own = {mine.name: sizes[str(x)] for mine, x in step.sizes.items() if str(x) in sizes}
                space = Space(each.program, options.target, options.threads, rules=rules)
                subjects[each.key] = Subject(each.name, each.operators, space, each.program, each.count, sizes=own)
    return list(subjects.values())


def _kernels(
    kernels: Kernels,
    options: Options,
    constants: Mapping[str, ArrayLike],
    inputs: Sequence[ArrayLike | GivenArray] | None,
    function: UserCode | None,
    rules: Sequence[UserCode],
) -> list[Subject]:
    if options.fp16:
        raise UsageError("a kernel declares its own types. Leave fp16 out, and use float16 buffers.")
    if len(kernels) > 1 and inputs is not None:
        raise UsageError(f"inputs are for one kernel, and there are {len(kernels)}. Tune each by itself.")
    check_constant_names(kernels, constants)
    if inputs is None:
        require_fixed_work(kernels, constants)
    given = [GivenArray.of(each) for each in inputs or ()]
    subjects: dict[object, Subject] = {}
    for name, kernel in kernels.items():
        validate(unscheduled(kernel))
        program = bind_constants(unscheduled(kernel), constants)
        read = [port for port in ports_of(program) if port.access != "write"]
        arrays = None if inputs is None else match_inputs(read, given)
        own = kernel.trace if isinstance(kernel, Schedule) else None
        space = Space(program, options.target, options.threads, own=own, function=function, rules=rules)
        key = key_of(program, options.target, options.threads)
        first = subjects.get(key, Subject(name, ("kernel",), space, program, 0, arrays))
        subjects[key] = replace(first, calls=first.calls + 1)
    return list(subjects.values())
