from itertools import combinations, pairwise

import numpy as np
import pytest

from edgec.plan.workspace import Lifetime, aligned, extent, pack, pack_around


def random_buffers(rng, count):
    starts = rng.integers(0, 30, count).tolist()
    return [
        Lifetime(int(rng.choice([0, 1, 64, 100, 4000]) * rng.integers(1, 9)), s, s + int(rng.geometric(0.3)) - 1)
        for s in starts
    ]


def assert_apart(buffers, offsets):
    assert all(offset >= 0 and offset % 64 == 0 for offset in offsets)
    for (a, at), (b, bt) in combinations(zip(buffers, offsets, strict=True), 2):
        if a.nbytes and b.nbytes and a.first <= b.last and b.first <= a.last:
            assert at + a.nbytes <= bt or bt + b.nbytes <= at


def peak(buffers):
    return max(sum(aligned(b.nbytes) for b in buffers if b.first <= a.first <= b.last) for a in buffers)


@pytest.mark.parametrize("seed", range(40))
def test_buffers_in_use_together_never_overlap(seed):
    rng = np.random.default_rng(seed)
    buffers, added = random_buffers(rng, 40), random_buffers(rng, 10)
    offsets = pack(buffers)
    assert peak(buffers) <= extent(buffers, offsets) <= 1.3 * peak(buffers)
    assert_apart(buffers + added, offsets + pack_around(buffers, offsets, added))


@pytest.mark.parametrize("seed", range(20))
def test_a_chain_of_layers_needs_only_its_largest_pair(seed):
    sizes = np.random.default_rng(seed).integers(1, 100, 30) * 64
    buffers = [Lifetime(int(size), index, index + 1) for index, size in enumerate(sizes)]
    assert extent(buffers, pack(buffers)) == max(a + b for a, b in pairwise(sizes))


def test_a_buffer_takes_the_memory_that_was_freed_last():
    buffers = [Lifetime(size, index, index + 1) for index, size in enumerate([6400, 6400, 640, 640, 640, 640])]
    offsets = pack(buffers)
    for index in range(2, len(buffers)):
        assert offsets[index - 2] <= offsets[index] <= offsets[index - 2] + buffers[index - 2].nbytes - 640


def test_no_buffers_need_no_workspace():
    assert extent([], pack([])) == 0


def test_hundreds_of_buffers_in_use_at_once_stay_apart():
    tensors = [Lifetime(64 + index, index, 300 + index % 7) for index in range(300)]
    scratch = [Lifetime(500, index, index) for index in range(0, 300, 9)]
    offsets = pack(tensors + scratch)
    assert_apart(tensors + scratch, offsets)
    assert_apart(tensors + scratch, offsets[:300] + pack_around(tensors, offsets[:300], scratch))
    assert extent(tensors + scratch, offsets) <= 1.05 * peak(tensors + scratch)
