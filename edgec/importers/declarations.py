"""Holds what a model computes to what its file says of it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from edgec.ops.operator import Value


def check_declared_shape(output: Value, declared: Sequence[int]) -> None:
    """A size below 1 is open. It only warns, since exporters often leave stale shapes behind."""
    pairs = zip(output.shape, declared, strict=False)
    if len(declared) != len(output.shape) or any(0 < said != size and isinstance(size, int) for size, said in pairs):
        spelt = ", ".join(str(size) if size > 0 else "?" for size in declared)
        warnings.warn(
            f"the file declares the output {output.name!r} as [{spelt}], but its operators give {list(output.shape)}, "
            "and so does the library. Size your buffers by the header, or export the model again.",
            stacklevel=2,
        )
