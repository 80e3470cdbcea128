"""A seeded share of benchmarks/fuzz_onnx.py."""

import random

from tests.support.onnx_fuzzing import damaged, is_accepted, seed_models


def test_a_damaged_model_is_compiled_or_refused(tmp_path):
    seeds = seed_models(tmp_path)
    verdicts = [is_accepted(damaged(seeds, random.Random(number)), tmp_path) for number in range(1500)]
    assert 150 < sum(verdicts) < 1350
