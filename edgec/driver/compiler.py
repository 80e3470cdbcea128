"""`edgec.build` and `edgec.compile`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import cache as once
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from edgec.driver.cache import BuildCache
from edgec.driver.fingerprint import kernel_facts, model_facts, options_facts
from edgec.driver.job import Job
from edgec.driver.library import Library
from edgec.driver.options import Options, PathLike, Progress, no_progress, resolve_target, user_path
from edgec.driver.sources import Ranges, Source, load_source, model_settings
from edgec.driver.surroundings import SurroundingOptions, Surroundings
from edgec.errors import UsageError
from edgec.package.names import default_library_name

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from edgec.driver.kernels import Buildable
    from edgec.ir.stmt import PrimFunc
    from edgec.schedule.schedule import Schedule


def build(
    kernel: Buildable,
    target: str | None = None,
    *,
    board: PathLike | None = None,
    name: str | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    threads: int = 1,
    records: PathLike | None = None,
    host: str = "aarch64",
) -> Library:
    """Compiles a program, which is scheduled for you; a `Schedule`, as it stands; or a list or dict of them.

    `target` is a core, or `board` names one. `constants` gives the contents of parameters, which are then packed into
    the archive. `threads` above 1 adds `NAME_run_parallel`. `records` is a file of tuning records. For a GPU,
    `host` is the CPU that launches it: "aarch64" or "x86_64".
    """
    from edgec.driver.kernels import named_kernels

    kernels = named_kernels(kernel)
    if name is None:
        name = default_library_name(next(iter(kernels))) if len(kernels) == 1 else "kernels"
    if not isinstance(constants, Mapping | None):
        raise UsageError(f"constants must be a dict of arrays by parameter, not a {type(constants).__name__}.")
    options = Options(name, resolve_target(target, board), threads, _path(records), host=host)
    return _library(Job(lambda: kernels, options, constants))


def auto_schedule(kernel: PrimFunc | Schedule, target: str, *, threads: int = 1) -> Schedule:
    """Schedules all that is not yet vectorized, unrolled or tensorized, as `build` would. Returns a new `Schedule`."""
    from edgec.autoschedule import sketch
    from edgec.driver.kernels import named_kernels

    (given, *others), options = named_kernels(kernel).values(), Options("kernel", resolve_target(target, None), threads)
    if others:
        raise UsageError("auto_schedule takes one program or schedule. Call it for each.")
    return sketch.auto_schedule(given, options.target, options.threads)


def compile(
    source: PathLike,
    target: str | None = None,
    *,
    board: PathLike | None = None,
    name: str | None = None,
    shapes: Ranges | None = None,
    values: Mapping[str, ArrayLike] | None = None,
    keep: Sequence[str] = (),
    state: Mapping[str, str] | None = None,
    context: int | None = None,
    threads: int = 1,
    records: PathLike | None = None,
    fp16: bool = False,
    optimize: str = "speed",
    quantize_activations: bool = False,
    host: str = "aarch64",
    cache: bool = False,
    progress: Progress | None = None,
    **surroundings: Unpack[SurroundingOptions],
) -> Library:
    """Compiles a TFLite, ONNX or GGUF model, or `kernel.py[:function]`. See `build` for the arguments that they share.

    `context` is how many tokens a GGUF model remembers.
    `shapes` gives the shapes of a model's inputs, by name; a pair `(least, largest)` is a size chosen at run time.
    `values` makes inputs constants, `keep` names the outputs, and `state` feeds outputs to inputs of the next call.
    `fp16` computes a float model in half precision.
    `optimize="size"` forgoes the speed that would take larger constants. `cache` keeps results on disk, as the command
    does. `progress(activity, done, total)` is called as the work goes on. `quantize_activations` rounds what meets
    integer weights to int8, by blocks, even where the file asks for float arithmetic.

    `frame="nv12:1280x720"`, or a dict of them by input, makes an input a camera's frame, with `mean`, `std`, `order`
    and `fit`. `before` and `after` are kernels that give the model its inputs and take its outputs.
    """
    parsed, settings = Source.parse(source), model_settings(shapes, context, values, keep, state)
    name = parsed.default_name if name is None else name
    core = resolve_target(target, board)
    options = Options(
        name, core, threads, _path(records), fp16, progress or no_progress, optimize, quantize_activations, host
    )
    if fp16 and parsed.is_kernel_file:
        raise UsageError(f"{parsed.path}: a kernel declares its own types. Leave fp16 out, and use float16 buffers.")
    extras = Surroundings.of(**surroundings)
    load = once(lambda: extras.around(load_source(source, settings)))

    def describe() -> list[object] | None:
        subject = load() if parsed.is_kernel_file else None
        facts = kernel_facts(subject) if isinstance(subject, dict) else model_facts(parsed.path)
        described: list[object] = [facts, options_facts(options), settings.facts(), extras.facts()]
        return None if None in described else described

    model = None if parsed.is_kernel_file or extras or settings.changes_ports else parsed.path
    return _library(Job(load, options, cache=BuildCache(describe) if cache else None, model=model))


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else user_path(path, "records")


def _library(job: Job) -> Library:
    for note in job.notes:
        warnings.warn(note, stacklevel=3)
    return Library(job)
