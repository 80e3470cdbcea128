"""Runs a built library in the emulator, beside the interpreter on the programs as their author wrote them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from edgec.devices.arguments import Sizes, trial_sizes, whole_inputs
from edgec.devices.comparison import INTEGER_RANGES, Arrays, Bounds, compare_output, program_reference, sample_ports
from edgec.devices.device import Session
from edgec.devices.emulator import Emulator
from edgec.devices.faults import CodeFault
from edgec.driver.kernels import Kernels, bind_constants, unscheduled
from edgec.driver.options import Options
from edgec.errors import UsageError
from edgec.ir.binary import Binary, Entry
from edgec.package.programs import KnownAnswer
from edgec.package.signature import outputs_of


def fenced_runs(entry: Entry, given: bool) -> list[tuple[Sizes, dict[str, Any]]]:
    """Each side of the buffers is fenced in turn, at several sizes, and state must survive a few calls."""
    sizes = [{}] if given else trial_sizes(entry)
    rounds = sizes * (2 if entry.state_bytes and len(sizes) == 1 else 1)
    return [(each, {"fence": fence}) for each in rounds for fence in ("end", "start")]


def verdict(calls: int, given: bool, others: str, worst: float) -> str:
    closeness = f"are within {worst:.1e} of the largest magnitude" if worst else "are exactly equal"
    inputs = "the given inputs" if given else f"{calls} random inputs"
    return f"on {inputs}, the outputs of the emulated library and of {others} {closeness}"


def check_kernels(
    kernels: Kernels, constants: Mapping[str, ArrayLike], binary: Binary, options: Options, given: Arrays | None
) -> str:
    """Says how close the outputs are, or raises CompileError."""
    calls, worst = 0, 0.0
    for entry, kernel in zip(binary.entries, kernels.values(), strict=True):
        reference = program_reference(bind_constants(unscheduled(kernel), constants), entry)
        session = Emulator(options.target, cores=entry.threads).load(binary, entry.name)
        runs = fenced_runs(entry, given is not None)
        runs += [(sizes, {"task_order": range(entry.threads)[::-1]}) for sizes, _ in runs[::2] if entry.threads > 1]
        for seed, (sizes, how) in enumerate(runs):
            options.progress(f"Checking {entry.name}", seed, len(runs))
            answer = call_on_sample(session, reference.bounds, sizes, seed, how, given)
            for port, got, wanted in zip(outputs_of(entry), answer.outputs, reference.run(answer.inputs), strict=True):
                worst = max(worst, compare_output(f"{entry.name}_run's output {port.name!r}", got, wanted, reference))
            calls += 1
    return verdict(calls, given is not None, "the interpreter", worst)


def known_answers(binary: Binary, kernels: Sequence[Any], options: Options) -> dict[str, KnownAnswer]:
    """A model has no `kernels`."""
    device, answers = Emulator(options.target), {}
    for index, entry in enumerate(binary.entries):
        params = unscheduled(kernels[index]).params if kernels else ()
        bounds = {param.name: param.bounds for param in params if param.bounds}
        answers[entry.name] = call_on_sample(
            device.load(binary, entry.name), bounds, trial_sizes(entry)[-1], 0, {"zeroed": True}
        )
    return answers


def call_on_sample(
    session: Session, bounds: Bounds, sizes: Sizes, seed: int, how: Mapping[str, Any], given: Arrays | None = None
) -> KnownAnswer:
    if given is not None:
        return KnownAnswer(given := whole_inputs(session.entry, given), session.run(given, **how))
    for integers in INTEGER_RANGES:
        inputs = sample_ports(session.entry, sizes, bounds, integers, seed)
        try:
            return KnownAnswer(inputs, session.run(inputs, **how))
        except CodeFault as fault:
            if fault.kind != "status":
                raise
    raise UsageError(
        f"{session.entry.name} takes an index outside its buffer on every made-up input, even all zeros. "
        "Give inputs of your own with --input."
    )
