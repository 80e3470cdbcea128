"""The vector that the cost model sees for a candidate."""

from __future__ import annotations

import math

from edgec.codegen.kernel import Kernel
from edgec.ir.stmt import PrimFunc
from edgec.target import Target
from edgec.tuning.block_features import block_features
from edgec.tuning.code_features import code_features

FEATURE_VERSION = 1  # records store the vectors, so raise this whenever a feature changes


def named_features(scheduled: PrimFunc, kernel: Kernel, target: Target, threads: int) -> dict[str, float]:
    """The first is the logarithm of a rough count of cycles, which the cost model learns to correct."""
    blocks = block_features(scheduled, target, threads)
    cycles, code = code_features(kernel.llvm_ir, target, blocks.open_trips)
    values = {"log_cycles": math.log(cycles), **blocks.values, **code, "scratch": kernel.scratch_bytes / cycles}
    values["l1_misses_per_cycle"] = values["l1_misses"] * 2 ** values["log_work"] / cycles
    return {name: float(f"{min(value, 1e20):.5g}") for name, value in values.items()}
