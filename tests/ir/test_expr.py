import sys

import numpy as np
import pytest

from edgec import script as T
from edgec.ir.dtypes import DTYPES, DType
from edgec.ir.expr import TRUE, Buffer, Const, Load, Var, call, conjoin, conjuncts
from edgec.ir.stmt import Allocate, Seq, Store, allocate, seq
from edgec.ir.visit import blocks, buffers_read, buffers_written, map_children, subexpressions, substitute

i, j = Var("i"), Var("j")
A = Buffer("A", (2, 3, 4), "int16")


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if DType(dtype).is_integer])
def test_integer_types_agree_with_numpy(dtype):
    info = np.iinfo(dtype)
    assert (DType(dtype).limits, DType(dtype).nbytes()) == ((info.min, info.max), info.bits // 8)
    assert (DType(dtype).wrap(info.max + 1), DType(dtype).wrap(info.min - 1)) == (info.min, info.max)


def test_equal_trees_are_one_object_and_variables_are_themselves():
    assert Load(A, (i, j, i + 1)) is Load(A, (i, j, i + 1))
    assert Var("i") + 1 is not i + 1
    assert Const(0.1, "float32") is Const(float(np.float32(0.1)), "float32")
    assert Const(0.0, "float32") is not Const(-0.0, "float32")
    assert Const(1, "int8") is not Const(1, "bool")


def test_a_buffer_is_row_major():
    assert (A.size, A.nbytes, A.strides) == (24, 48, (12, 4, 1))


def test_conjunctions_drop_repeats_and_come_apart_again():
    a, b = call("lt", i, 3), call("lt", j, 3)
    assert conjuncts(conjoin([a, TRUE, b, a])) == [a, b]
    assert conjoin([]) is TRUE


def test_shared_subtrees_are_walked_once():
    expr = i
    for _ in range(100):
        expr = expr * expr
    assert len(subexpressions(expr)) == 101
    assert substitute(expr, {i: j}).variables == {j}


def test_substitution_is_simultaneous():
    assert substitute(i - j, {i: j, j: i}) is j - i


def test_sequences_and_allocations_stay_flat():
    store, other = Store(A, (i, i, i), Const(0, "int16")), Buffer("B", (), "int8")
    joined = seq([store, seq([store, store]), seq([])])
    assert isinstance(joined, Seq) and joined.stmts == (store,) * 3
    both = allocate([other], allocate([A], store))
    assert isinstance(both, Allocate) and (both.buffers, both.body) == ((A, other), store)
    assert map_children(both, lambda child: child) is both


def test_reads_include_bounds_conditions_and_indices():
    @T.prim_func
    def f(N: T.Buffer((), "int32"), C: T.Buffer(4, "bool"), P: T.Buffer(4, "int32"), X: T.Buffer(4), Y: T.Buffer(4)):
        for n in range(N[()]):
            if C[n]:
                Y[P[n]] = 1
        X[0] = 2

    assert [buffer.name for buffer in buffers_read(f.body)] == ["N", "C", "P"]
    assert [buffer.name for buffer in buffers_written(f.body)] == [block.name for block in blocks(f.body)] == ["Y", "X"]


def test_no_python_runs_when_expressions_die_so_no_interrupt_is_lost_there():
    doomed, calls = [Var("i") * n + 1 for n in range(100)], []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
    del doomed
    sys.setprofile(None)
    assert not calls
