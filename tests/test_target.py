import pickle
from dataclasses import replace

import pytest

from edgec.errors import UsageError
from edgec.target import load_target


@pytest.mark.parametrize("name", ["cortex-m4", "Cortex-M55", "m7", "cortex-r52", "cortex-a7", "cortex-a9"])
def test_a_core_without_aarch64_is_not_taken_for_a_misspelling(name):
    with pytest.raises(UsageError, match="only for 64-bit Cortex-A") as refusal:
        load_target(name)
    assert "Did you mean" not in str(refusal.value)


@pytest.mark.parametrize("name", ["a76", "Cortex_A76", "cortexa76"])
def test_a_misspelt_core_gets_a_suggestion(name):
    with pytest.raises(UsageError, match="Did you mean cortex-a76"):
        load_target(name)


def test_the_copies_of_a_target_in_a_worker_are_one_object():
    small = replace(load_target("cortex-a76"), l1d_bytes=1024)
    first, second, other = (pickle.loads(pickle.dumps(each)) for each in (small, small, load_target("cortex-a76")))
    assert first is second and first == small != other and first.tables == small.tables
