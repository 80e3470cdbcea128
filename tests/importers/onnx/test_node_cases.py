"""The onnx package's node tests. benchmarks/onnx_node_tests.py runs them all as machine code."""

import random

import pytest

from edgec.importers.onnx.table import TRANSLATIONS
from tests.support.onnx_node_cases import node_cases, refusal_of, run_compiled, run_interpreted


def _small_cases():
    return [case for case in node_cases() if sum(array.size for array in case.inputs) < 5000]


def test_every_operator_has_a_case_that_passes_in_the_interpreter(tmp_path):
    cases = [case for case in _small_cases() if len(case.operators) == 1 and case.operators <= set(TRANSLATIONS)]
    passed = [case for case in cases if refusal_of(case, run_interpreted, tmp_path) is None]
    assert len(passed) >= 0.95 * len(cases)
    assert {kind for case in passed for kind in case.operators} == {kind for case in cases for kind in case.operators}


@pytest.mark.slow
def test_nearly_all_pass_and_none_is_wrong(tmp_path):
    refusals = [refusal_of(case, run_interpreted, tmp_path) for case in node_cases()]
    assert refusals.count(None) >= 0.95 * len(refusals)


def test_a_share_passes_as_machine_code(tmp_path):
    cases = random.Random(0).sample([case for case in _small_cases() if case.operators <= set(TRANSLATIONS)], 40)
    refusals = [refusal_of(case, run_compiled, tmp_path) for case in cases]
    assert refusals.count(None) >= 38, refusals
