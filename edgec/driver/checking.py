"""Runs a built library in the emulator, beside the interpreter on the programs as their author wrote them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgec.devices.comparison import (
    INTEGER_RANGES,
    Bounds,
    Reference,
    compare_output,
    is_narrow,
    program_reference,
    sample_port,
)
from edgec.devices.device import Session
from edgec.devices.emulator import Emulator
from edgec.devices.faults import CodeFault
from edgec.driver.kernels import Kernels, bind_constants, unscheduled
from edgec.driver.options import Options
from edgec.errors import UsageError
from edgec.graph.evaluate import evaluate, initial_state
from edgec.graph.model import Graph
from edgec.ir.binary import Binary
from edgec.package.programs import KnownAnswer
from edgec.package.signature import inputs_of, outputs_of


def references(
    subject: Graph | Kernels, constants: Mapping[str, ArrayLike], binary: Binary, fp16: bool
) -> list[Reference]:
    if isinstance(subject, Graph):
        return [_graph_reference(subject, fp16)]
    programs = [bind_constants(unscheduled(kernel), constants) for kernel in subject.values()]
    return [program_reference(program, entry) for program, entry in zip(programs, binary.entries, strict=True)]


def _graph_reference(graph: Graph, fp16: bool) -> Reference:
    state = initial_state(graph)
    fp16 = fp16 and any(value.dtype.is_float for node in graph.nodes for value in (*node.inputs, *node.outputs))
    reducing = [node for node in graph.nodes if node.operator.pattern in ("anchor", "opaque")]
    sums_floats = fp16 or any(value.dtype.is_float for node in reducing for value in node.inputs if value.data is None)
    narrows = fp16 or any(is_narrow(value.dtype) for node in graph.nodes for value in node.outputs)
    return Reference(lambda inputs: evaluate(graph, inputs, state), sums_floats, narrows)


def check_binary(binary: Binary, expected: Sequence[Reference], options: Options) -> str:
    """Says how close the outputs are, or raises CompileError."""
    calls, worst = 0, 0.0
    for entry, reference in zip(binary.entries, expected, strict=True):
        session = Emulator(options.target, cores=entry.threads).load(binary, entry.name)
        # Each side of the buffers is fenced in turn. State must survive a few calls, and tasks any order.
        runs: list[dict[str, Any]] = [{"fence": "end"}, {"fence": "start"}] * (2 if entry.state_bytes else 1)
        runs += [{"task_order": range(entry.threads)[::-1]}] * (entry.threads > 1)
        for seed, how in enumerate(runs):
            options.progress(f"Checking {entry.name}", seed, len(runs))
            answer = _answer(session, reference.bounds, seed, how)
            for port, got, wanted in zip(outputs_of(entry), answer.outputs, reference.run(answer.inputs), strict=True):
                worst = max(worst, compare_output(f"{entry.name}_run's output {port.name!r}", got, wanted, reference))
            calls += 1
    closeness = f"are within {worst:.1e} of the largest magnitude" if worst else "are exactly equal"
    return f"on {calls} random inputs, the outputs of the emulated library and of the interpreter {closeness}"


def known_answers(binary: Binary, expected: Sequence[Reference], options: Options) -> dict[str, KnownAnswer]:
    device = Emulator(options.target)
    return {
        entry.name: _answer(device.load(binary, entry.name), reference.bounds, 0, {"zeroed": True})
        for entry, reference in zip(binary.entries, expected, strict=True)
    }


def _answer(session: Session, bounds: Bounds, seed: int, how: Mapping[str, Any]) -> KnownAnswer:
    for integers in INTEGER_RANGES:
        random = np.random.default_rng(seed)
        inputs = [sample_port(port, bounds.get(port.name), integers, random) for port in inputs_of(session.entry)]
        try:
            return KnownAnswer(inputs, session.run(inputs, **how))
        except CodeFault as fault:
            if fault.kind != "status":
                raise
    raise UsageError(
        f"{session.entry.name} takes an index outside its buffer on every made-up input, even all zeros. "
        "Run it on inputs of your own instead, with `edgec run`."
    )
