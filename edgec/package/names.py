"""Makes users' text safe for C: names become identifiers, and anything else stays inside its comment."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable

from edgec.errors import UsageError

MAX_NAME_LENGTH = 64
_MAX_PARAMETER_LENGTH = 40
_MAX_QUOTED_LENGTH = 100

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield compl
    concept const const_cast consteval constexpr constinit continue contract_assert decltype default delete do double
    dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace new
    noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try
    typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while xor xor_eq
"""
_LOWER_CASE_MACROS = "complex errno i386 imaginary linux math_errhandling noreturn stderr stdin stdout unix"
_OWN_PARAMETERS = "parallel_for pool state workspace"
_RESERVED = frozenset(f"{_KEYWORDS} {_LOWER_CASE_MACROS} {_OWN_PARAMETERS}".split())
# C's own, and those that its headers or C++'s include on Linux: with -I, NAME.h would be found in their place.
_STANDARD_HEADERS = """
    alloca assert complex ctype endian errno features fenv float inttypes iso646 libintl limits locale math pthread
    sched semaphore setjmp signal stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string
    strings syscall syslimits tgmath threads time uchar unistd wchar wctype
"""


def _ascii_words(text: str) -> str:
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return "_".join(re.findall(r"[A-Za-z0-9]+", unaccented))


def default_library_name(text: str) -> str:
    """A usable name made from a file's stem or a function's name."""
    name = _ascii_words(text)[: MAX_NAME_LENGTH - len("model_")].rstrip("_")
    if not name[:1].isalpha() or name.lower() in _STANDARD_HEADERS.split():
        return f"model_{name}".rstrip("_")
    return name


def check_library_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or len(name) > MAX_NAME_LENGTH:
        raise UsageError(
            f"the name {name!r} cannot start a C symbol. Use a letter and then letters, digits and underscores, "
            f"{MAX_NAME_LENGTH} at most, such as {default_library_name(str(name))!r}."
        )
    if name.lower() in _STANDARD_HEADERS.split():
        raise UsageError(f"{name}.h would hide the C library's header. Use another name, such as 'model_{name}'.")
    return name


def parameter_names(names: Iterable[str]) -> list[str]:
    """Distinct identifiers, in lower case so that no upper-case macro of the user's can replace one."""
    taken: list[str] = []
    for name in names:
        stem = _ascii_words(name).lower()[:_MAX_PARAMETER_LENGTH].rstrip("_")
        if not stem[:1].isalpha():
            stem = f"tensor_{stem}".rstrip("_")
        if stem in _RESERVED or stem.endswith("_t"):
            stem += "_data"
        candidate, number = stem, 1
        while candidate in taken:
            number += 1
            candidate = f"{stem}_{number}"
        taken.append(candidate)
    return taken


def quoted(text: str) -> str:
    """One line of ASCII with no `*` to open or close a comment, and no `?` to form a trigraph."""
    shown = text if len(text) <= _MAX_QUOTED_LENGTH else text[:_MAX_QUOTED_LENGTH] + "..."
    return json.dumps(shown).replace("*", r"\u002a").replace("?", r"\u003f").replace("\x7f", r"\u007f")
