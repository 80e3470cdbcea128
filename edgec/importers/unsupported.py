"""One report of all that a model needs and edgec lacks."""

from __future__ import annotations

from collections.abc import Mapping

from edgec.errors import ModelError


class UnsupportedOperators(ModelError):
    """`reasons` says what is wrong with each kind of operator, and `counts` how many of every kind the file has."""

    def __init__(self, reasons: Mapping[str, str], counts: Mapping[str, int] | None = None) -> None:
        self.reasons, self.counts = dict(sorted(reasons.items())), dict(counts or {})
        lines = "".join(f"\n  {label}: {reason}" for label, reason in self.reasons.items())
        super().__init__(
            f"edgec cannot compile these operators:{lines}\n"
            "Export the model without them, or define each one with edgec.custom_operator."
        )

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.reasons, self.counts), {"args": self.args}
