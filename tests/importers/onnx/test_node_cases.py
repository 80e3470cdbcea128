"""A seeded share of the onnx package's node tests. benchmarks/onnx_node_tests.py runs them all."""

import random

import edgec
from edgec.graph.evaluate import evaluate
from edgec.importers import load_model
from edgec.importers.onnx.table import TRANSLATIONS
from tests.support.onnx_node_cases import node_cases, refusal_of


def _is_small(case):
    return sum(array.size for array in case.inputs) < 5000


def test_every_operator_has_a_case_that_passes_in_the_interpreter(tmp_path):
    def interpreted(path, inputs):
        return evaluate(load_model(path, None), inputs)

    cases = [case for case in node_cases(TRANSLATIONS) if len(case.operators) == 1 and _is_small(case)]
    passed = [case for case in cases if refusal_of(case, interpreted, tmp_path) is None]
    assert len(passed) >= 0.95 * len(cases)
    assert {kind for case in passed for kind in case.operators} == {kind for case in cases for kind in case.operators}


def test_a_share_passes_as_machine_code(tmp_path):
    def compiled(path, inputs):
        return list(edgec.compile(path, target="cortex-a76").run(*inputs))

    cases = random.Random(0).sample(list(filter(_is_small, node_cases(TRANSLATIONS))), 40)
    refusals = [refusal_of(case, compiled, tmp_path) for case in cases]
    assert refusals.count(None) >= 38, refusals
