"""Inputs of a packed type, such as int4, which the caller gives as bytes."""

from __future__ import annotations

from dataclasses import replace

from edgec.errors import ProgramError
from edgec.ir.dtypes import UINT8
from edgec.ir.expr import ZERO, Buffer, Call, Expr, Load, call, cast
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import buffers_written
from edgec.schedule.tree import replace_loads


def read_as_bytes(program: PrimFunc) -> PrimFunc:
    """The program on uint8 inputs. Each row starts a byte, and the first element of a byte is in its low bits."""
    for param in program.params:
        if param.bits and param in buffers_written(program.body):
            raise ProgramError(
                f"{param.name} has {param.bits}-bit elements, which can only be read. Write whole bytes."
            )
        if param.bits and param.scope != "constant":
            program = _with_bytes(program, param)
    return program


def _with_bytes(program: PrimFunc, param: Buffer) -> PrimFunc:
    fields, (*rows, length) = 8 // param.bits, param.shape or (1,)
    held = Buffer(param.name, (*rows, (length + fields - 1) // fields), UINT8)

    def element(indices: tuple[Expr, ...], _: object) -> Expr:
        *row, at = indices or (ZERO,)
        byte = Load(held, (*row, at // fields))
        raised = call("shl", byte, cast((fields - 1 - at % fields) * param.bits, UINT8))
        return call("shr", raised if param.dtype == UINT8 else Call("bitcast", (raised,), param.dtype), 8 - param.bits)

    params = tuple(held if other is param else other for other in program.params)
    return replace(program, params=params, body=replace_loads(program.body, param, element))
