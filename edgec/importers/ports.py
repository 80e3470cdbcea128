"""Applies what a user says of a model's inputs and outputs, in any format."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from edgec.errors import ModelError, UsageError
from edgec.graph.control import Branch
from edgec.graph.model import Graph, Node, State
from edgec.importers.settings import Extent, ModelSettings
from edgec.ir.sizes import SizeVariable, variables
from edgec.ops.operator import Value


class OpenShapes(ModelError):
    """Says which options a model needs. `ports` lists its inputs and outputs, and `counts` its operators."""

    options: Sequence[str] = ()
    ports: Sequence[tuple[str, str, str, str]] = ()  # the role, the name, the type and the shape
    counts: Mapping[str, int] = MappingProxyType({})


class Ports:
    """Its mappings go by the tensors' own names. `aliases` gives other names for them."""

    def __init__(
        self,
        settings: ModelSettings,
        inputs: Sequence[str],
        outputs: Sequence[str],
        tensors: Collection[str],
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        def named(option: str, pattern: str, names: Collection[str], kind: str) -> dict[str, tuple[str, ...]]:
            known = {name: name for name in names} | {key: own for key, own in (aliases or {}).items() if own in names}
            return {known[name]: parts for name, parts in _matches(option, pattern, known, kind).items()}

        def by_input(option: str, given: Mapping[str, Any]) -> dict[str, Any]:
            return {name: value for key, value in given.items() for name in named(option, key, inputs, "input")}

        self.shapes: dict[str, tuple[Extent, ...]] = by_input("--shape", settings.shapes)
        self.values = by_input("--value", settings.values)
        self.feeds: dict[str, str] = {}  # the input that each output becomes
        for source, destination in settings.state.items():
            if source.count("*") != destination.count("*"):
                raise UsageError(f"--state {source}={destination} needs as many stars on one side as on the other.")
            for name, parts in named("--state", source, outputs if "*" in source else tensors, "output").items():
                first, *rest = destination.split("*")
                own = first + "".join(map(str.__add__, parts, rest))
                self.feeds[name] = next(iter(named("--state", own, inputs, "input")))
        taken = [*self.feeds.values(), *self.values]
        if twice := [name for name in taken if taken.count(name) > 1]:
            raise UsageError(f"--state and --value give input {twice[0]!r} two sources. Give it one.")
        kept = [name for key in settings.keep for name in named("--keep", key, tensors, "tensor")]
        self.outputs = list(dict.fromkeys(kept)) or [name for name in outputs if name not in self.feeds]
        self._variables: dict[str, SizeVariable] = {}

    def size(self, name: str, axis: int, dimension: str, extent: Extent) -> Any:
        """A range is a variable, which takes the name that the file gives the dimension."""
        if isinstance(extent, int):
            return extent
        word = re.sub(r"[^A-Za-z0-9]+", "_", dimension or f"{name}_dim{axis}").strip("_")
        word = word if word[:1].isalpha() else f"size_{word}"
        known = self._variables.setdefault(word, SizeVariable(word, *extent))
        if (known.least, known.largest) != extent:
            raise UsageError(f"--shape gives the dimension {word} two ranges. Give it the same one everywhere.")
        return known

    def bind(self, inputs: Sequence[Value]) -> list[Value]:
        """What stands for each input. A state that grows starts empty, whatever its range says."""
        chosen = variables(*(size for x in inputs if x.name not in self.feeds.values() for size in x.shape))

        def start(size: Any) -> Any:
            return size if isinstance(size, int) or size in chosen else replace(size, least=0)

        return [
            _constant(x, self.values[x.name]) if x.name in self.values else replace(x, shape=tuple(map(start, x.shape)))
            for x in inputs
        ]

    def states(self, inputs: Sequence[Value], results: Sequence[Value], producers: Mapping[Value, Node]) -> list[State]:
        """Given a result for each of `feeds`."""
        states, by_name = [], {x.name: x for x in inputs}
        for (source, name), after in zip(self.feeds.items(), results, strict=True):
            before = by_name[name]
            for each in _ways(after, producers):
                _check_state(
                    source, each, before, variables(*(size for x in self.arguments(inputs) for size in x.shape))
                )
            initial = before.zero_point if before.quantization and not before.per_axis else 0
            states.append(State(before, after, np.full(before.shape if before.is_fixed else (), initial, before.dtype)))
        return states

    def arguments(self, inputs: Sequence[Value]) -> list[Value]:
        return [x for x in inputs if x.name not in self.values and x.name not in self.feeds.values()]


def _matches(option: str, pattern: str, names: Collection[str], kind: str) -> dict[str, tuple[str, ...]]:
    """With what each star stands for."""
    if pattern in names:
        return {pattern: ()}
    rule = re.compile("(.*)".join(map(re.escape, pattern.split("*"))), re.DOTALL)
    if found := {name: match.groups() for name in names if (match := rule.fullmatch(name))}:
        return found
    close = difflib.get_close_matches(pattern, names, n=1)
    listed = f"Its {kind}s are {', '.join(map(repr, names))}." if len(names) < 40 else "See edgec inspect --layers."
    hint = f"Did you mean {close[0]!r}?" if close else listed
    raise UsageError(
        f"{option} names {pattern!r}, which is not {'a' if kind == 'tensor' else 'an'} {kind} of the model. {hint}"
    )


def _constant(x: Value, given: Any) -> Value:
    if not x.is_fixed:
        raise UsageError(f"--value needs a fixed shape for input {x.name!r}, not {list(x.shape)}. Give --shape one.")
    array = np.asarray(given)
    with np.errstate(all="ignore"):
        data = array.astype(x.dtype)
    if array.size not in (1, x.size) or not (x.dtype.is_float or np.array_equal(data, array)):
        raise UsageError(f"--value does not suit input {x.name!r}, {x.dtype}{list(x.shape)}. Give one value, or all.")
    return replace(x, data=data.reshape(x.shape) if array.size == x.size else np.full(x.shape, data.item(), x.dtype))


def _ways(value: Value, producers: Mapping[Value, Node]) -> list[Value]:
    """What a value may be, by the branches that are taken."""
    node = producers.get(value)
    if not (node and isinstance(node.operator, Branch)):
        return [value]
    place = node.outputs.index(value)
    return [way for graph in node.operator.graphs for way in _ways(graph.outputs[place], _producers(graph))]


def _producers(graph: Graph) -> dict[Value, Node]:
    return {value: node for node in graph.nodes for value in node.outputs}


def _check_state(source: str, after: Value, before: Value, chosen: Sequence[SizeVariable]) -> None:
    axes: Any = zip(before.shape, after.shape, strict=False)
    kept = [old == new for old, new in axes if isinstance(old, int) or old in chosen]
    fits = len(before.shape) == len(after.shape) and all(kept) and len(kept) >= len(before.shape) - 1
    if after.size and not (fits and after.dtype == before.dtype):
        raise UsageError(
            f"--state feeds {source!r}, {after.dtype}{list(after.shape)}, to {before.name!r}, {before.dtype}"
            f"{list(before.shape)}. They must match, but for one axis that grows: give that one a range with --shape."
        )
