import itertools
import os
import tracemalloc

import numpy as np
import pytest

from edgec import script as T
from edgec import te
from edgec.errors import ProgramError, UsageError
from edgec.ir.expr import OPERATIONS, Call, Const
from edgec.ir.interpreter import evaluate, in_lanes, interpret
from edgec.ir.interpreter.independence import LoopPlans
from edgec.lang.value import Value
from tests.support.random_expressions import SIGNATURES, assert_same_bits, corner_values, defined_call, random_array
from tests.support.random_statements import random_program

CASES = int(os.environ.get("EDGEC_FUZZ_CASES", "500"))
both_modes = pytest.mark.parametrize("vectorize", [True, False])


def test_lanes_equal_order_on_random_programs(monkeypatch):
    completed = 0
    for seed in range(CASES):
        monkeypatch.setattr(in_lanes, "MAX_LANES", [1 << 16, 3, 9][seed % 3])
        monkeypatch.setattr(in_lanes, "MAX_TERMS", [1 << 19, 7][seed % 2])
        program, rng = random_program(seed), np.random.default_rng(seed)
        arrays = {buffer.name: random_array(rng, buffer.shape, buffer.dtype) for buffer in program.params}
        try:
            expected = interpret(program, arrays, vectorize=False)
        except ProgramError:
            with pytest.raises(ProgramError, match="outside its shape"):
                interpret(program, arrays)
            continue
        completed += 1
        for name, got in interpret(program, arrays).items():
            assert_same_bits(got, expected[name], f"seed {seed}")
    assert completed > CASES * 0.8


@pytest.mark.parametrize("op", OPERATIONS)
def test_array_operations_equal_their_scalar_definitions(op):
    rng = np.random.default_rng(0)
    for _, source, result in (signature for signature in SIGNATURES if signature[0] == op):
        types = ["bool", source, source] if op == "select" else [source] * OPERATIONS[op]
        corners = [grid.ravel() for grid in np.meshgrid(*map(corner_values, types))]
        kept = rng.permutation(corners[0].size)[:1100]
        arrays = {f"x{n}": np.append(c[kept], random_array(rng, 100, c.dtype.name)) for n, c in enumerate(corners)}
        inputs = [te.placeholder(array.shape, array.dtype, name) for name, array in arrays.items()]
        y = te.compute(
            inputs[0].shape, lambda i, xs=inputs, t=result: Value(defined_call(op, [x[i].expr for x in xs], t)), "y"
        )
        program = te.create_prim_func([*inputs, y])
        assert_same_bits(interpret(program, arrays)["y"], interpret(program, arrays, False)["y"], f"{source} {result}")


@pytest.mark.parametrize(
    ("op", "dtype", "operands", "result", "expected"),
    [
        ("add", "int8", (127, 1), None, -128),
        ("floordiv", "int32", (-7, 2), None, -4),
        ("floordiv", "int32", (-(2**31), -1), None, -(2**31)),
        ("floormod", "int32", (-7, 0), None, 0),
        ("shl", "uint8", (3, 9), None, 6),
        ("sat_sub", "uint8", (3, 9), None, 0),
        ("mul_high", "int16", (-32768, -32768), None, 32767),
        ("mul_high", "int32", (-3, 2**30), None, -2),
        ("rounding_mul_high", "int32", (-3, 2**30), None, -1),
        ("rounding_shr", "int8", (127, 1), None, 64),
        ("rounding_shr", "uint8", (128, 8), None, 1),
        ("clz", "int16", (0,), None, 16),
        ("popcount", "int8", (-1,), None, 8),
        ("round", "float32", (2.5,), None, 2),
        ("round_away", "float32", (-2.5,), None, -3),
        ("fma", "float32", (1 + 2**-12, 1 + 2**-12, 2**-60), None, 1 + 2**-11 + 2**-23),
        ("cast", "float32", (np.nan,), "int8", 0),
        ("cast", "float32", (-1e30,), "int64", -(2**63)),
        ("cast", "int32", (256,), "bool", True),
        ("sat_cast", "int32", (-5,), "uint8", 0),
    ],
)
def test_known_results(op, dtype, operands, result, expected):
    expr = Call(op, tuple(Const(operand, dtype) for operand in operands), result)
    assert evaluate(expr, {}) == expected
    assert interpret(te.create_prim_func([te.compute(2, lambda _: Value(expr), "y")]), {})["y"][0] == expected


