"""Chooses how each convolution is defined, directly or by Winograd's transforms, by what each costs on the core."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from itertools import product, starmap, zip_longest
from typing import NamedTuple, TypeAlias

import numpy as np

from edgec import te
from edgec.autoschedule.bands import Chain
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.inlining import inline_stages
from edgec.autoschedule.mapping import mappings
from edgec.graph.model import Graph, Node
from edgec.graph.program import define_program
from edgec.ir.dtypes import INT8, INT16, INT32, UINT8, DType
from edgec.ir.sizes import largest
from edgec.ops.borders import bordered_form
from edgec.ops.contraction import weighted_sums
from edgec.ops.convolution import Convolution, SlidingGeometry, TransposedConvolution
from edgec.ops.matmul import MatMul
from edgec.ops.operator import Operator
from edgec.ops.shapes import Shape
from edgec.ops.winograd import WinogradGeometry, winograd_forms
from edgec.plan.pipelines import kernel_groups
from edgec.records import Records, key_of
from edgec.records.record import Key
from edgec.schedule.schedule import Schedule
from edgec.schedule.tensorize import nest_of
from edgec.target import Target

_LEAST_GAIN = 1.1  # for which a larger rounding error is worth having
_LEAST_CHANNELS = 8  # below these, the transforms outweigh the products
_TILE_ROWS = 8
_L1_SHARE = 0.7
_CLOSE = 1.2


class Cost(NamedTuple):
    cycles: float
    constant_bytes: int
    l1_bytes: float = 0  # fetched into L1 by integer transforms, their constants included


Choice: TypeAlias = dict[Node, Convolution]
Costs: TypeAlias = dict[Node, dict[Convolution, Cost]]


def choose_definitions(graph: Graph, target: Target, threads: int = 1, records: Records | None = None) -> Graph:
    """The records correct the model's costs, for the definitions that they know."""
    graph = _with_faster_forms(graph, target, threads, records)
    costs = _costs(graph, target)
    if costs and records is not None:
        _correct(costs, graph, target, threads, records)
    return _redefined(graph, _best(costs, graph, target)) if costs else graph


def rival_definitions(graph: Graph, target: Target) -> list[Graph]:
    """For a tuner to measure: the default, then graphs whose layers have the next best definitions that come close."""
    graph = _with_faster_forms(graph, target, 1, None)
    costs = _costs(graph, target)
    return [_redefined(graph, choice) for choice in _rivals(costs, graph, target)] if costs else [graph]


def _with_faster_forms(graph: Graph, target: Target, threads: int, records: Records | None) -> Graph:
    """Gives integer layers the forms that spend a few more constants. One stays if only its plain form is tuned."""
    choice = {node: form for node in graph.nodes if (form := _faster_form(node, target)) is not node.operator}
    if choice and records is not None:
        plain, new = (_keys(graph, each, target, threads) for each in ({}, choice))
        tuned = {
            node for node in plain.keys() & new.keys() if records.winners(plain[node]) and not records.of(new[node])
        }
        choice = {node: operator for node, operator in choice.items() if node not in tuned}
    return _redefined(graph, choice)


def _faster_form(node: Node, target: Target) -> Operator:
    operator, y = node.operator, node.outputs[0]
    if not isinstance(operator, Convolution | TransposedConvolution | MatMul) or node.inputs[0].dtype not in (
        INT8,
        UINT8,
    ):
        return operator
    # Floats take fewer multiplies and more loads, which only an out-of-order core makes beside its arithmetic.
    shares_constants = math.prod(map(largest, y.shape[:-1])) > 1 or not node.inputs[1].per_axis
    if y.dtype in (INT8, UINT8) and shares_constants and not target.in_order:
        operator = replace(operator, in_floats=True)
    return (type(operator) is Convolution and bordered_form(operator, node.inputs[0], node.inputs[1], y)) or operator


def _keys(graph: Graph, choice: Mapping[Node, Operator], target: Target, threads: int) -> dict[Node, Key]:
    """Of the records for the kernel that each sum would be in."""
    variant = _redefined(graph, choice)
    originals, keys = dict(zip(variant.nodes, graph.nodes, strict=True)), dict[Node, Key]()
    for group in (group for group in kernel_groups(variant, target) if group.anchors):
        key = key_of(define_program(group.nodes, group.outputs)[0], target, threads)
        keys |= {originals[anchor]: key for anchor in group.anchors}
    return keys


def _costs(graph: Graph, target: Target) -> Costs:
    return {node: found for node in graph.nodes if (found := _options(node, target))}


def _redefined(graph: Graph, choice: Mapping[Node, Operator]) -> Graph:
    return replace(graph, nodes=tuple(replace(n, operator=choice[n]) if n in choice else n for n in graph.nodes))


