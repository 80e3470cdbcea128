import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from edgec import script as T
from edgec import te
from edgec.analysis.validate import validate
from edgec.errors import ProgramError
from edgec.ir.interpreter import interpret
from edgec.ir.visit import blocks

DATA = np.random.default_rng(0).integers(-4, 5, (5, 7)).astype("float32")
X = te.constant(DATA, "X")
k = te.reduce_axis(7)


def run(*outputs):
    program = te.create_prim_func(outputs)
    validate(program)
    assert T.structurally_equal(T.from_source(T.to_script(program)), program)
    results = list(interpret(program, {}).values())
    return results if len(outputs) > 1 else results[0]


def test_a_stage_is_one_nest_around_one_block():
    a = te.placeholder((1, 3), "int8", "A")
    bias = te.constant([5], "bias")
    r = te.reduce_axis((1, 3), "r")
    total = te.compute(1, lambda i: te.sum(a[i, r].astype("int32"), r, init=bias[i]), "A")
    program = te.create_prim_func([a, te.compute(1, lambda i: total[i] * 2, "B")])

    @T.prim_func
    def expected(A: T.Buffer((1, 3), "int8"), B: T.Buffer(1, "int32"), bias: T.Buffer(1, "int32", "constant")):
        S = T.alloc_buffer(1, "int32")
        for i, r in T.grid(1, 2):
            with T.block("S"):
                vi, vr = T.axis.remap("SR", [i, r])
                with T.init():
                    S[vi] = bias[vi]
                S[vi] += A[vi, vr + 1]
        for i in range(1):
            B[i] = S[i] * 2

    assert T.structurally_equal(program, expected)
    assert [block.name for block in blocks(program.body)] == ["A_1", "B"]
    assert program.constants == {"bias": [5]}


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float16", "float32"])
@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "argmax", "argmin"])
def test_reductions(name, dtype):
    data = DATA.astype("int8").astype(dtype)
    x = te.constant(data)
    got = run(te.compute(5, lambda i: getattr(te, name)(x[i, k], k)))
    assert_array_equal(got, getattr(np, name)(data, axis=1).astype(got.dtype))


def test_argmax_over_ties_nans_and_several_axes():
    data = np.float32([[1, 3, 3, 0], [-np.inf] * 4, [9, np.nan, 1, np.nan]])
    x, r, c = te.constant(data), te.reduce_axis(3), te.reduce_axis(4)
    first, last = run(*te.compute(3, lambda i: (te.argmax(x[i, c], c), te.argmax(x[i, c], c, last=True))))
    assert (first.tolist(), last.tolist()) == ([1, 0, 1], [2, 3, 3])
    assert run(te.compute((), lambda: te.argmin(x[r, c], [r, c]))) == data.argmin()


def test_reductions_inside_expressions_become_stages():
    def softmax(i, j):
        largest = te.max(X[i, k], k)
        return te.exp(X[i, j] - largest) / te.sum(te.exp(X[i, k] - largest), k)

    assert_allclose(run(te.compute((5, 7), softmax)), np.exp(DATA) / np.exp(DATA).sum(1, keepdims=True), 1e-6)
    r = te.reduce_axis((1, 5))
    assert run(te.compute((), lambda: te.max(te.sum(X[r, k], k), r))) == DATA[1:].sum(1).max()


def test_conditional_empty_and_axis_free_reductions():
    assert_array_equal(run(te.compute(5, lambda i: te.sum(X[i, k], k, where=k <= i))), np.tril(DATA).sum(1))
    assert_array_equal(run(te.compute(5, lambda i: te.sum(X[i, 0], te.reduce_axis(0), init=3))), [3] * 5)
    assert_array_equal(run(te.compute(5, lambda i: te.sum(X[i, 0], [], init=3))), DATA[:, 0] + 3)
    assert_array_equal(run(te.compute(5, lambda i: te.max(X[i, k] > 3, k))), (DATA > 3).any(1))


def test_a_gather_does_not_wrap_a_wide_index():
    def gather(rows):
        chosen = te.constant(np.int64(rows))
        return run(te.compute((2, 7), lambda i, j: X[chosen[i], j]))

    assert_array_equal(gather([4, 1]), DATA[[4, 1]])
    with pytest.raises(ProgramError, match="outside"):
        gather([1 << 32, 1])


