"""Checks a model's library layer by layer, and then as a whole.

Each layer is held to the interpreter on the very inputs that the library gave it, so no error builds up, and the
first that differs has a name. The outputs are then held to the model as it was read, which covers the graph passes,
and perhaps to the format's own runtime, which covers the importer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgec.devices.arguments import sizes_in, whole_inputs
from edgec.devices.comparison import Arrays, Reference, compare_output, is_narrow
from edgec.devices.device import StateFull
from edgec.devices.emulator import Emulator
from edgec.devices.tapping import TappedEmulator
from edgec.driver.checking import call_on_sample, fenced_runs, verdict
from edgec.driver.options import Options
from edgec.driver.pipeline import Compilation
from edgec.errors import CompileError
from edgec.graph.control import all_nodes
from edgec.graph.evaluate import initial_state, next_state, run_node, sizes_from
from edgec.graph.model import Graph, Node
from edgec.ir.calls import Address
from edgec.ir.dtypes import FLOAT16, FLOAT32
from edgec.ir.sizes import SizeVariable, shape_at, substitute
from edgec.ops.operator import Value
from edgec.runtimes.native import Runtime

Known = dict[Value, NDArray[Any]]
# A difference is no fault if noise of the size of rounding errors, on every float, moves the result about as far.
_NOISE = {FLOAT32: 1e-6, FLOAT16: 1e-3}
_NOISE_MARGIN = 4
_TOO_COARSE = "Half precision is too coarse or too narrow for this model on these inputs: leave fp16 out."


@dataclass
class _Interpreter:
    """One call of a graph, in which any value may be given."""

    graph: Graph
    known: Known
    sizes: dict[SizeVariable, int]

    @classmethod
    def begin(cls, graph: Graph, inputs: Arrays, state: Arrays) -> _Interpreter:
        given = [*graph.inputs, *(each.before for each in graph.states)]
        return cls(graph, dict(zip(given, [*inputs, *state], strict=True)), sizes_from(given, [*inputs, *state]))

    def nodes_for(self, values: Iterable[Value]) -> list[Node]:
        needed, nodes = set(values), []
        for node in reversed(self.graph.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(value for value in node.inputs if value not in self.known)
                nodes.append(node)
        return nodes[::-1]

    def compute(self, values: Sequence[Value], noise: float = 0, widen: bool = False) -> Known:
        """The values, and all that lies between them and what is known. `widen` computes float16 as float32."""
        random, found = np.random.default_rng(0), Known()

        def read(value: Value) -> NDArray[Any]:
            array = found[value] if value in found else self.known[value] if value.data is None else value.data
            array = array.astype(np.float32) if widen and value.dtype == FLOAT16 else array
            if noise and value.dtype.is_float and value.data is None:
                return np.asarray(array * (1 + noise * random.standard_normal(array.shape, np.float32)), array.dtype)
            return array

        for node in self.nodes_for(value for value in values if value not in self.known):
            results = run_node(_widened(node) if widen else node, [read(value) for value in node.inputs], self.sizes)
            found.update(zip(node.outputs, results, strict=True))
        return found | {value: read(value) for value in values}

    def next_state(self, found: Known) -> list[NDArray[Any]]:
        states = self.graph.states
        return next_state(
            self.graph, [self.known[each.before] for each in states], [found[each.after] for each in states]
        )


def _taps(layer: Mapping[Value, Address], sizes: Mapping[SizeVariable, int]) -> dict[Value, tuple[Address, int]]:
    """Where a layer's results lie in one call, and their bytes. A size that a branch sets is not known beforehand."""
    ends = {x: (at, substitute(at.offset, sizes), substitute(x.nbytes, sizes)) for x, at in layer.items()}
    return {
        x: (replace(at, offset=start), n)
        for x, (at, start, n) in ends.items()
        if isinstance(start, int) and isinstance(n, int)
    }


def _widened(node: Node) -> Node:
    @cache
    def wide(value: Value) -> Value:
        data = None if value.data is None or value.dtype != FLOAT16 else value.data.astype(np.float32)
        return replace(value, dtype=FLOAT32, data=data) if value.dtype == FLOAT16 else value

    return replace(node, inputs=tuple(map(wide, node.inputs)), outputs=tuple(map(wide, node.outputs)))


