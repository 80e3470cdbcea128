"""Holds guided search against random search, on estimates: `python -m benchmarks.search_quality [--memo FOLDER]`.

Neither starts from the default, and a decision that a proposal leaves open is drawn at random. A trial is a distinct
kernel. Each schedule is sketched and costed once, and shared between seeds and methods. To save time, each seed of the
random search draws its 300 trials from one pool of 400 random kernels.
"""

import argparse
import math
import pickle
import random
import statistics
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from edgec import te
from edgec.devices.device import sample_inputs
from edgec.errors import EdgecError
from edgec.ir.stmt import PrimFunc
from edgec.target import load_target
from edgec.tuning.cost_model import CostModel, Example
from edgec.tuning.measuring import build, estimate
from edgec.tuning.search import Search
from edgec.tuning.space import Candidate, Chooser, Proposal, Space

GUIDED_TRIALS, RANDOM_TRIALS, POOL, BATCH, SEEDS = 100, 300, 400, 8, (0, 1, 2)


def weights(*shape: int) -> te.Tensor:
    values = np.random.default_rng(0).integers(-127, 128, shape, dtype="int8")
    return te.constant(values, "W", bounds=(-127, 127))


def narrowed(inputs: list[te.Tensor], sums: te.Tensor):
    result = te.compute(sums.shape, lambda *at: te.sat_cast(te.sat_cast(sums[at] >> 8, "int16"), "int8"), name="Y")
    return te.create_prim_func([*inputs, result])


def padded(x: te.Tensor) -> te.Tensor:
    height, width, channels = x.shape

    def element(i, j, c):
        return te.if_then_else(te.all(i >= 1, i <= height, j >= 1, j <= width), x[i - 1, j - 1, c], 0)

    return te.compute((height + 2, width + 2, channels), element, name="P")


def int8_matmul():
    x, w, k = te.placeholder((45, 64), "int8", name="X"), weights(48, 64), te.reduce_axis((0, 64), name="k")
    sums = te.compute((45, 48), lambda i, j: te.sum(x[i, k].astype("int32") * w[j, k].astype("int32"), axis=k))
    return narrowed([x], sums)


def int8_convolution():
    x, w = te.placeholder((9, 9, 8), "int8", name="X"), weights(16, 3, 3, 8)
    r, s, c = (te.reduce_axis((0, size)) for size in (3, 3, 8))

    def element(i, j, o):
        return te.sum(x[i + r, j + s, c].astype("int32") * w[o, r, s, c].astype("int32"), axis=[r, s, c])

    return narrowed([x], te.compute((7, 7, 16), element))


def int8_depthwise():
    x, w = te.placeholder((8, 8, 16), "int8", name="X"), weights(3, 3, 16)
    p, r, s = padded(x), te.reduce_axis((0, 3)), te.reduce_axis((0, 3))

    def element(i, j, c):
        return te.sum(p[i + r, j + s, c].astype("int32") * w[r, s, c].astype("int32"), axis=[r, s])

    return narrowed([x], te.compute((8, 8, 16), element))


def float_matmul():
    a, b = te.placeholder((30, 40), "float32", name="A"), te.placeholder((40, 36), "float32", name="B")
    k = te.reduce_axis((0, 40), name="k")
    return te.create_prim_func([a, b, te.compute((30, 36), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="C")])


WORKLOADS = {
    "int8_matmul": (int8_matmul, "cortex-a76"),
    "int8_convolution": (int8_convolution, "cortex-a53"),
    "int8_depthwise": (int8_depthwise, "cortex-a55"),
    "float_matmul": (float_matmul, "cortex-a72"),
}


