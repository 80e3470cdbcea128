"""Splits a graph into calls under branches and loops, and gives each of its values a place."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgec.errors import ModelError
from edgec.graph.control import Branch, Repeat, chosen_sizes
from edgec.graph.model import Graph, Node, State
from edgec.ir.binary import STATUS_SIZE_OUT_OF_RANGE, STATUS_STATE_FULL
from edgec.ir.calls import Address, Check, Choice, Flow, Remember, Repetition, walk_flow
from edgec.ir.sizes import SizeVariable, dense_strides, least, variables
from edgec.ops.movement import Concat
from edgec.ops.operator import Value
from edgec.plan.fusion import Group
from edgec.plan.ordering import execution_order
from edgec.plan.pipelines import kernel_groups
from edgec.plan.state import StateLayout, growing_axis, lay_out_state
from edgec.plan.storage import Place, Storage, concatenated_parts, strided_view, view_offset
from edgec.plan.workloads import Step, Workload, Workloads
from edgec.target import Target


@dataclass(frozen=True)
class Partition:
    """Its flow holds steps, and its conditions are places."""

    graph: Graph
    workloads: tuple[Workload, ...]  # of all the model's entries
    flow: Flow
    state: StateLayout

    @property
    def steps(self) -> list[Step]:
        return [step for step in walk_flow(self.flow) if isinstance(step, Step)]


def partition(graph: Graph, target: Target) -> Partition:
    return partition_entries(graph, target)[0]


def partition_entries(model: Graph, target: Target) -> list[Partition]:
    """For the model itself, and then for each of its other entries."""
    graphs, workloads, flows = [model, *model.entries.values()], Workloads(), []
    state = lay_out_state(graphs)
    for graph in graphs:
        for value in graph.outputs:
            if unknown := [size for size in variables(*value.shape) if size not in graph.sizes]:
                raise ModelError(
                    f"the shape of output {value.name!r}, {list(value.shape)}, holds {unknown[0]}, which depends on a "
                    "branch or on the state, so a caller cannot know it. Leave it out with --keep, or use --value."
                )
        tensors = enumerate((*graph.inputs, *graph.outputs))  # the sizes come before the lengths
        values = [(port + len(graph.sizes) * (value.name in graph.measured), value) for port, value in tensors]
        ports = [Place(Storage(value.name, value.nbytes, Address("port", port=port))) for port, value in values]
        scope = _Scope(graph, ports, workloads, target, state.counters, {*graph.sizes, *state.counters})
        scope.places.update(zip((each.before for each in graph.states), state.places, strict=True))
        flows.append(
            scope.run(
                zip(graph.outputs, ports[len(graph.inputs) :], strict=True),
                list(zip(graph.states, state.places, strict=True)),
            )
        )
    return [
        Partition(graph, tuple(workloads.workloads), flow, state) for graph, flow in zip(graphs, flows, strict=True)
    ]


def places_in(step: Any) -> list[Place]:
    """All that a step of a flow may touch, each in the storage that it finally lies in."""
    found = (
        each.arguments if isinstance(each, Step) else [getattr(each, "condition", None)] for each in walk_flow([step])
    )
    return [place.resolved() for places in found for place in places if isinstance(place, Place)]


class _Scope:
    """One graph: an entry, a side of a branch or a loop's body."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Place],
        workloads: Workloads,
        target: Target,
        counters: Sequence[SizeVariable],
        sizes: set[SizeVariable],
    ) -> None:
        self.graph, self.workloads, self.target, self.counters, self.sizes = graph, workloads, target, counters, sizes
        self.places = dict(zip(graph.inputs, inputs, strict=False))
        self.own: set[Storage] = set()  # only these may move
        self.states: dict[State, Place] = {}  # those that are still to be updated
        self.flow: list[Any] = []

    def run(self, outputs: Iterable[tuple[Value, Place]], states: Iterable[tuple[State, Place]]) -> Flow:
        """The flow that puts the outputs in their places, and updates the states."""
        results = list(outputs)
        self.states = {state: place for state, place in states if state.after.size}
        self.graph = graph = replace(
            self.graph, outputs=tuple(value for value, _ in results), states=tuple(self.states)
        )
        room = [counter.largest - length for counter, length, _ in self._lengths()]
        pending = [(size, STATUS_STATE_FULL) for size in room] + [
            (x, STATUS_SIZE_OUT_OF_RANGE) for x in graph.requirements
        ]
        for group in execution_order(kernel_groups(graph, self.target), graph.results):
            pending = self._check(pending)
            self._add_group(group)
        self._check(pending)
        for value, place in results:
            self._put(value, place)
        self._update(
            [(state.after, place) for state, place in self.states.items() if self._changes(state.after, place)]
        )
        for counter, length, size in dict.fromkeys(self._lengths()):
            self.flow.append(
                Remember(counter, length) if least(size) else Choice(size, [Remember(counter, length)], [])
            )
        return self.flow

    def _lengths(self) -> list[tuple[SizeVariable, Any, Any]]:
        """Each counter, its next value, and the number of elements that a state then has."""
        axes: Any = ((state, growing_axis(state, self.counters)) for state in self.states)
        return [
            (each.before.shape[axis], each.after.shape[axis], each.after.size)
            for each, axis in axes
            if axis is not None
        ]

    def _check(self, pending: list[tuple[Any, int]]) -> list[tuple[Any, int]]:
        """Checks the sizes that are known by now, and returns the rest."""
        due = [each for each in pending if self.sizes.issuperset(variables(each[0]))]
        for status in (STATUS_STATE_FULL, STATUS_SIZE_OUT_OF_RANGE):
            if sizes := tuple(dict.fromkeys(size for size, own in due if own == status and least(size) < 0)):
                self.flow.append(Check(sizes, status))
        return [each for each in pending if each not in due]

    def _allocate(self, value: Value) -> Place:
        self.places[value] = Place(Storage(value.name, value.nbytes))
        self.own.add(self.places[value].storage)
        return self.places[value]

    def _place(self, value: Value) -> Place:
        """A constant is given one."""
        if value.data is not None:
            self._put(value, place := self._allocate(replace(value, data=None)))
            return place
        return self.places[value]

    def _inner(self, graph: Graph, inputs: Sequence[Place], *sizes: SizeVariable) -> _Scope:
        return _Scope(graph, inputs, self.workloads, self.target, self.counters, {*self.sizes, *sizes})

    def _add_group(self, group: Group) -> None:
        root = group.nodes[-1]
        source = self.places.get(root.inputs[0]) if root.inputs and len(group.nodes) == 1 else None
        if isinstance(root.operator, Branch):
            self._branch(root, root.operator)
        elif isinstance(root.operator, Repeat):
            self._repeat(root, root.operator)
        elif source and source.strides and (view := strided_view(root, source)):
            self.places[root.outputs[0]] = view
        elif source and not source.strides and (offset := view_offset(root)) is not None:
            self.places[root.outputs[0]] = source.plus(offset)
        elif isinstance(root.operator, Concat) and source and self._appends(root, root.operator.axis):
            self.places[root.outputs[0]] = source
            self._put_parts(root, root.operator.axis, source, first=1)
        elif isinstance(root.operator, Concat) and (parts := concatenated_parts(root)) is not None:
            (y,), place = root.outputs, self._allocate(root.outputs[0])
            if any(value.data is None and self.places[value].strides for value in root.inputs):
                return self._put_parts(root, root.operator.axis, place)
            rows = math.prod(y.shape[: root.operator.axis])
            for value, offset in parts:
                self._put(value, place.plus(offset), rows, y.nbytes // rows)
        else:
            for value in group.outputs:
                self._allocate(value)
            if any(value.size for value in group.outputs):
                self.flow.append(self.workloads.step(group.nodes, self.places))

    def _appends(self, node: Node, axis: int) -> bool:
        """Whether a concatenation makes a growing state out of its own past."""
        return any(
            state.after is node.outputs[0]
            and growing_axis(state, self.counters) == axis
            and (self.places[node.inputs[0]], node.inputs[0].shape) == (place, state.before.shape)
            for state, place in self.states.items()
        )

    def _put_parts(self, node: Node, axis: int, whole: Place, first: int = 0) -> None:
        (y,), start = node.outputs, 0
        strides: Any = whole.strides or dense_strides(y.shape)
        for number, part in enumerate(node.inputs):
            if number >= first:
                self._put(part, replace(whole, strides=strides).plus(start * strides[axis] * y.dtype.nbytes()))
            start += part.shape[axis]

    def _movable(self, value: Value, destination: Place) -> Storage | None:
        if value.data is not None or destination.strides or self.places[value].strides:
            return None
        storage = self.places[value].movable(value.nbytes)
        return storage if storage in self.own else None

    def _put(self, value: Value, destination: Place, rows: int = 1, pitch: int = 0) -> None:
        """Has the value's producer write it at the destination, or failing that copies it there."""
        if rows == 1 and (storage := self._movable(value, destination)):
            storage.inside = destination
        elif value.size:
            self.flow.append(self.workloads.copy(value, self.places.get(value), destination, rows, pitch))

    def _branch(self, node: Node, branch: Branch) -> None:
        """A state that only the branch reads and gives is updated inside it, where it may grow in place."""
        readers = self.graph.readers()
        inside = {
            state.after: (state, self.states.pop(state))
            for state in list(self.states)
            if state.after in node.outputs
            and readers[state.after] == [None]
            and self.graph.results.count(state.after) == 1
            and set(readers[state.before]) <= {node}
        }
        condition, *inputs = map(self._place, node.inputs)
        places, sides = [None if y in inside else self._allocate(y) for y in node.outputs], []
        for graph in branch.graphs:
            triples = list(zip(node.outputs, graph.outputs, places, strict=True))
            states = [(replace(inside[y][0], after=own), inside[y][1]) for y, own, _ in triples if y in inside]
            sides.append(self._inner(graph, inputs).run([(own, place) for _, own, place in triples if place], states))
        self.flow.append(Choice(condition, sides[0], sides[1], chosen_sizes(node)))
        self.sizes.update(chosen_sizes(node))

    def _repeat(self, node: Node, loop: Repeat) -> None:
        (body,), first = loop.graphs, node.inputs[: 1 + loop.carried]
        is_counted = all(x.data is not None and x.data.all() for x in (first[0], body.outputs[0]))
        carried = [self._allocate(value) for value in (replace(first[0], data=None), *node.outputs[: loop.carried])]
        changing = list(zip(first, body.outputs, carried, strict=False))[is_counted:]
        self.flow += [self.workloads.copy(x, self.places.get(x), place) for x, _, place in changing if x.size]
        stacks = zip(body.outputs[len(first) :], node.outputs[loop.carried :], strict=True)
        trip: Any = loop.trip
        rows = [(row, self._allocate(stack).plus(trip * row.nbytes)) for row, stack in stacks]
        inputs = [*carried[1:], *map(self._place, node.inputs[len(first) :])]
        states = [(State(x, after, np.zeros(0)), place) for x, after, place in changing]
        flow = self._inner(body, inputs, loop.trip).run(rows, states)
        self.flow.append(Repetition(None if is_counted else carried[0], flow, loop.trip, loop.count))

    def _changes(self, value: Value, place: Place) -> bool:
        return value.data is not None or self.places[value].resolved() != place.resolved()

    def _update(self, updates: list[tuple[Value, Place]]) -> None:
        """Writes each new value in place if the old one is no longer read by then, and otherwise copies it."""
        overwritten = {place.resolved().storage for _, place in updates}
        updates = [(self._set_aside(value, overwritten), place) for value, place in updates]
        first_use: dict[Storage, int] = {}
        last_use: dict[Storage, int] = {}
        last_write: dict[Storage, int] = {}
        for index, step in enumerate(self.flow):
            storages = [place.storage for place in places_in(step)]
            for storage in storages:
                first_use.setdefault(storage, index)
                last_use[storage] = index
            last_write.update(dict.fromkeys(storages[-getattr(step, "written", 0) :], index))
        checked = max((index for index, step in enumerate(self.flow) if isinstance(step, Check)), default=-1)
        sources = [self.places[value].resolved().storage if value.data is None else None for value, _ in updates]
        copies: defaultdict[int, list[Step]] = defaultdict(list)  # by the step that they follow
        for (value, destination), source in zip(updates, sources, strict=True):
            last_read = max(checked, last_use.get(destination.resolved().storage, -1))
            if source and self._movable(value, destination) and first_use[source] > last_read:
                source.inside = destination
            else:
                ready = last_write.get(source, -1) if source else -1
                copies[max(last_read, ready)].append(self.workloads.copy(value, self.places.get(value), destination))
        self.flow = copies[-1] + [each for index, step in enumerate(self.flow) for each in (step, *copies[index])]

    def _set_aside(self, value: Value, overwritten: set[Storage]) -> Value:
        """The value, or a copy if it is part of an old one, which another update may overwrite first."""
        if value.data is not None or self.places[value].resolved().storage not in overwritten:
            return value
        aside = replace(value)
        self.flow.append(self.workloads.copy(value, self.places[value], self._allocate(aside)))
        return aside