def _strictness(nodes: Sequence[Node], rounds_freely: bool = False) -> Reference:
    """`rounds_freely` allows for another way of rounding even where no floats are summed."""
    summed = (value for node in nodes if node.operator.pattern in ("anchor", "opaque") for value in node.inputs)
    sums_floats = any(value.dtype.is_float and value.data is None for value in summed)
    narrows = any(is_narrow(value.dtype) for node in nodes for value in (*node.inputs, *node.outputs))
    return Reference(list, sums_floats or rounds_freely, narrows)


def _has_half(nodes: Sequence[Node]) -> bool:
    return any(value.dtype == FLOAT16 for node in nodes for value in (*node.inputs, *node.outputs))


def _compare(
    what: str, got: NDArray[Any], wanted: NDArray[Any], rule: Reference, noisy: Callable[[], NDArray[Any]], **words: str
) -> float:
    try:
        return compare_output(what, got, wanted, rule, 0, **words)
    except CompileError:
        with np.errstate(all="ignore"):
            moved = np.abs(noisy().astype(float) - wanted)
        slack = _NOISE_MARGIN * float(moved[np.isfinite(moved)].max(initial=0))
        return compare_output(what, got, wanted, rule, slack, **words)


class ModelCheck:
    def __init__(
        self, source: Graph, compilation: Compilation, options: Options, runtime: Runtime | None, index: int = 0
    ) -> None:
        """`index` chooses among the model's entries."""
        assert compilation.graph is not None
        source, self._graph = ([each, *each.entries.values()][index] for each in (source, compilation.graph))
        self._source, self._options, self._runtime = source, options, runtime
        self._binary, self._written = compilation.binary, compilation.written[index]
        self._entry = self._binary.entries[index]
        self._state, self._source_state = initial_state(self._graph), initial_state(source)
        self._uses_half = options.fp16 and _has_half(self._graph.nodes)

    def run(self, given: Arrays | None) -> str:
        """Says how close the library is, or raises CompileError."""
        entry, target = self._entry, self._options.target
        device = TappedEmulator(target, entry)
        session, threaded = (
            each.load(self._binary, entry.name) for each in (device, Emulator(target, cores=entry.threads))
        )
        runs, worst, worst_layer = fenced_runs(entry, given is not None), 0.0, 0.0
        for seed, (sizes, how) in enumerate(runs):
            self._options.progress(f"Checking {entry.name}", seed, len(runs))
            chosen = sizes if given is None else sizes_in(entry, whole_inputs(entry, given))
            known = sizes_from([each.before for each in self._graph.states], self._state, dict(chosen))
            device.taps = [list(_taps(layer, known).values()) for layer in self._written]
            try:
                answer = call_on_sample(session, {}, sizes, seed, how, given)
            except StateFull:  # the next call starts again
                session.reset()
                threaded.reset()
                self._state, self._source_state = initial_state(self._graph), initial_state(self._source)
                continue
            built = _Interpreter.begin(self._graph, answer.inputs[: len(self._graph.inputs)], self._state)
            worst_layer = max(worst_layer, self._check_layers(built, device.tapped, answer.outputs))
            worst = max(worst, self._check_whole(built, answer.inputs[: len(self._graph.inputs)], answer.outputs))
            if entry.threads > 1:
                outputs = threaded.run(answer.inputs, task_order=range(entry.threads)[::-1])
                for value, got, wanted in zip(self._graph.outputs, outputs, answer.outputs, strict=True):
                    what = f"{entry.name}_run_parallel's output {value.name!r}"
                    compare_output(what, got, wanted, _strictness(self._graph.nodes), other=f"{entry.name}_run")
        others = "the interpreter" + (f" and {self._runtime.name}" if self._runtime else "")
        whole = verdict(len(runs), given is not None, others, worst)
        return whole + (f", and each of its {len(entry.layers)} layers within {worst_layer:.1e}" if worst_layer else "")

    def _check_layers(self, built: _Interpreter, tapped: Sequence[Sequence[bytearray]], outputs: Arrays) -> float:
        worst, graph, sizes = 0.0, self._graph, dict(built.sizes)
        computed = {value for node in graph.nodes for value in node.outputs}
        for index, (layer, values, contents) in enumerate(zip(self._entry.layers, self._written, tapped, strict=True)):
            what = f"layer {index}, {layer.name!r} ({' + '.join(layer.operators)}),"
            pairs = zip(_taps(values, sizes), contents, strict=False)
            got = {
                v: np.frombuffer(content, v.dtype).reshape(shape_at(v.shape, sizes))
                for v, content in pairs
                if v in computed
            }
            worst = max(worst, self._check_values(what, built, got))
            built.known.update(got)
        for value, array in zip(graph.outputs, outputs, strict=True):
            self._check_values(f"the output {value.name!r}", built, {value: array})
        self._state = built.next_state(built.compute([each.after for each in graph.states]))
        return worst

    def _check_values(self, what: str, built: _Interpreter, got: Known) -> float:
        values = list(got)
        nodes = built.nodes_for(value for value in values if value not in built.known)
        half = self._uses_half and _has_half(nodes)
        wanted, rule = built.compute(values, widen=half), _strictness(nodes, half)
        noisy = cache(lambda: built.compute(values, _NOISE[FLOAT16 if half else FLOAT32], half))
        words = {"other": "float32 arithmetic", "blame": _TOO_COARSE} if half else {}
        shares = (_compare(what, got[v], wanted[v], rule, lambda v=v: noisy()[v], **words) for v in values)  # type: ignore[misc]
        return max(shares, default=0)

    def _check_whole(self, built: _Interpreter, inputs: Arrays, outputs: Arrays) -> float:
        source, worst = self._source, 0.0
        plain = _Interpreter.begin(source, inputs, self._source_state)
        found = plain.compute(source.results)
        self._source_state = plain.next_state(found)
        noisy = cache(lambda: plain.compute(source.outputs, _NOISE[FLOAT32]))
        native = _in_full_room(source, self._runtime.run(inputs), outputs) if self._runtime else []
        for index, (value, got) in enumerate(zip(source.outputs, outputs, strict=True)):
            what, rule = f"{self._entry.name}_run's output {value.name!r}", _strictness(all_nodes(source))
            if self._uses_half:
                rule = replace(rule, sums_floats=True, narrows=True)
            try:
                share = _compare(what, got, found[value], rule, lambda v=value: noisy()[v], blame="")  # type: ignore[misc]
            except CompileError as error:
                blame = _TOO_COARSE if self._uses_half else "This is a bug in one of edgec's graph passes."
                raise CompileError(f"{error}{_first_to_drift(built.known, found)} {blame}") from None
            worst = max(worst, share)
            if self._runtime:
                name = self._runtime.name
                if native[index].shape != got.shape:
                    raise CompileError(f"the check failed: {what} is {got.shape}, and {native[index].shape} in {name}.")
                # ONNX leaves the rounding of quantised operators open.
                rule = replace(rule, sums_floats=True) if rule.narrows and name != "LiteRT" else rule
                blame = f"The library computes the model as edgec read it, so the importer or {name} is at fault."

                def shaken(value: Value = value, index: int = index) -> NDArray[Any]:
                    return np.asarray(native[index] + (noisy()[value].astype(float) - found[value]))

                worst = max(worst, _compare(what, got, native[index], rule, shaken, other=name, blame=blame))
        return worst


