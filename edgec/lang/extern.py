"""A program of the dialect as one stage among tensor expressions."""

from __future__ import annotations

from collections.abc import Sequence

from edgec.errors import ProgramError
from edgec.ir.stmt import PrimFunc
from edgec.ir.visit import buffers_written
from edgec.lang.stages import Procedure, Stage
from edgec.lang.tensor import Tensor, constant


def extern(program: PrimFunc, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The tensors that `program` writes, given those for its first parameters. The other parameters are the results.

    Its loops become part of whatever program needs the results, so one `program` serves one call.
    """
    arguments = dict(zip(program.params, (tensor.stage for tensor in inputs), strict=False))
    written = buffers_written(program.body)
    for param, stage in arguments.items():
        if (param.shape, param.dtype) != (stage.shape, stage.dtype) or param in written:
            raise ProgramError(f"{program.name} must only read {param.name}, as {stage.dtype}{list(stage.shape)}.")
    procedure = Procedure(program.body, arguments)
    for param in program.params[len(inputs) :]:
        if param.scope == "constant":
            arguments[param] = constant(program.constants[param.name], param.name, param.bounds).stage
        else:
            procedure.results[param] = Stage(
                param.name, param.shape, param.dtype, bounds=param.bounds, definition=procedure
            )
    return tuple(map(Tensor, procedure.results.values()))
