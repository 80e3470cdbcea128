import pickle

import numpy as np
import pytest

from edgec import script as T
from edgec import te
from edgec.ir.structure import structural_key, structurally_equal
from tests.support.random_statements import random_program

TEXT = """
def f(A: T.Buffer((4, 4), "int8", bounds=(0, 9)), B: T.Buffer((4,), "float32")):
    X = T.alloc_buffer((4,), "float32", scope="register")
    for i in range(4):
        for k in T.unroll(0, 4, annotations={"a": 1}):
            with T.block("sum"):
                vi = T.axis.spatial(4, i)
                vk = T.axis.reduce(4, k)
                T.where(k < 3)
                T.writes(X[vi])
                T.block_attr({"b": 2})
                with T.init():
                    X[vi] = 0.0
                X[vi] = X[vi] + A[vi, vk]
        if i > 0:
            B[i] = X[i]
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(4, 4)", "(4, 5)"),
        ('"int8"', '"uint8"'),
        ("(0, 9)", "(0, 8)"),
        ('"register"', '"global"'),
        ("T.unroll", "T.serial"),
        ("(0, 4,", "(1, 4,"),
        ('"a": 1', '"a": True'),
        ("spatial(4, i)", "spatial(5, i)"),
        ("spatial(4, i)", "spatial(4, k)"),
        ("axis.reduce", "axis.spatial"),
        ("k < 3", "k <= 3"),
        ("T.writes", "T.reads"),
        ('"b": 2', '"b": 3'),
        ("0.0", "-0.0"),
        ("A[vi, vk]", "A[vk, vi]"),
        ("B[i] = X[i]", "X[i] = B[i]"),
        ("if i > 0:", "if i > 0:\n            pass\n        else:"),
    ],
)
def test_every_part_of_a_program_counts(old, new):
    first, second = T.from_source(TEXT), T.from_source(TEXT.replace(old, new))
    assert not structurally_equal(first, second)
    assert structural_key(first) != structural_key(second)


def test_names_and_the_contents_of_constants_do_not_count():
    def program(name, value):
        table = te.constant(np.full(4, value, "int8"), name)
        return te.create_prim_func([te.compute(4, lambda i: table[i] + 1, name * 2)], name)

    assert structural_key(program("a", 1)) == structural_key(program("b", 2))


def test_the_key_is_stable_because_records_store_it():
    assert structural_key(T.from_source(TEXT)) == "72085998add68aaa7dbd653f40b74ad1"


def test_programs_survive_pickling():
    for program in map(random_program, range(30)):
        assert structurally_equal(pickle.loads(pickle.dumps(program)), program)
