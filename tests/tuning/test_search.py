import io
import math
import random

import numpy as np
import pytest
from rich.console import Console
from scipy.stats import spearmanr

import edgec
from edgec import te
from edgec.cli.tuning_display import live_view
from edgec.devices.device import sample_inputs
from edgec.records import Records
from edgec.records.record import Key, Record
from edgec.target import load_target
from edgec.tuning.allocation import Standing, priorities
from edgec.tuning.block_features import block_features
from edgec.tuning.cost_model import CostModel, Example
from edgec.tuning.features import FEATURE_VERSION
from edgec.tuning.measuring import build, estimate
from edgec.tuning.priors import example_of, similar_decisions
from edgec.tuning.result import LayerResult, TuningResult
from edgec.tuning.search import Search
from edgec.tuning.space import Candidate, Chooser, Proposal, Space
from tests.support.tuning import sampled_schedule

A76 = load_target("cortex-a76")


def landscape(proposals):
    """12,000 schedules. One in eight is invalid, and the last decision changes no code."""
    found = []
    for proposal in proposals:
        chooser = Chooser(proposal)
        a, b, c, d, _ = (chooser(name, range(size), 0) for name, size in zip("abcde", (10, 10, 10, 6, 2), strict=True))
        candidate = Candidate(chooser.decisions, chooser.options, None, None, f"{a}{b}{c}{d}", (0.0, a, b, c, d))
        found.append(None if (a + b + c + d) % 8 == 1 else candidate)
    return found


def height(candidate):
    _, a, b, c, d = candidate.features
    return 10 + (a - 7) ** 2 + 2 * (b - a + 4) ** 2 + (c - 2) ** 2 + 3 * abs(d - 4)


def test_the_search_finds_the_floor_of_a_large_space_without_repeats_and_its_model_ranks_the_rest():
    model, tried = CostModel(), []
    search = Search(landscape, model, "0")
    for _ in range(12):
        for candidate in search.next_batch(8):
            model.learn(Example(candidate.features, height(candidate)))
            search.observe(candidate.decisions, candidate.digest, height(candidate), candidate.options)
            tried.append(candidate)
    assert len({candidate.digest for candidate in tried}) == 96 and min(map(height, tried)) == 10
    unseen = [each for each in landscape([Proposal({}, seed) for seed in range(200)]) if each and each not in tried]
    assert spearmanr(model.predict([each.features for each in unseen]), list(map(height, unseen))).statistic > 0.7


def test_starts_come_first_and_values_that_are_not_on_offer_take_the_default():
    first = Search(landscape, CostModel(), "0", [{"a": 7, "b": "odd", "z": 1}]).next_batch(4)[0]
    assert first.decisions == {"a": 7, "b": 0, "c": 0, "d": 0, "e": 0}


def test_the_model_joins_costs_of_different_scales():
    model, rng = CostModel(), random.Random(0)
    for _ in range(60):
        size, scale = rng.uniform(1, 3), rng.choice([1, 1e-9])
        model.learn(Example((0, size), size * scale, str(scale)))
    low, high = model.predict([(0, 1.2), (0, 2.8)])
    assert high - low == pytest.approx(math.log(2.8 / 1.2), abs=0.2)


def test_only_this_cores_records_seed_the_search_and_train_the_model():
    def winner(workload, core, decisions, size):
        values = {"feature_version": FEATURE_VERSION, "features": (size,), "decisions": decisions}
        return Record(Key(workload, core, 1, 1), "winner", "estimate", cost=1.0, default_cost=2.0, **values)

    default = landscape([Proposal()])[0]
    far, near = dict.fromkeys("abcde", 1), dict.fromkeys("abcde", 2)
    foreign = winner("y", "cortex-a53", dict.fromkeys("abcde", 3), 0)
    known = [winner("v", A76.name, far, 5), winner("w", A76.name, near, 1), winner("x", A76.name, {"z": 1}, 0), foreign]
    assert similar_decisions(Records(known), Key("new", A76.name, 1, 1), default) == [near, far]
    assert example_of(foreign, A76.name, "estimate") is None
    assert example_of(known[0], A76.name, "estimate").weight > example_of(known[0], A76.name, "board").weight


@pytest.mark.parametrize(
    "other",
    [
        Standing(1, 500, [1000] * 9, 8),  # fewer calls
        Standing(2, 950, [1000] * 9, 8),  # nearer to the peak
        Standing(2, 500, [1000] * 41, 40),  # searched for longer
    ],
)
def test_trials_go_where_the_most_can_be_won(other):
    best, worse = priorities([Standing(2, 500, [1000] * 9, 8), other], 1)
    assert best > worse > 0


def test_the_rough_count_of_cycles_follows_the_generated_loops():
    sch = sampled_schedule()
    space = Space(sch.original, A76, own=sch.trace)
    for lanes in (1, 16):
        candidate = space.sketch(Chooser(Proposal({"categorical_1": lanes})))
        binary = build(space, sch.original, candidate.kernel)
        cycles = estimate(binary, A76, sample_inputs(binary.entries[0]), 60).value
        assert 0.4 < math.exp(candidate.features[0]) / cycles < 2.5


def test_block_features_see_that_tiling_saves_cache_misses():
    a = te.placeholder((2048, 2048), "int32", name="A")
    sch = edgec.Schedule(te.create_prim_func([a, te.compute((2048, 2048), lambda i, j: a[j, i], name="B")]))
    plain = block_features(sch.program, A76, 1)
    (i0, i1), (j0, j1) = (sch.split(loop, [None, 16]) for loop in sch.get_loops("B"))
    sch.reorder(i0, j0, i1, j1)
    tiled = block_features(sch.program, A76, 1)
    assert plain["l1_misses"] >= 1 and tiled["l1_misses"] == 2 / 16


def test_the_live_view_shows_the_costliest_layers_as_text():
    layers = [LayerResult(f"[red]layer{n}\x1b", ("ADD",), 1, 3, 100.0 * n, 50.0 * n) for n in range(1, 9)]
    result = TuningResult(A76.name, "estimate", tuple(layers), 24, 24, 48, 0, 75, 75)
    console = Console(file=io.StringIO(), width=120)
    console.print(live_view(result, height=8))
    shown = console.file.getvalue()
    assert "[red]layer8\\x1b" in shown and "layer5" not in shown
    assert "24/48 trials, 2.00x the default, about 0:01:15 left" in shown


@pytest.mark.parametrize("core", ["cortex-a53", "cortex-a55", "cortex-a76"])
def test_the_rough_count_of_cycles_is_near_the_estimate(core):
    x, w, k = te.placeholder((44, 96), "int8"), te.constant(np.ones((96, 48), "int8")), te.reduce_axis(96)
    y = te.compute((44, 48), lambda i, j: te.sum(x[i, k].astype("int32") * w[k, j], axis=k))
    space = Space(program := te.create_prim_func([x, y]), load_target(core))
    candidate = space.default()
    binary = build(space, program, candidate.kernel)
    cycles = estimate(binary, space.target, sample_inputs(binary.entries[0]), 60).value
    assert 0.6 < math.exp(candidate.features[0]) / cycles < 1.6
