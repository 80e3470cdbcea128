"""Splits a graph into the calls that an entry makes, and the distinct programs that they run."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.analysis.validate import validate
from edgec.errors import ModelError, ProgramError
from edgec.graph.custom import Custom
from edgec.graph.model import Graph, Node, State
from edgec.graph.program import define_program
from edgec.ir.calls import Address
from edgec.ir.dtypes import INT8, UINT8, DType
from edgec.ir.stmt import PrimFunc
from edgec.ir.structure import structural_key
from edgec.ops.movement import Concat, Reshape
from edgec.ops.operator import Value
from edgec.ops.scatter import SpreadRows
from edgec.plan.flattening import merge_axes
from edgec.plan.fusion import Group, fuse
from edgec.plan.ordering import execution_order
from edgec.plan.storage import Place, Storage, concatenated_parts, view_offset
from edgec.plan.workspace import aligned
from edgec.target import Target


@dataclass(frozen=True)
class Workload:
    """A program that `count` layers run. The name, the operators and the constants are those of the first."""

    key: str
    program: PrimFunc = field(repr=False)
    name: str
    operators: tuple[str, ...]
    macs: int  # of one call
    operand_dtype: DType
    count: int = 1


@dataclass(frozen=True)
class Step:
    """One call. `arguments` are for the parameters that are not constant: those read, then `written` more."""

    workload: int
    name: str
    operators: tuple[str, ...]
    arguments: tuple[Place, ...]
    written: int
    constants: dict[str, NDArray[Any]] = field(repr=False)  # by the names in the workload's program
    results: tuple[Value, ...] = ()  # the graph's values at the places that are written


@dataclass(frozen=True)
class Partition:
    graph: Graph
    workloads: tuple[Workload, ...]
    steps: tuple[Step, ...]
    initial_state: bytes = field(repr=False)


def partition(graph: Graph, target: Target) -> Partition:
    return _Partitioner(graph).run(execution_order(fuse(graph, target), graph.results))


class _Partitioner:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.places: dict[Value, Place] = {}
        self.workloads: list[Workload] = []
        self.workload_of_key: dict[str, int] = {}
        self.steps: list[Step] = []

    def run(self, groups: Sequence[Group]) -> Partition:
        graph, initial_state = self.graph, bytearray()
        for port, value in enumerate(graph.inputs):
            self._allocate(value, Address("port", port=port))
        for state in graph.states:
            self._allocate(state.before, Address("state", len(initial_state)))
            initial = np.asarray(state.initial, state.before.dtype).tobytes()
            initial_state += initial.ljust(aligned(len(initial)), b"\0")
        for group in groups:
            self._add_group(group)
        for port, value in enumerate(graph.outputs, start=len(graph.inputs)):
            self._put(value, Place(Storage(value.name, value.nbytes, Address("port", port=port))))
        self._update_states()
        steps = [replace(step, arguments=tuple(place.resolved() for place in step.arguments)) for step in self.steps]
        return Partition(graph, tuple(self.workloads), tuple(steps), bytes(initial_state))

    def _allocate(self, value: Value, home: Address | None = None) -> Place:
        self.places[value] = Place(Storage(value.name, value.nbytes, home))
        return self.places[value]

    def _add_group(self, group: Group) -> None:
        root = group.nodes[-1]
        offset, parts = view_offset(root), concatenated_parts(root)
        if offset is not None and root.inputs[0].data is None:
            self.places[root.outputs[0]] = self.places[root.inputs[0]].plus(offset)
            return
        places = [self._allocate(value) for value in group.outputs]
        if parts is not None:
            assert isinstance(root.operator, Concat)
            rows = math.prod(root.outputs[0].shape[: root.operator.axis])
            for value, offset in parts:
                self._put(value, places[0].plus(offset), rows, root.outputs[0].nbytes // rows)
        elif any(value.size for value in group.outputs):
            self.steps.append(self._step(group.nodes, self.places))

    def _put(self, value: Value, destination: Place, rows: int = 1, pitch: int = 0) -> None:
        """Has the value's producer write it at the destination, or failing that copies it there."""
        if value.data is None and rows == 1 and (storage := self.places[value].movable(value.nbytes)):
            storage.inside = destination
        elif value.size:
            self.steps.append(self._copy(value, destination, rows, pitch))

    def _copy(self, value: Value, destination: Place, rows: int = 1, pitch: int = 0) -> Step:
        data = None if value.data is None else np.frombuffer(value.data.tobytes(), np.uint8)
        source = Value(value.name, (value.nbytes,), UINT8, data=data)
        operator = Reshape() if rows == 1 else SpreadRows(rows, pitch)
        result = replace(operator.infer(source)[0], name=value.name)
        places = {result: destination} if data is not None else {result: destination, source: self.places[value]}
        return self._step([Node(operator, (source,), (result,), "copy")], places)

    def _update_states(self) -> None:
        """Writes each new state in place if the old one is no longer read by then, and otherwise copies it."""
        updates = [(self._set_aside(s.after), self.places[s.before]) for s in self.graph.states if self._changes(s)]
        first_use: dict[Storage, int] = {}
        last_use: dict[Storage, int] = {}
        last_write: dict[Storage, int] = {}
        for index, step in enumerate(self.steps):
            storages = [place.resolved().storage for place in step.arguments]
            for storage in storages:
                first_use.setdefault(storage, index)
                last_use[storage] = index
            last_write.update(dict.fromkeys(storages[-step.written :], index))
        sources = [self.places[value].resolved().storage if value.data is None else None for value, _ in updates]
        copies: defaultdict[int, list[Step]] = defaultdict(list)  # by the step that they follow
        for (value, destination), source in zip(updates, sources, strict=True):
            last_read = last_use.get(destination.storage, -1)
            if source and self.places[value].movable(value.nbytes) and first_use[source] > last_read:
                source.inside = destination
            else:
                ready = last_write.get(source, -1) if source else -1
                copies[max(last_read, ready)].append(self._copy(value, destination))
        self.steps = copies[-1] + [each for index, step in enumerate(self.steps) for each in (step, *copies[index])]

    def _changes(self, state: State) -> bool:
        after = state.after
        return after.size > 0 and (after.data is not None or self.places[after].resolved() != self.places[state.before])

    def _set_aside(self, value: Value) -> Value:
        """The value, or a copy if it is part of an old state, which another update may overwrite first."""
        home = self.places[value].resolved().storage.home if value.data is None else None
        if home is None or home.base != "state":
            return value
        aside = replace(value)
        self.steps.append(self._copy(value, self._allocate(aside)))
        return aside

    def _step(self, nodes: Sequence[Node], places: dict[Value, Place]) -> Step:
        merged, originals = merge_axes(nodes)
        outputs = [value for value in merged[-1].outputs if value.size]
        program, values = _checked_program(merged, outputs)
        labels = [node.label for node in nodes if not node.is_relabelling or node is nodes[-1]]
        name, operators = outputs[0].name, tuple(dict.fromkeys(labels))  # one operator of a file may be several nodes
        key = structural_key(program)
        index = self.workload_of_key.setdefault(key, len(self.workloads))
        if index == len(self.workloads):
            macs = sum(node.operator.macs(node.inputs, node.outputs) for node in nodes)
            self.workloads.append(Workload(key, program, name, operators, macs, _operand_dtype(nodes), count=0))
        workload = self.workloads[index] = replace(self.workloads[index], count=self.workloads[index].count + 1)
        constants = {
            shared.name: program.constants[own.name]
            for shared, own in zip(workload.program.params, program.params, strict=True)
            if own.scope == "constant"
        }
        arguments = tuple(places[originals.get(value, value)] for value in values)
        results = tuple(originals.get(value, value) for value in outputs)
        return Step(index, name, operators, arguments, len(outputs), constants, results)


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
    busiest = max(nodes, key=lambda node: node.operator.macs(node.inputs, node.outputs))
    dtype = (busiest.inputs or busiest.outputs)[0].dtype
    return INT8 if dtype.nbytes() == 1 else dtype
