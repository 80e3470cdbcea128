"""The questions that a login may have to ask."""

from __future__ import annotations

import getpass
import sys
from collections.abc import Collection


class Prompts:
    """Asks on the terminal. Without one, every answer is no."""

    def __init__(self, trusted: Collection[str] = ()) -> None:
        self.trusted = trusted  # fingerprints of host keys to which the user has already consented

    def consent(self, question: str) -> bool:
        if not _has_terminal():
            return False
        print(f"{question} [yes/no] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() == "yes"

    def secret(self, question: str) -> str | None:
        try:
            return getpass.getpass(question) if _has_terminal() else None
        except EOFError:
            return None


def _has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()
