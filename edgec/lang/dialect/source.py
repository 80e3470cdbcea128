"""Finds a function's text and the names around it, and words errors by their place in that text."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

from edgec.errors import ProgramError


class LocatedError(ProgramError):
    """An error whose message already shows its source line."""


@dataclass(frozen=True)
class Source:
    filename: str
    text: str

    def error(self, message: str, line: int, start: int = 0, stop: int | None = None) -> LocatedError:
        """Underlines from byte `start` of the line to `stop`, or to its end."""
        lines = self.text.encode(errors="replace").splitlines()
        shown = lines[line - 1] if 0 < line <= len(lines) else b""
        before, marked = (part.decode(errors="replace") for part in (shown[:start], shown[start:stop]))
        underline = " " * len(before.lstrip()) + "^" * max(1, len(marked.strip()))
        text = shown.decode(errors="replace").strip()
        return LocatedError(f"{self.filename}:{line}: {message}\n    {text[:200]}\n    {underline[:200]}".rstrip())

    @contextmanager
    def at(self, node: ast.expr | ast.stmt | ast.arg) -> Iterator[None]:
        """Blames `node` for what goes wrong inside, unless a smaller part of it has been blamed."""
        try:
            yield
        except LocatedError:
            raise
        except ProgramError as error:
            raise self.blame(node, str(error)) from None

    def blame(self, node: ast.expr | ast.stmt | ast.arg, message: str) -> LocatedError:
        stop = node.end_col_offset if node.end_lineno == node.lineno else None
        return self.error(message, node.lineno, node.col_offset, stop)

    def parse(self) -> ast.Module:
        try:
            return _syntax_tree(self.text)
        except SyntaxError as error:
            start = max(0, (error.offset or 1) - 1)
            raise self.error(f"this is not valid Python: {error.msg}.", error.lineno or 1, start) from None
        except (ValueError, RecursionError, MemoryError):
            raise ProgramError(f"{self.filename} is not text that Python can parse, or nests too deeply.") from None


@functools.lru_cache(maxsize=2)  # a file's kernels are defined one after another
def _syntax_tree(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def names_around(function: FunctionType) -> dict[str, Any]:
    """Globals and the enclosing function's variables, among them those that only postponed annotations use."""
    code = function.__code__
    defining = (frame for frame in _frames() if any(const is code for const in frame.f_code.co_consts))
    names = {**function.__globals__, **next((frame.f_locals for frame in defining), {})}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            names[name] = cell.cell_contents
    return names


def definition_of(function: FunctionType) -> tuple[Source, ast.FunctionDef]:
    code = function.__code__
    with suppress(OSError):
        in_file = Source(code.co_filename, "".join(inspect.findsource(function)[0]))
        if definition := _definition_at(in_file, code.co_name, code.co_firstlineno):
            return in_file, definition
    for text in _texts_in_reach(code.co_name):
        source = Source(code.co_filename, text)
        line = _line_that_compiles_to(source, code)
        if line and (definition := _definition_at(source, code.co_name, line)):
            return source, definition
    raise ProgramError(
        f"Python has not kept the text of {function.__name__}, which @T.prim_func reads. Define it with def in a file "
        "or a notebook, or pass its text to T.from_source."
    )


def _definition_at(source: Source, name: str, line: int) -> ast.FunctionDef | None:
    with suppress(ProgramError):
        for node in ast.walk(source.parse()):
            if isinstance(node, ast.FunctionDef) and node.name == name:
                first = node.decorator_list[0] if node.decorator_list else node
                if first.lineno == line:
                    return node
    return None


def _texts_in_reach(name: str) -> Iterator[str]:
    """Where the text may be when it has no file: `python -c`, a caller of exec, standard input, or the prompt."""
    candidates: list[Any] = list(sys.orig_argv)
    for frame in _frames():
        candidates += [*frame.f_locals.values(), *frame.f_code.co_consts]
    candidates += [item for group in candidates if type(group) in (list, tuple) for item in group[:1000]]
    yield from (text for text in candidates if type(text) is str and f"def {name}" in text)
    with suppress(OSError, AttributeError, ValueError):
        if sys.orig_argv and sys.argv[0] in ("", "-") and sys.stdin.seekable():
            yield os.pread(sys.stdin.fileno(), 1 << 24, 0).decode()
    if readline := sys.modules.get("readline"):
        history = [readline.get_history_item(n + 1) for n in range(readline.get_current_history_length())]
        for start in reversed(range(len(history))):
            if history[start].startswith(f"def {name}"):
                body = itertools.takewhile(lambda line: line[:1] in " \t)#", history[start + 1 :])
                yield "\n".join([history[start], *body])


def _line_that_compiles_to(source: Source, code: CodeType) -> int | None:
    """Makes sure that a text found lying about is the function's own. Compiling runs nothing."""
    try:
        pending = [compile(source.parse(), source.filename, "exec", dont_inherit=True)]
    except (ProgramError, SyntaxError):
        return None
    lines = []
    while pending:
        found = pending.pop()
        pending += [const for const in found.co_consts if isinstance(const, CodeType)]
        if _fingerprint(found) == _fingerprint(code):
            lines.append(found.co_firstlineno)
    return code.co_firstlineno if code.co_firstlineno in lines else max(lines, default=None)


def _fingerprint(code: CodeType) -> tuple[Any, ...]:
    constants = [_fingerprint(const) if isinstance(const, CodeType) else repr(const) for const in code.co_consts]
    return code.co_name, code.co_code, code.co_names, code.co_varnames, constants
