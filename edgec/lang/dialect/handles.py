"""TVM's older way to declare parameters: `a: T.handle`, then `n = T.int32()` and `A = T.match_buffer(a, (n,))`."""

from __future__ import annotations

import ast
import copy


def with_matched_buffers(function: ast.FunctionDef) -> tuple[ast.FunctionDef, dict[str, ast.Call]]:
    """The function with `A: T.Buffer(shape, dtype)` in place of each such pair; and its declarations of sizes."""
    parameters, body = list(function.args.args), []
    unmatched = {arg.arg: place for place, arg in enumerate(parameters)}
    sizes: dict[str, ast.Call] = {}
    for stmt in function.body:
        match stmt:
            case ast.Assign(
                targets=[ast.Name() as name],
                value=ast.Call(
                    func=ast.Attribute(attr="match_buffer") as word, args=[ast.Name(id=handle), *rest]
                ) as call,
            ) if handle in unmatched:
                kind = ast.copy_location(ast.Attribute(word.value, "Buffer", ast.Load()), word)
                annotation = ast.copy_location(ast.Call(kind, rest, call.keywords), call)
                parameters[unmatched.pop(handle)] = ast.copy_location(ast.arg(name.id, annotation), name)
            case ast.Assign(targets=[target]) if declared := _declared_sizes(target, stmt.value):
                sizes |= declared
            case _:
                body.append(stmt)
    result, arguments = copy.copy(function), copy.copy(function.args)
    result.args, result.body, arguments.args = arguments, body, parameters
    return result, sizes


def _declared_sizes(target: ast.expr, value: ast.expr) -> dict[str, ast.Call]:
    match target, value:
        case ast.Name(name), ast.Call(ast.Attribute(attr="int32" | "int64"), []) | ast.Call(ast.Attribute(attr="var")):
            assert isinstance(value, ast.Call)
            return {name: value}
        case ast.Tuple(names), ast.Tuple(values) if len(names) == len(values):
            each = list(map(_declared_sizes, names, values))
            return {name: call for found in each for name, call in found.items()} if all(each) else {}
    return {}