def test_a_scan_through_several_stages():
    weights = np.random.default_rng(1).normal(size=(7, 7)).astype("float32")
    w, state = te.constant(weights), te.placeholder((5, 7))
    doubled = te.compute((5, 7), lambda t, i: X[t, i] * 2)
    update = te.compute((5, 7), lambda t, i: te.tanh(te.sum(state[t - 1, k] * w[i, k], k) + doubled[t, i]))
    result = te.scan(te.compute((1, 7), lambda _, i: X[0, i]), update, state)
    expected = DATA.copy()
    for t in range(1, 5):
        expected[t] = np.tanh(weights @ expected[t - 1] + DATA[t] * 2)
    assert_allclose(run(te.compute(7, lambda i: result[4, i])), expected[4], atol=1e-5)


def test_a_scan_with_two_states_and_two_first_steps():
    a, b = te.placeholder(8, "int32"), te.placeholder(8, "int32")
    next_a = te.compute(8, lambda t: a[t - 1] + a[t - 2])
    next_b = te.compute(8, lambda t: b[t - 1] + next_a[t])
    inits = [te.compute(2, lambda t: t), te.compute(2, lambda t: t)]
    fibonacci, sums = run(*te.scan(inits, [next_a, next_b], [a, b]))
    assert fibonacci.tolist() == [0, 1, 1, 2, 3, 5, 8, 13]
    assert_array_equal(sums, fibonacci.cumsum())


def test_thousands_of_stages():
    tensor = te.constant([0])
    for _ in range(3000):
        tensor = te.compute(1, lambda i, before=tensor: before[i] + 1)
    assert interpret(te.create_prim_func([tensor]), {})["compute"] == [3000]


def scan_of(update, first=1):
    state = te.placeholder(4)
    return te.scan(te.compute(first, lambda _: 0.0), te.compute(4, lambda t: update(state, t)), state)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: te.placeholder((2, -1)), "whole numbers"),
        (lambda: te.placeholder((1 << 16, 1 << 16)), "too large"),
        (lambda: te.constant(np.int8([-128]), bounds=(-127, 127)), "outside its bounds"),
        (lambda: te.compute((5, 7), lambda i: X[i, 0]), "function of 2 indices"),
        (lambda: te.compute(5, lambda i: X[i, k]), "Reduce over it"),
        (lambda: te.compute(5, lambda i: te.sum(X[i, i], i)), "must be a te.reduce_axis"),
        (lambda: te.compute(5, lambda i: te.sum(X[i, k], k, init=X[i, k])), "cannot use the reduced axes"),
        (lambda: te.compute(5, lambda i: te.reduce_axis((0, i))), "where="),
        (lambda: te.compute(5, lambda i: sum(X[i, 0] for _ in range(5000))), "operations deep"),
        (lambda: te.create_prim_func([te.compute(1, lambda i: i, name=None)]), "must be a string"),
        (lambda: te.create_prim_func([X]), "no computed tensor"),
        (lambda: te.create_prim_func([X, X]), "twice"),
        (lambda: te.create_prim_func(X), "Put it in a list"),
        (lambda: te.create_prim_func([te.compute(1, lambda i: te.placeholder(1, name="P")[i])]), "P is read but"),
        (lambda: scan_of(lambda state, t: state[t]), "only earlier steps"),
        (lambda: scan_of(lambda state, t: state[t - 1], first=5), "first steps"),
    ],
)
def test_mistakes_name_their_cure(mistake, message):
    with pytest.raises(ProgramError, match=message):
        mistake()


def test_a_reducer_of_ones_own_takes_one_value_or_several():
    bits = te.comm_reducer(lambda x, y: x | y, lambda dtype: 0)
    found = run(te.compute(5, lambda i: bits((X[i, k] + 4).astype("uint8"), axis=k, where=k != 2)))
    assert_array_equal(found, np.bitwise_or.reduce(np.delete(DATA + 4, 2, 1).astype("uint8"), 1))

    def better(x, y):
        return te.if_then_else(x[1] >= y[1], x[0], y[0]), te.if_then_else(x[1] >= y[1], x[1], y[1])

    best = te.comm_reducer(better, lambda a, b: (te.const(-1, a), te.min_value(b)), name="best")
    places, values = run(*te.compute(5, lambda i: best((k, X[i, k]), axis=k)))
    assert_array_equal(places, DATA.argmax(1))
    assert_array_equal(values, DATA.max(1))


def test_a_choice_among_plain_numbers_takes_the_type_that_it_is_stored_as():
    @T.prim_func
    def levels(A: T.Buffer(3, "int32"), B: T.Buffer(3, "uint8")):
        for i in range(3):
            B[i] = 255 if A[i] > 1 else 128 if A[i] > 0 else 0

    assert interpret(levels, {"A": np.arange(3, dtype="int32")})["B"].tolist() == [0, 128, 255]
    with pytest.raises(ProgramError, match="256 does not fit uint8"):
        te.compute(5, lambda i: te.if_then_else(X[i, 0] > 0, 256, 0), dtype="uint8")
