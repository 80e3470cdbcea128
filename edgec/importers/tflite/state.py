"""Operators that remember between calls."""

from __future__ import annotations

from collections.abc import Hashable

from edgec.importers.tflite.site import ANY, Site, converts
from edgec.ir.dtypes import INT32
from edgec.ops.operator import Value
from edgec.ops.shapes import require


@converts("VAR_HANDLE", ())
def _var_handle(site: Site) -> Value:
    handle = Value("handle", (), INT32)
    site.variables.handles[handle] = site.option("Container", None) or b"", site.option("SharedName", None) or b""
    return handle


def _variable(site: Site) -> Hashable:
    require(site.input() in site.variables.handles, "it needs the result of a VAR_HANDLE")
    return site.variables.handles[site.input()]


@converts("READ_VARIABLE", ())
def _read_variable(site: Site) -> Value:
    return site.variables.read(_variable(site), site.output())


@converts("ASSIGN_VARIABLE", ANY, operand=1)
def _assign_variable(site: Site) -> list[Value]:
    site.variables.write(_variable(site), site.input(1))
    return []
