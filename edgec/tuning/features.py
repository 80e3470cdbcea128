"""The vector that the cost model sees for a candidate."""

from __future__ import annotations

import math

from edgec.codegen.kernel import VectorCode
from edgec.ir.stmt import PrimFunc
from edgec.target import Target
from edgec.tuning.block_features import block_features
from edgec.tuning.code_features import code_features

FEATURE_VERSION = 2  # records store the vectors, so raise this whenever a feature changes


def named_features(scheduled: PrimFunc, code: VectorCode, target: Target, threads: int) -> dict[str, float]:
    """The first is the logarithm of a rough count of cycles, which the cost model learns to correct."""
    blocks = block_features(scheduled, target, threads)
    cycles, own = code_features(code.module, target)
    values = {
        "log_cycles": math.log(cycles),
        **blocks,
        **own,
        "scratch": code.unit.scratch.total_bytes(1) / cycles,
    }
    values["l1_misses_per_cycle"] = values["l1_misses"] * 2 ** values["log_work"] / cycles
    return {name: float(f"{min(value, 1e20):.5g}") for name, value in values.items()}
