"""Makes up inputs for an entry, and judges what a device gives for them against the interpreter."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.devices.arguments import Sizes, read_ports, sizes_in, whole_inputs
from edgec.devices.invocation import DIRT
from edgec.errors import CompileError
from edgec.ir.binary import Entry, Port
from edgec.ir.dtypes import BOOL, DTYPES, DType
from edgec.ir.interpreter import interpret
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import blocks, buffers_written

Arrays = Sequence[NDArray[Any]]
Bounds = Mapping[str, tuple[int, int]]

# Shares of an output's largest magnitude. Float sums may be reordered, and a later rounding magnifies that.
_FLOAT_TOLERANCE = 1e-3
_ROUNDED_TOLERANCE = 3e-2
# Integers may be indices. Inputs come from the first of these ranges that keeps every index inside its buffer.
INTEGER_RANGES = ((-256, 255), (0, 15), (0, 1), (0, 0))


@dataclass(frozen=True)
class Reference:
    """What an entry should compute. `run` keeps a model's state from one call to the next."""

    run: Callable[[Arrays], Arrays]
    sums_floats: bool
    narrows: bool  # whether some result is rounded to 16 bits or fewer
    bounds: Bounds = field(default_factory=dict)


def program_reference(program: PrimFunc, entry: Entry) -> Reference:
    outputs = [port for port in entry.ports if port.access != "read"]

    def run(inputs: Arrays) -> Arrays:
        inputs = whole_inputs(entry, inputs)
        arrays = {port.name: _dirty(port.at(sizes_in(entry, inputs))) for port in outputs}
        arrays.update(zip((port.name for port in entry.ports if port.access != "write"), inputs, strict=True))
        written = interpret(program, arrays)
        return [written[port.name] for port in outputs]

    sums = [block for block in blocks(program.body) if any(it.kind == "reduce" for it in block.iterators)]
    return Reference(
        run,
        sums_floats=any(buffer.dtype.is_float for block in sums for buffer in buffers_written(block)),
        narrows=any(is_narrow(buffer.dtype) for buffer in buffers_written(program.body)),
        bounds={param.name: param.bounds for param in program.params if param.bounds},
    )


def is_narrow(dtype: DType) -> bool:
    return dtype != BOOL and dtype.nbytes() <= 2


def _dirty(port: Port) -> NDArray[Any]:
    """What the emulator leaves in the elements of an output that a kernel does not write."""
    return np.full(port.dtype.nbytes(math.prod(port.shape)), DIRT, np.uint8).view(port.dtype).reshape(port.shape)


def sample_ports(
    entry: Entry, sizes: Sizes, bounds: Bounds, integers: tuple[int, int], seed: int
) -> list[NDArray[Any]]:
    """A whole list of inputs."""
    random = np.random.default_rng(seed)
    return [
        np.array(sizes[port.size], port.dtype)
        if port.size
        else sample_port(port, bounds.get(port.name), integers, random)
        for port in read_ports(entry.at(sizes))
    ]


def sample_port(
    port: Port, bounds: tuple[int, int] | None, integers: tuple[int, int], random: np.random.Generator
) -> NDArray[Any]:
    if port.dtype.is_float:
        return np.asarray(random.uniform(-1, 1, port.shape)).astype(port.dtype)
    least, greatest = bounds or port.dtype.limits
    low, high = (min(max(end, least), greatest) for end in integers)
    return np.asarray(random.integers(low, high, port.shape, endpoint=True)).astype(port.dtype)


def compare_output(
    what: str,
    got: NDArray[Any],
    wanted: NDArray[Any],
    reference: Reference,
    slack: float = 0,
    *,
    other: str = "the interpreter",
    blame: str = "Unless an intrinsic of your own is at fault, this is a bug in edgec.",
) -> float:
    """The largest difference, as a share of the largest magnitude. One of up to `slack` always passes."""
    wrong = (got != wanted) & ~((got != got) & (wanted != wanted))
    if not wrong.any():
        return 0
    with np.errstate(all="ignore"):
        difference = float(np.abs(got[wrong].astype(float) - wanted[wrong].astype(float)).max())
    magnitude = float(np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0))
    if DTYPES[wanted.dtype.name].is_float:
        share = _ROUNDED_TOLERANCE if reference.sums_floats and reference.narrows else _FLOAT_TOLERANCE
        allowed = share * magnitude + 1e-6
    else:
        allowed = max(1, _ROUNDED_TOLERANCE * magnitude) if reference.sums_floats else 0
    if not difference <= max(allowed, slack):
        first = tuple(int(index) for index in np.argwhere(wrong)[0])
        raise CompileError(
            f"the check failed: {what} differs from {other} in {wrong.sum()} of {wanted.size} elements, by "
            f"up to {difference:g}. At {list(first)} it is {got[first]} and should be {wanted[first]}. {blame}".rstrip()
        )
    return difference / max(magnitude, difference)
