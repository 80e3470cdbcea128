"""TVM's older way to declare a parameter: `a: T.handle`, and then `A = T.match_buffer(a, shape, dtype)`."""

from __future__ import annotations

import ast
import copy


def with_matched_buffers(function: ast.FunctionDef) -> ast.FunctionDef:
    """The function with `A: T.Buffer(shape, dtype)` in place of each such pair."""
    parameters, body = list(function.args.args), []
    unmatched = {arg.arg: place for place, arg in enumerate(parameters)}
    for stmt in function.body:
        match stmt:
            case ast.Assign(
                targets=[ast.Name() as target],
                value=ast.Call(
                    func=ast.Attribute(attr="match_buffer") as word, args=[ast.Name(id=handle), *rest]
                ) as call,
            ) if handle in unmatched:
                kind = ast.copy_location(ast.Attribute(word.value, "Buffer", ast.Load()), word)
                annotation = ast.copy_location(ast.Call(kind, rest, call.keywords), call)
                parameters[unmatched.pop(handle)] = ast.copy_location(ast.arg(target.id, annotation), target)
            case _:
                body.append(stmt)
    result, arguments = copy.copy(function), copy.copy(function.args)
    result.args, result.body, arguments.args = arguments, body, parameters
    return result