def _in_full_room(graph: Graph, native: Arrays, own: Arrays) -> Arrays:
    """A runtime's outputs as a library gives them: one whose length depends on the data is followed by unused room."""
    arrays, positions = list(native), {value.name: index for index, value in enumerate(graph.outputs)}
    for name, axis in graph.measured.values():
        given, room = native[index := positions[name]], own[index]
        arrays[index] = np.concatenate([given.reshape(-1), room.reshape(-1)[given.size :]]).reshape(room.shape)
        arrays.append(np.array(given.shape[axis], np.int32))
    return arrays


def _first_to_drift(built: Mapping[Value, NDArray[Any]], source: Mapping[Value, NDArray[Any]]) -> str:
    """Passes keep a tensor's name but may reorder its elements, so sorted elements are compared."""
    plain = {(value.name, array.size): array for value, array in source.items()}
    last = {(value.name, array.size): array for value, array in built.items()}
    for key, array in last.items():
        if key in plain and array.dtype.kind == plain[key].dtype.kind:
            got, wanted = (np.sort(each, axis=None) for each in (array, plain[key]))
            try:
                compare_output("", got, wanted, Reference(list, array.dtype.kind == "f", array.dtype == FLOAT16))
            except CompileError:
                return f" The first layer to drift is {key[0]!r}."
    return ""
