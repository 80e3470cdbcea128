"""Operators that run other subgraphs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from edgec.importers.control import branch, loop
from edgec.importers.tflite.site import Site, converts
from edgec.ops.operator import Value
from edgec.ops.shapes import Unsupported, require


def _run(site: Site, role: str, inputs: Sequence[Value], may_assign: bool = False) -> Sequence[Value]:
    writes = site.variables.writes
    results = site.call(site.option(f"{role}SubgraphIndex", 0), inputs)
    if site.variables.writes != writes and not may_assign:
        raise Unsupported("its subgraphs must not assign to variables")
    return results


@converts("IF", ())
def _if(site: Site) -> Sequence[Value]:
    condition, *inputs = site.all_inputs()
    sides = (partial(_run, site, role, inputs, condition.data is not None) for role in ("Then", "Else"))
    return branch(site, condition, *sides)


@converts("WHILE", ())
def _while(site: Site) -> Sequence[Value]:
    def holds(values: Sequence[Value]) -> Value:
        require(len(results := _run(site, "Cond", values)) == 1, "its condition must give one result")
        return results[0]

    def step(_trip: Value, carried: Sequence[Value]) -> Sequence[Value]:
        results = _run(site, "Body", carried)
        return [holds(results), *results]

    return loop(site, step, holds(site.all_inputs()), site.all_inputs())