class MemoisedSpace:
    """Knows, for each sequence of answers that it has seen, the next question or else the candidate."""

    def __init__(self, program: PrimFunc, core: str, memo: Path | None) -> None:
        self.program, self.space, self.memo = program, Space(program, load_target(core)), memo
        self.steps, self.costs = pickle.loads(memo.read_bytes()) if memo and memo.exists() else ({}, {})
        self.random = random.Random()

    def save(self) -> None:
        if self.memo:
            self.memo.with_suffix(".new").write_bytes(pickle.dumps((self.steps, self.costs)))
            self.memo.with_suffix(".new").replace(self.memo)

    def sketch(self, proposals: list[Proposal]) -> list[Candidate | None]:
        return [self._sketch(Proposal(each.decisions, self.random.getrandbits(32))) for each in proposals]

    def _sketch(self, proposal: Proposal) -> Candidate | None:
        chooser, path = Chooser(proposal), ()
        while isinstance(question := self.steps.get(path), tuple):
            path += (chooser(*question),)
        if path in self.steps:
            return self.steps[path]
        steps, answers = self.steps, []

        class Recorder(Chooser):
            def __call__(self, *question) -> int:
                steps[tuple(answers)] = question
                answers.append(super().__call__(*question))
                return answers[-1]

        try:
            candidate = self.space.sketch(Recorder(proposal))
            if candidate.digest not in self.costs:
                binary = build(self.space, self.program, candidate.kernel)
                inputs = sample_inputs(binary.entries[0])
                self.costs[candidate.digest] = estimate(binary, self.space.target, inputs, 60).value
            candidate = replace(candidate, kernel=None, trace=None)
        except EdgecError:
            candidate = None
        steps[tuple(answers)] = candidate
        if len(steps) % 20 == 0:
            self.save()
        return candidate


def random_pool(space: MemoisedSpace) -> list[Candidate]:
    space.random.seed("random 0")
    found: dict[str, Candidate] = {}
    for _ in range(100 * POOL):
        if len(found) < POOL and (candidate := space.sketch([Proposal()])[0]):
            found.setdefault(candidate.digest, candidate)
    return list(found.values())


def guided_search(space: MemoisedSpace, seed: int) -> tuple[list[Candidate], CostModel]:
    space.random.seed(f"guided {seed}")
    model, tried = CostModel(seed), []
    search = Search(space.sketch, model, str(seed))
    while len(tried) < GUIDED_TRIALS and not search.is_exhausted:
        for candidate in search.next_batch(min(BATCH, GUIDED_TRIALS - len(tried))):
            cost = space.costs[candidate.digest]
            model.learn(Example(candidate.features, cost))
            search.observe(candidate.decisions, candidate.digest, cost, candidate.options)
            tried.append(candidate)
    return tried, model


def compare(space: MemoisedSpace) -> tuple[float, float, float, float]:
    """Medians over the seeds: each method's best, the guided trials that match random's, and the rank correlation."""
    pool = random_pool(space)
    baselines = [random.Random(seed).sample(pool, min(RANDOM_TRIALS, len(pool))) for seed in SEEDS]
    guided = [guided_search(space, seed) for seed in SEEDS]
    goal = statistics.median(min(space.costs[each.digest] for each in run) for run in baselines)
    bests, needed, correlations = [], [], []
    for baseline, (tried, model) in zip(baselines, guided, strict=True):
        costs = [space.costs[each.digest] for each in tried]
        bests.append(min(costs))
        needed.append(next((number for number, cost in enumerate(costs, 1) if cost <= goal), math.inf))
        seen = {each.digest for each in tried}
        unseen = [each for each in baseline if each.digest not in seen]
        predicted = model.predict([each.features for each in unseen])
        correlations.append(spearmanr(predicted, [space.costs[each.digest] for each in unseen]).statistic)
    return goal, statistics.median(bests), statistics.median(needed), statistics.median(correlations)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=f"among {', '.join(WORKLOADS)}; by default, all")
    parser.add_argument("--memo", type=Path, help="a folder that keeps the work; empty it when the compiler changes")
    options = parser.parse_args()
    print("| Workload | Core | Random, 300 trials | Guided, 100 trials | Guided trials to match | Rank correlation |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    passed = True
    for name in options.names or WORKLOADS:
        define, core = WORKLOADS[name]
        if options.memo:
            options.memo.mkdir(parents=True, exist_ok=True)
        space = MemoisedSpace(define(), core, options.memo and options.memo / f"{name}.pickle")
        goal, best, needed, correlation = compare(space)
        space.save()
        print(f"| `{name}` | `{core}` | {goal:,.0f} | {best:,.0f} | {needed} | {correlation:.2f} |", flush=True)
        passed &= best <= goal and correlation >= 0.8
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
