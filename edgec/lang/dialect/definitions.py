"""The dialect's two ways in: a decorated function, and text."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Callable
from types import FunctionType
from typing import Any

from edgec.errors import ProgramError
from edgec.ir.stmt import PrimFunc
from edgec.lang.dialect import vocabulary
from edgec.lang.dialect.expressions import Evaluator
from edgec.lang.dialect.source import LocatedError, Source, definition_of, names_around
from edgec.lang.dialect.statements import FunctionParser


def prim_func(function: Callable[..., None]) -> PrimFunc:
    """Turns a function into a program, by reading its text.

    Globals and the enclosing function's variables are compile-time constants. A NumPy array among them that is
    indexed at run time becomes a constant buffer, and a plain function is called with the kernel's scalars.
    """
    if not isinstance(function, FunctionType):
        raise ProgramError(f"@T.prim_func goes directly on a def, not on a {type(function).__name__}.")
    source, definition = definition_of(function)
    return _parse(FunctionParser(source, definition, names_around(function), trusted=True), function.__annotations__)


def from_source(text: str, name: str | None = None, filename: str = "<source>") -> PrimFunc:
    """The program that `text` defines, or the one called `name` if it has several. None of the text is executed.

    Beside kernels, the text may hold imports, which are not followed, and assignments of constants.
    """
    source = Source(filename, textwrap.dedent(text))
    outer: dict[str, Any] = {"T": vocabulary, "te": vocabulary}
    kernels: dict[str, tuple[ast.FunctionDef, dict[str, Any]]] = {}
    for node in source.parse().body:
        match node:
            case ast.FunctionDef():
                kernels[node.name] = node, dict(outer)
            case ast.Import() | ast.ImportFrom():
                aliases = (alias for alias in node.names if alias.name in ("script", "edgec.script"))
                outer.update((alias.asname or alias.name, vocabulary) for alias in aliases)
            case ast.Assign(targets=[ast.Name() | ast.Tuple() as target]):
                _bind(source, target, _constant(source, node.value, outer), outer)
            case ast.Expr(value=ast.Constant()):
                pass
            case _:
                raise source.blame(node, "beside kernels, the text may hold only imports and constants.")
    if name is None and len(kernels) == 1:
        (name,) = kernels
    if name not in kernels:
        raise ProgramError(f"{filename} defines {', '.join(kernels) or 'no kernel'}. Name the kernel to parse.")
    definition, outer = kernels[name]
    return _parse(FunctionParser(source, definition, outer, trusted=False), {})


def _parse(parser: FunctionParser, annotations: dict[str, Any]) -> PrimFunc:
    try:
        return parser.parse(annotations)
    except LocatedError as error:  # the parser's own frames would only hide the author's line
        raise ProgramError(str(error)) from error.__cause__


def _constant(source: Source, node: ast.expr, outer: dict[str, Any]) -> Any:
    try:
        return Evaluator(source, outer, trusted=False, new_name=str)(node)
    except RecursionError:
        raise source.blame(node, "this expression nests too deeply.") from None


def _bind(source: Source, target: ast.expr, value: Any, outer: dict[str, Any]) -> None:
    if isinstance(target, ast.Name):
        outer[target.id] = value
    elif isinstance(target, ast.Tuple) and isinstance(value, tuple) and len(value) == len(target.elts):
        for each, item in zip(target.elts, value, strict=True):
            _bind(source, each, item, outer)
    else:
        raise source.blame(target, "the left side must have one name for each constant on the right.")
