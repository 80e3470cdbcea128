"""Keeps the names of a program's buffers, or of its blocks, apart."""

from __future__ import annotations

from edgec.errors import ProgramError


class UniqueNames:
    def __init__(self) -> None:
        self._last_suffix: dict[str, int] = {}
        self._given: set[str] = set()

    def claim(self, stem: str) -> str:
        """`stem` if it is free, and otherwise `stem_1`, `stem_2` and so on."""
        if not isinstance(stem, str):
            raise ProgramError(f"a name must be a string, not a {type(stem).__name__}.")
        name = stem
        while name in self._last_suffix:
            self._last_suffix[stem] += 1
            name = f"{stem}_{self._last_suffix[stem]}"
        return self.take(name)

    def reserve(self, name: str) -> None:
        """Keeps a name for `take`."""
        self._last_suffix.setdefault(name, 0)

    def take(self, name: str) -> str:
        if name in self._given:
            raise ProgramError(f'the name "{name}" is in use already. Choose another.')
        self._given.add(name)
        self.reserve(name)
        return name