@both_modes
def test_an_access_outside_a_buffer_names_the_element(vectorize):
    x = te.placeholder((3, 4), "int8", "X")
    program = te.create_prim_func([x, te.compute((3, 4), lambda i, j: x[i, j + 1])])
    with pytest.raises(ProgramError, match=r"X\[0, 4\] is read"):
        interpret(program, {"X": np.zeros((3, 4), "int8")}, vectorize)

    @T.prim_func
    def scatter(A: T.Buffer(4, "int32")):
        for i in range(4):
            A[i - 1] = 1

    with pytest.raises(ProgramError, match=r"A\[-1\] is written"):
        interpret(scatter, {}, vectorize)


@both_modes
def test_a_read_shared_by_both_sides_of_selects_faults_only_where_it_is_reached(vectorize):
    x = te.placeholder(4, "int32", "X")

    def run(limit):
        y = te.compute(6, lambda i: te.if_then_else(i < 2, x[i], 0) + te.if_then_else(i >= limit, 0, x[i]), "Y")
        return interpret(te.create_prim_func([x, y]), {"X": np.int32([1, 2, 3, 4])}, vectorize)["Y"]

    assert run(4).tolist() == [2, 4, 3, 4, 0, 0]
    with pytest.raises(ProgramError, match=r"X\[4\]"):
        run(5)


@pytest.mark.parametrize("rows", [1, 3, 200])
def test_float_sums_are_added_in_order(rows):
    data = np.random.default_rng(0).normal(size=(rows, 3000)).astype("float32")
    x, k = te.placeholder(data.shape, name="X"), te.reduce_axis(3000)
    program = te.create_prim_func([x, te.compute(rows, lambda i: te.sum(x[i, k], k), "Y")])
    np.testing.assert_array_equal(interpret(program, {"X": data})["Y"], data.cumsum(axis=1)[:, -1])


def test_a_large_product_runs_in_little_memory():
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 400, 400), "int8")
    x, y, k = te.constant(a), te.constant(b), te.reduce_axis(400)
    z = te.compute(a.shape, lambda i, j: te.sum(x[i, k].astype("int32") * y[k, j].astype("int32"), k), "Z")
    tracemalloc.start()
    got = interpret(te.create_prim_func([z]), {})["Z"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(got, a.astype(float) @ b)
    assert peak < 16 << 20


@pytest.mark.parametrize("order", list(itertools.permutations(["i", "j", "k"])))
def test_the_loops_of_a_tiled_index_are_independent_in_any_order(order):
    program = T.from_source(f"""
        def f(A: T.Buffer(64, "int32")):
            for {", ".join(order)} in T.grid(4, 4, 4):
                A[i * 16 + j * 4 + k] += 1
    """)
    assert len(LoopPlans(program.body).plans) == 3


@both_modes
def test_inputs_are_left_alone_and_unwritten_storage_shows(vectorize):
    @T.prim_func
    def forgetful(A: T.Buffer(2)):
        scratch = T.alloc_buffer(2)
        for i in range(2):
            A[i] += scratch[i]

    given = np.ones(2, "float32")
    assert np.isnan(interpret(forgetful, {"A": given}, vectorize)["A"]).all()
    assert given.tolist() == [1, 1]


@pytest.mark.parametrize("arrays", [{}, {"X": np.zeros(4)}, {"X": np.zeros(5, "float32")}])
def test_wrong_arrays_are_refused(arrays):
    x = te.placeholder(4, name="X")
    with pytest.raises(UsageError, match="X"):
        interpret(te.create_prim_func([x, te.compute(4, lambda i: x[i])]), arrays)
