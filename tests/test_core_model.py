import pytest

from edgec.target import load_target, target_names


@pytest.mark.parametrize(
    ("core", "counts", "cycles"),
    [
        ("cortex-a76", {"dot": 24, "load_vector": 6}, 12),
        ("cortex-a76", {"long_multiply": 24}, 24),
        ("cortex-a76", {"float_divide": 2}, 14),
        ("cortex-a72", {"float_multiply_add": 24}, 24),
        ("cortex-a55", {"dot": 24, "load_vector/2": 8}, 24),
        ("cortex-a53", {}, 0),
    ],
)
def test_a_mixture_issues_at_the_published_rate(core, counts, cycles):
    assert load_target(core).model.issue_cycles(counts) == cycles


@pytest.mark.parametrize("core", target_names())
def test_traffic_costs_by_the_cache_that_it_overflows(core):
    model = load_target(core).model
    costs = [model.traffic_cycles(640, distance) for distance in (1024, 2 * model.l1.nbytes, 2 * model.l2.nbytes)]
    assert costs == pytest.approx([0, 10 * model.l1.miss_cycles, 10 * (model.l1.miss_cycles + model.l2.miss_cycles)])
