"""Runs a user's Python file: kernels, or the definitions of custom operators."""

from __future__ import annotations

import importlib.util
import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType

from edgec.errors import EdgecError, ProgramError, UsageError
from edgec.text_files import decode_text

_MODULE = "_edgec_user_file"  # not "__main__", so that a file can also be a script


def run_file(path: Path) -> dict[str, object]:
    """The file's global names."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    try:
        text = importlib.util.decode_source(content)
    except (SyntaxError, UnicodeDecodeError):
        text = decode_text(content)
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = str(path.absolute())
    lines = [f"{line}\n" for line in text.split("\n")]
    linecache.cache[module.__file__] = (len(text), None, lines, module.__file__)  # where prim_func finds its source
    with users_code(path):
        exec(compile(text, module.__file__, "exec", dont_inherit=True), vars(module))
    return vars(module)


@contextmanager
def users_code(path: Path) -> Iterator[None]:
    """Lets the file import its neighbours, and turns whatever it raises into a message with its line."""
    folder = str(path.absolute().parent)
    sys.path.insert(0, folder)
    try:
        with redirect_stdout(sys.stderr):  # standard output may be JSON
            yield
    except (Exception, SystemExit) as error:
        if isinstance(error, EdgecError) and path.name in str(error):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path.absolute())]
        place = f"{path}:{lines[-1]}" if lines else str(path)
        if isinstance(error, EdgecError):
            error.args = (f"{place}: {error}",)
            raise
        raise ProgramError(f"{place}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
