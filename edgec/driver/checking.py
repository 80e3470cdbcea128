"""Runs a built library in the emulator, beside the interpreter on the programs as their author wrote them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgec.devices.device import Session
from edgec.devices.emulator import Emulator
from edgec.devices.faults import CodeFault
from edgec.devices.invocation import DIRT
from edgec.driver.kernels import Kernels, bind_constants, unscheduled
from edgec.driver.options import Options
from edgec.errors import CompileError, UsageError
from edgec.graph.evaluate import evaluate, initial_state
from edgec.graph.model import Graph
from edgec.ir.binary import Binary, Entry, Port
from edgec.ir.dtypes import is_float, limits, size_of
from edgec.ir.interpreter import interpret
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import blocks, buffers_written
from edgec.package.programs import KnownAnswer
from edgec.package.signature import inputs_of, outputs_of

Arrays = Sequence[NDArray[Any]]
Bounds = Mapping[str, tuple[int, int]]

# Shares of an output's largest magnitude. Float sums may be reordered, and a later rounding magnifies that.
_FLOAT_TOLERANCE = 1e-3
_ROUNDED_TOLERANCE = 3e-2
# Integers may be indices. Inputs come from the first of these ranges that keeps every index inside its buffer.
_INTEGER_RANGES = ((-256, 255), (0, 15), (0, 1), (0, 0))


@dataclass(frozen=True)
class Reference:
    """What an entry should compute. `run` keeps a model's state from one call to the next."""

    run: Callable[[Arrays], Arrays]
    sums_floats: bool
    narrows: bool  # whether some result is rounded to 16 bits or fewer
    bounds: Bounds = field(default_factory=dict)


def references(
    subject: Graph | Kernels, constants: Mapping[str, ArrayLike], binary: Binary, fp16: bool
) -> list[Reference]:
    if isinstance(subject, Graph):
        return [_graph_reference(subject, fp16)]
    programs = [bind_constants(unscheduled(kernel), constants) for kernel in subject.values()]
    return [_program_reference(program, entry) for program, entry in zip(programs, binary.entries, strict=True)]


def _graph_reference(graph: Graph, fp16: bool) -> Reference:
    state = initial_state(graph)
    reducing = [node for node in graph.nodes if node.operator.pattern in ("anchor", "opaque")]
    sums_floats = fp16 or any(is_float(value.dtype) for node in reducing for value in node.inputs if value.data is None)
    narrows = fp16 or any(_is_narrow(value.dtype) for node in graph.nodes for value in node.outputs)
    return Reference(lambda inputs: evaluate(graph, inputs, state), sums_floats, narrows)


def _program_reference(program: PrimFunc, entry: Entry) -> Reference:
    def run(inputs: Arrays) -> Arrays:
        arrays = {port.name: _dirty(port) for port in outputs_of(entry)}
        arrays.update(zip((port.name for port in inputs_of(entry)), inputs, strict=True))
        written = interpret(program, arrays)
        return [written[port.name] for port in outputs_of(entry)]

    sums = [block for block in blocks(program.body) if any(it.kind == "reduce" for it in block.iterators)]
    return Reference(
        run,
        sums_floats=any(is_float(buffer.dtype) for block in sums for buffer in buffers_written(block)),
        narrows=any(_is_narrow(buffer.dtype) for buffer in buffers_written(program.body)),
        bounds={param.name: param.bounds for param in program.params if param.bounds},
    )


def _is_narrow(dtype: str) -> bool:
    return dtype != "bool" and size_of(dtype) <= 2


def _dirty(port: Port) -> NDArray[Any]:
    """What the emulator leaves in the elements of an output that a kernel does not write."""
    return np.full(port.nbytes, DIRT, np.uint8).view(port.dtype).reshape(port.shape)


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
                worst = max(worst, _compare(f"{entry.name}_run's output {port.name!r}", got, wanted, reference))
            calls += 1
    closeness = f"are within {worst:.1e} of the largest magnitude" if worst else "are exactly equal"
    return f"on {calls} random inputs, the outputs of the emulated library and of the interpreter {closeness}"


def known_answers(binary: Binary, expected: Sequence[Reference], options: Options) -> dict[str, KnownAnswer]:
    return {
        entry.name: _answer(Emulator(options.target).load(binary, entry.name), reference.bounds, 0, {})
        for entry, reference in zip(binary.entries, expected, strict=True)
    }


def _answer(session: Session, bounds: Bounds, seed: int, how: Mapping[str, Any]) -> KnownAnswer:
    for integers in _INTEGER_RANGES:
        random = np.random.default_rng(seed)
        inputs = [_sample(port, bounds.get(port.name), integers, random) for port in inputs_of(session.entry)]
        try:
            return KnownAnswer(inputs, session.run(inputs, **how))
        except CodeFault as fault:
            if fault.kind != "status":
                raise
    raise UsageError(
        f"{session.entry.name} takes an index outside its buffer on every made-up input, even all zeros. "
        "Run it on inputs of your own instead, with `edgec run`."
    )


def _sample(
    port: Port, bounds: tuple[int, int] | None, integers: tuple[int, int], random: np.random.Generator
) -> NDArray[Any]:
    if is_float(port.dtype):
        return np.asarray(random.uniform(-1, 1, port.shape)).astype(port.dtype)
    least, greatest = bounds or limits(port.dtype)
    low, high = (min(max(end, least), greatest) for end in integers)
    return np.asarray(random.integers(low, high, port.shape, endpoint=True)).astype(port.dtype)


def _compare(what: str, got: NDArray[Any], wanted: NDArray[Any], reference: Reference) -> float:
    """The largest difference, as a share of the largest magnitude."""
    wrong = (got != wanted) & ~((got != got) & (wanted != wanted))
    if not wrong.any():
        return 0
    with np.errstate(all="ignore"):
        difference = float(np.abs(got[wrong].astype(float) - wanted[wrong].astype(float)).max())
    magnitude = float(np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0))
    if is_float(wanted.dtype.name):
        share = _ROUNDED_TOLERANCE if reference.sums_floats and reference.narrows else _FLOAT_TOLERANCE
        allowed = share * magnitude + 1e-6
    else:
        allowed = max(1, _ROUNDED_TOLERANCE * magnitude) if reference.sums_floats else 0
    if not difference <= allowed:
        first = tuple(int(index) for index in np.argwhere(wrong)[0])
        raise CompileError(
            f"the check failed: {what} differs from the interpreter's in {wrong.sum()} of {wanted.size} elements, by "
            f"up to {difference:g}. At {list(first)} it is {got[first]} and should be {wanted[first]}. "
            "Unless an intrinsic of your own is at fault, this is a bug in edgec."
        )
    return difference / max(magnitude, difference)
