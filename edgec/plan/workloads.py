"""The calls that an entry makes, and the distinct programs that they run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.analysis.validate import validate
from edgec.errors import ModelError, ProgramError
from edgec.graph.custom import Custom
from edgec.graph.model import Node
from edgec.graph.program import define_program
from edgec.ir.dtypes import INT8, UINT8, DType
from edgec.ir.sizes import Size, SizeVariable, ceil_div, largest
from edgec.ir.specializing import sizes_of
from edgec.ir.stmt import PrimFunc
from edgec.ir.structure import structural_key
from edgec.ir.visit import map_buffers
from edgec.ops.movement import Reshape
from edgec.ops.operator import Value
from edgec.ops.scatter import SpreadRows
from edgec.plan.flattening import merge_axes
from edgec.plan.storage import Place


@dataclass(frozen=True)
class Workload:
    """A program that `count` layers run. The name, the operators and the constants are those of the first."""

    key: str
    program: PrimFunc = field(repr=False)
    name: str
    operators: tuple[str, ...]
    operand_dtype: DType
    count: int = 1


@dataclass(frozen=True, eq=False)
class Step:
    """One call. `arguments` are for the parameters that are not constant: those read, then `written` more."""

    workload: int
    name: str
    operators: tuple[str, ...]
    arguments: tuple[Place, ...]
    written: int
    constants: dict[str, NDArray[Any]] = field(repr=False)  # by the names in the workload's program
    results: tuple[Value, ...] = ()  # the graph's values at the places that are written, if all are dense
    sizes: Mapping[SizeVariable, Size] = field(default_factory=dict)  # by those of the workload's program
    macs: int = 0


class Workloads:
    """Makes steps, and gathers their programs."""

    def __init__(self) -> None:
        self.workloads: list[Workload] = []
        self.workload_of_key: dict[str, int] = {}

    def copy(self, value: Value, source: Place | None, destination: Place, rows: int = 1, pitch: int = 0) -> Step:
        """With `rows`, each goes `pitch` bytes after the last. A constant has no `source`."""
        if not (destination.strides or (source and source.strides)):
            data = None if value.data is None else np.frombuffer(value.data.tobytes(), np.uint8)
            value = Value(value.name, (value.nbytes,), UINT8, data=data)
        operator = Reshape() if rows == 1 else SpreadRows(rows, pitch)
        result = replace(operator.infer(value)[0], name=value.name)
        return self.step(
            [Node(operator, (value,), (result,), "copy")], {result: destination, value: source or destination}
        )

    def step(self, nodes: Sequence[Node], places: Mapping[Value, Place]) -> Step:
        strided = {
            x: places[x]
            for node in nodes
            for x in (*node.inputs, *node.outputs)
            if x.data is None and x in places and places[x].strides
        }
        merged, originals = (list(nodes), {}) if strided else merge_axes(nodes)
        outputs = [value for value in merged[-1].outputs if value.size]
        program, values = _checked_program(merged, outputs)
        program = _with_layouts(program, [strided.get(value) for value in values], len(values) - len(outputs))
        labels = [node.label for node in nodes if not node.is_relabelling or node is nodes[-1]]
        name, operators = outputs[0].name, tuple(dict.fromkeys(labels))  # one operator of a file may be several nodes
        key = structural_key(program)
        index = self.workload_of_key.setdefault(key, len(self.workloads))
        macs = sum(node.operator.macs(node.inputs, node.outputs) for node in nodes)
        if index == len(self.workloads):
            self.workloads.append(Workload(key, program, name, operators, _operand_dtype(nodes), count=0))
        workload = self.workloads[index] = replace(self.workloads[index], count=self.workloads[index].count + 1)
        constants = {
            shared.name: program.constants[own.name]
            for shared, own in zip(workload.program.params, program.params, strict=True)
            if own.scope == "constant"
        }
        arguments = tuple(places[originals.get(value, value)] for value in values)
        results = tuple(originals.get(value, value) for value in outputs)
        sizes = dict(zip(sizes_of(workload.program), sizes_of(program), strict=True))
        return Step(index, name, operators, arguments, len(outputs), constants, () if strided else results, sizes, macs)


def _with_layouts(program: PrimFunc, places: Sequence[Place | None], inputs: int) -> PrimFunc:
    """An input's rows are declared as long as they may be read, which spares a last tile its guards."""
    strided = {}
    for number, (param, place) in enumerate(zip(program.params, places, strict=False)):
        if place and place.strides:
            grain = place.grain if number < inputs else 1
            axes = zip(param.shape, place.strides, strict=True)
            shape = tuple(ceil_div(size, grain) * grain if stride == 1 else size for size, stride in axes)
            strided[param] = replace(param, shape=shape, layout=place.strides)
    if not strided:
        return program
    return replace(
        program, params=tuple(strided.get(p, p) for p in program.params), body=map_buffers(program.body, strided)
    )


def _checked_program(nodes: Sequence[Node], outputs: Sequence[Value]) -> tuple[PrimFunc, tuple[Value, ...]]:
    """A user's operator gets the checks that a user's kernel does. It is always alone in its group."""
    if not isinstance(nodes[0].operator, Custom):
        return define_program(nodes, outputs)
    try:
        program, values = define_program(nodes, outputs)
        validate(program)
    except ProgramError as error:
        raise ModelError(f"the definition of {nodes[0].label} is not valid: {error}") from None
    return program, values


def _operand_dtype(nodes: Sequence[Node]) -> DType:
    """The type that the multiplies count against."""
    busiest = max(nodes, key=lambda node: largest(node.operator.macs(node.inputs, node.outputs)))
    dtype = (busiest.inputs or busiest.outputs)[0].dtype
    return INT8 if dtype.nbytes() == 1 else dtype