def _best(costs: Costs, graph: Graph, target: Target) -> Choice:
    """Constants cost little while the whole model stays in L2 from call to call, and a miss for each line if not.

    Integer transforms widen all that they touch, and the estimate hardly charges for L1. So what they miss there must
    stay under what the direct definitions would without any blocking.
    """
    values = {value for node in graph.nodes for value in node.inputs} - {node.inputs[1] for node in costs}
    others = sum(value.nbytes for value in values if value.data is not None)
    others += 3 * max(largest(value.nbytes) for value in values if value.data is None)
    allowed = _L1_SHARE * sum(_unblocked_bytes(node, target) for node in graph.nodes)

    def plan(for_constants: float, for_l1: float) -> Choice:
        """The best for each node, at so many cycles for a byte."""

        def price(cost: Cost) -> float:
            return cost.cycles + for_constants * cost.constant_bytes + for_l1 * cost.l1_bytes

        return {node: min(found, key=lambda form: price(found[form])) for node, found in costs.items()}

    def rank(choice: Choice) -> tuple[bool, float]:
        cycles, size, l1_bytes = map(sum, zip(*(costs[node][form] for node, form in choice.items()), strict=True))
        return l1_bytes > allowed, cycles + target.model.traffic_cycles(others + size, others + size)

    streamed = target.model.traffic_cycles(1, math.inf)
    prices = product((streamed * 2.0**power for power in range(-3, 4)), (0, *(1.2**power for power in range(-12, 30))))
    return min(starmap(plan, prices), key=rank)


def _rivals(costs: Costs, graph: Graph, target: Target) -> list[Choice]:
    best = _best(costs, graph, target)
    close = {
        node: [form for form, cost in found.items() if form != best[node] and _is_close(cost, found[best[node]])]
        for node, found in costs.items()
    }
    others = zip_longest(*close.values())
    return [best, *({node: form or best[node] for node, form in zip(close, each, strict=True)} for each in others)]


def _is_close(rival: Cost, best: Cost) -> bool:
    return rival.cycles <= _CLOSE * best.cycles and rival.constant_bytes <= 2 * best.constant_bytes


def _correct(costs: Costs, graph: Graph, target: Target, threads: int, records: Records) -> None:
    """A recorded definition gains what its schedule did. Those measured beside the default take their ratio to it."""
    defaults: dict[Node, tuple[str, float]] = {}  # a unit, and the model's cycles for one of it
    corrected: dict[tuple[Node, Convolution], float] = {}
    direct = {node: next(iter(found)) for node, found in costs.items()}
    for place, choice in enumerate([*_rivals(costs, graph, target), direct]):
        for node, key in _keys(graph, choice, target, threads).items():
            for record in (records.winners(key) or records.of(key))[:1] if node in costs else ():
                gain = record.relative_cost if record.kind == "winner" else 1
                cycles, measured = costs[node][choice[node]].cycles, record.default_cost
                if measured and not place:
                    defaults[node] = record.method, cycles / measured
                elif measured and node in defaults and defaults[node][0] == record.method:
                    cycles = measured * defaults[node][1]
                corrected.setdefault((node, choice[node]), cycles * gain)
    for (node, form), cycles in corrected.items():
        costs[node][form] = costs[node][form]._replace(cycles=cycles)


def _unblocked_bytes(node: Node, target: Target) -> float:
    """What a layer fetches into L1 if each tile of rows reads all the weights, conflicts included."""
    weights = sum(value.nbytes for value in node.inputs if value.data is not None)
    tiles = largest(math.prod(node.outputs[0].shape[:-1])) / _TILE_ROWS * (node.operator.pattern == "anchor")
    once = sum(largest(value.nbytes) for value in (*node.inputs, *node.outputs))
    return (once + weights * tiles * target.model.l1.missed(weights)) * (1 + 1 / target.model.l1.ways)


def _options(node: Node, target: Target) -> dict[Convolution, Cost]:
    direct = node.operator
    if not isinstance(direct, Convolution):
        return {}
    x, w, y = *node.inputs[:2], node.outputs[0]
    if not all(isinstance(size, int) for size in x.shape) or min(x.shape[-1], y.shape[-1]) < _LEAST_CHANNELS:
        return {}
    # 16-bit products have no dot instruction.
    forms = winograd_forms(direct, x, w, y) if w.dtype.is_float or "dotprod" not in target.features else []
    dtype = w.dtype if w.dtype.is_float else INT8
    every = [direct, *forms] if forms else []
    return {form: _cost(form.geometry(w.shape, y.shape), x.shape, dtype, target) for form in every}


@cache
def _cost(geometry: SlidingGeometry, shape: Shape, dtype: DType, target: Target) -> Cost:
    """Of the bare sums."""
    x, total = te.placeholder(shape, dtype), dtype if dtype.is_float else INT32
    padded, channels = geometry.padded(x, 0), (shape[-1], geometry.shape[-1])
    if isinstance(geometry, WinogradGeometry):
        w = _weights((*(axis.products for axis in geometry.axes), *channels), dtype if dtype.is_float else INT16)
        sums = geometry.sums_with(padded, w, total, None)
    else:
        w = _weights((channels[1], *geometry.window.size, channels[0]), dtype)
        sums = weighted_sums(geometry, padded, w, total)
    sch = Schedule(te.create_prim_func([x, sums]))
    inline_stages(sch, Decider(target, 1, None))
    size = w.dtype.nbytes(math.prod(w.shape))
    if chain := Chain.of(sch, target):
        band = chain.best_band()
        if dtype.is_float:
            return Cost(chain.cycles(band) * _LEAST_GAIN, size)
        return Cost(chain.cycles(band), size, size + chain.widened_bytes(band))
    nest = nest_of(sch, sch.get_blocks()[-1])
    found = mappings(target, nest) if nest and nest.reducing else []
    return Cost(found[0].cycles if found else math.inf, size)


def _weights(shape: Shape, dtype: DType) -> te.Tensor:
    zeros = np.broadcast_to(np.zeros((), dtype), shape)
    return te.constant(zeros, "weights", bounds=(-127, 127) if dtype == INT8 else None)
