import itertools
import pickle
import random

import pytest

from edgec.ir import sizes
from edgec.ir.sizes import SizeVariable, UndecidedSize

b, n = SizeVariable("b", 1, 4), SizeVariable("n", 0, 20)


@pytest.mark.parametrize(
    ("size", "same"),
    [
        (n + 1 - n, 1),
        (b * n * 384 // (b * 12), 32 * n),
        ((n + 1) * b // (n + 1), b),
        (n // 2 // 2, n // 4),
        (((n + 1) // 2 + 1) // 2, (n + 3) // 4),
        ((32 * n - 1) // 2 + 1, 16 * n),
        (8 * n % 4, 0),
        (n // 32, 0),
        (sizes.minimum(n, 20), n),
        (sizes.maximum(n + b, n), b + n),
        (sizes.minimum(n, b), sizes.minimum(b, n)),
    ],
)
def test_equal_sizes_have_one_form(size, same):
    assert size == same and type(size) is type(same) and hash(size) == hash(same)


def test_order_is_answered_only_where_the_bounds_decide():
    assert n < 21 and n >= 0 and n + b > n and n // 2 <= n and not b < 1
    for question in (lambda: n > 0, lambda: n <= b, lambda: range(n), lambda: min(n, 3)):
        with pytest.raises(UndecidedSize, match="n"):
            question()


def test_random_sizes_keep_their_values_and_bounds():
    rng = random.Random(0)
    points = [{b: i, n: j} for i, j in itertools.product(range(1, 5), range(0, 21, 3))]

    def make(depth):
        if not depth:
            leaf = rng.choice([b, n, rng.randint(-3, 9)])
            return leaf, [point.get(leaf, leaf) for point in points]
        op = rng.choice(list(sizes.OPERATORS))
        (left, lefts), (right, rights) = make(depth - 1), make(rng.randrange(depth))
        if op in ("floordiv", "floormod") and sizes.least(right) <= 0 <= sizes.largest(right):
            return left, lefts
        return sizes.OPERATORS[op](left, right), list(map(sizes.OPERATORS[op], lefts, rights))

    for _ in range(150):
        size, values = make(3)
        assert [sizes.substitute(size, point) for point in points] == values, size
        assert sizes.least(size) <= min(values) and max(values) <= sizes.largest(size)
        assert pickle.loads(pickle.dumps(size)) == size
        assert [sizes.substitute(sizes.parse(str(size), [b, n]), point) for point in points] == values
